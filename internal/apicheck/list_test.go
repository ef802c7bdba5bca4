package apicheck

import (
	"fmt"
	"go/types"
	"strings"
)

// A lister writes a line for each thing that a package's users can rely on.
// The names of parameters and the order of fields are not among those.
type lister struct {
	pkg   *types.Package
	lines []string
	// hidden holds the types that the lines mention and users can't name.
	hidden []string
}

func (l *lister) add(format string, args ...any) {
	l.lines = append(l.lines, strings.TrimPrefix(l.pkg.Path(), module+"/")+": "+fmt.Sprintf(format, args...))
}

func (l *lister) list() {
	for _, name := range l.pkg.Scope().Names() {
		object := l.pkg.Scope().Lookup(name)
		if !object.Exported() {
			continue
		}
		switch object := object.(type) {
		case *types.Const:
			l.add("const %s %s = %s", name, l.text(object.Type()), object.Val().ExactString())
		case *types.Var:
			l.add("var %s %s", name, l.text(object.Type()))
		case *types.Func:
			l.add("func %s%s", name, l.signature(object.Signature()))
		case *types.TypeName:
			l.listType(object)
		}
	}
}

func (l *lister) listType(object *types.TypeName) {
	named, ok := object.Type().(*types.Named)
	if !ok {
		l.add("type %s = %s", object.Name(), l.text(types.Unalias(object.Type())))
		return
	}
	name := object.Name() + l.parameters(named.TypeParams())
	switch t := named.Underlying().(type) {
	case *types.Interface: // one line, since a further method breaks those who implement it
		l.add("type %s %s", name, l.text(t))
		return
	case *types.Struct:
		l.add("type %s struct", name)
		l.listFields(name, t)
	default:
		l.add("type %s %s", name, l.text(t))
	}
	byValue := types.NewMethodSet(named)
	for selection := range types.NewMethodSet(types.NewPointer(named)).Methods() {
		method, receiver := selection.Obj().(*types.Func), name
		if !method.Exported() || isListedElsewhere(named, selection) {
			continue
		}
		if byValue.Lookup(l.pkg, method.Name()) == nil {
			receiver = "*" + name
		}
		l.add("method (%s) %s%s", receiver, method.Name(), l.signature(method.Signature()))
	}
}

// isListedElsewhere reports whether a method comes from an exported embedded field.
func isListedElsewhere(named *types.Named, method *types.Selection) bool {
	return len(method.Index()) > 1 && named.Underlying().(*types.Struct).Field(method.Index()[0]).Exported()
}

func (l *lister) listFields(owner string, t *types.Struct) {
	for field := range t.Fields() {
		switch {
		case field.Exported() && field.Embedded():
			l.add("field %s embeds %s", owner, l.text(field.Type()))
		case field.Exported():
			l.add("field %s.%s %s", owner, field.Name(), l.text(field.Type()))
		case field.Embedded(): // its fields are promoted
			inner := field.Type().Underlying()
			if pointer, ok := inner.(*types.Pointer); ok {
				inner = pointer.Elem().Underlying()
			}
			if inner, ok := inner.(*types.Struct); ok && inner != t {
				l.listFields(owner, inner)
			}
		}
	}
}

func (l *lister) text(t types.Type) string {
	switch t := t.(type) {
	case *types.Alias:
		return l.name(t.Obj(), t.TypeArgs())
	case *types.Named:
		return l.name(t.Obj(), t.TypeArgs())
	case *types.Pointer:
		return "*" + l.text(t.Elem())
	case *types.Slice:
		return "[]" + l.text(t.Elem())
	case *types.Array:
		return fmt.Sprintf("[%d]%s", t.Len(), l.text(t.Elem()))
	case *types.Map:
		return "map[" + l.text(t.Key()) + "]" + l.text(t.Elem())
	case *types.Chan:
		return [...]string{types.SendRecv: "chan ", types.SendOnly: "chan<- ", types.RecvOnly: "<-chan "}[t.Dir()] + l.text(t.Elem())
	case *types.Signature:
		return "func" + l.signature(t)
	case *types.Interface:
		if t.IsMethodSet() {
			var methods []string
			for method := range t.Methods() {
				methods = append(methods, method.Name()+l.signature(method.Signature()))
			}
			return "interface{" + strings.Join(methods, "; ") + "}"
		}
	}
	return types.TypeString(t, (*types.Package).Name)
}

func (l *lister) name(object *types.TypeName, args *types.TypeList) string {
	name := object.Name()
	if pkg := object.Pkg(); pkg != nil {
		if pkg != l.pkg {
			name = pkg.Name() + "." + name
		}
		if !object.Exported() || isInternal(pkg.Path()) {
			l.hidden = append(l.hidden, name)
		}
	}
	var list []string
	for arg := range args.Types() {
		list = append(list, l.text(arg))
	}
	return name + bracketed(list)
}

func (l *lister) parameters(params *types.TypeParamList) string {
	var list []string
	for param := range params.TypeParams() {
		list = append(list, param.Obj().Name()+" "+l.text(param.Constraint()))
	}
	return bracketed(list)
}

func bracketed(list []string) string {
	if len(list) == 0 {
		return ""
	}
	return "[" + strings.Join(list, ", ") + "]"
}

func (l *lister) signature(s *types.Signature) string {
	params, results := l.tuple(s.Params()), l.tuple(s.Results())
	if last := len(params) - 1; s.Variadic() {
		params[last] = "..." + strings.TrimPrefix(params[last], "[]")
	}
	text := l.parameters(s.TypeParams()) + "(" + strings.Join(params, ", ") + ")"
	switch len(results) {
	case 0:
		return text
	case 1:
		return text + " " + results[0]
	}
	return text + " (" + strings.Join(results, ", ") + ")"
}

func (l *lister) tuple(t *types.Tuple) (list []string) {
	for v := range t.Variables() {
		list = append(list, l.text(v.Type()))
	}
	return list
}
