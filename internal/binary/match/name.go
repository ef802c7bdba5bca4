package match

import (
	"regexp"
	"slices"
	"strings"

	"github.com/backtrail/backtrail/internal/mangled"
)

// sourceName is a qualified name of C++, Rust or Go, taken apart so that spellings can be compared.
type sourceName struct {
	path []element
	// trait is the other path to a Rust method that implements one.
	trait []element
	// parameters has a C++ function's list, with its parentheses, and qualifiers what follows it.
	parameters, qualifiers string
	// pointer marks a Go method with a pointer receiver.
	pointer bool
}

// element is a namespace, a type or a function, with any generic arguments.
type element struct{ name, generics string }

func (n sourceName) last() string {
	if len(n.path) == 0 {
		return ""
	}
	return n.path[len(n.path)-1].name
}

func (n sourceName) hasGenerics() bool {
	return slices.ContainsFunc(slices.Concat(n.path, n.trait), func(e element) bool { return e.generics != "" })
}

func (n sourceName) join() string {
	names := make([]string, len(n.path))
	for i, e := range n.path {
		names[i] = e.name
	}
	return strings.Join(names, "::")
}

// rank says how well a symbol's name fits n, which a user wrote.
func (n sourceName) rank(symbol sourceName) rank {
	fit := rankPath(n.path, symbol.path)
	switch {
	case n.trait != nil:
		fit = min(fit, rankPath(n.trait, symbol.trait))
	case symbol.trait != nil: // as in Rust, a type's own method hides that of a trait
		fit = max(min(fit, nearFit), rankPath(n.path, symbol.trait))
	}
	switch {
	case n.pointer && !symbol.pointer,
		n.parameters != "" && !sameTypes(n.parameters, symbol.parameters),
		n.qualifiers != "" && n.qualifiers != symbol.qualifiers:
		return noFit
	case symbol.pointer && !n.pointer:
		return min(fit, tailFit)
	case n.parameters != "" && n.qualifiers != symbol.qualifiers:
		return min(fit, nearFit)
	}
	return fit
}

var (
	// unwritten lists the namespaces that a program need not name.
	unwritten = []string{"(anonymous namespace)", "__cxx11", "__1"}
	// standard lists those whose many functions a single word does not mean.
	standard = []string{"std", "__gnu_cxx", "__cxxabiv1", "core", "alloc", "runtime"}
	// versionScope fits what libraries call their inline namespaces, which a symbol does not mark as such.
	versionScope = regexp.MustCompile(`^(_*([vV]|ndk)\d+|__\d+|lts_\d+|\w+_abi\w*_v\d+)(_\d+)*$`)
	// typeParameters fits a list such as <T> or [K, V], as a declaration has it.
	typeParameters = regexp.MustCompile(`^[<[]([TUKVEN]|'\w+)(, ?([TUKVEN]|'\w+))*[]>]$`)
)

// rankPath compares from the end. An empty first element, as in ::f, asks for the whole path.
func rankPath(want, have []element) rank {
	rooted := len(want) > 1 && want[0] == element{}
	if rooted {
		want = want[1:]
	}
	if len(want) == 0 {
		return noFit
	}
	fit := wholeFit
	for i := len(want) - 1; len(have) > 0; have = have[:len(have)-1] {
		switch last := have[len(have)-1]; {
		case i >= 0 && want[i].rank(last) != noFit:
			fit = min(fit, want[i].rank(last))
			if i--; i < 0 && !slices.ContainsFunc(have[:len(have)-1], element.isWritten) {
				return fit
			}
		case !last.isWritten():
		case i >= 0 && i < len(want)-1 && versionScope.MatchString(last.name):
			fit = min(fit, tailFit)
		case i >= 0 || rooted || len(want) == 1 && slices.Contains(standard, have[0].name):
			return noFit
		default:
			return min(fit, tailFit)
		}
	}
	return noFit
}

func (e element) isWritten() bool { return !slices.Contains(unwritten, e.name) }

func (e element) rank(symbol element) rank {
	switch {
	case withoutSpaces(e.name) != withoutSpaces(symbol.name):
		return noFit
	case e.generics == "" || e.generics == "[...]" || sameTypes(e.generics, symbol.generics):
		return wholeFit
	case symbol.generics != "" && typeParameters.MatchString(e.generics):
		return anyInstanceFit
	}
	return noFit
}

func withoutSpaces(s string) string { return strings.ReplaceAll(s, " ", "") }

const goShape = "go.shape."

var spellings = strings.NewReplacer(
	"std::__cxx11::basic_string<char,std::char_traits<char>,std::allocator<char>>", "std::string",
	"std::__1::basic_string<char,std::__1::char_traits<char>,std::__1::allocator<char>>", "std::string",
	"__cxx11::", "", "__1::", "", "(void)", "()", goShape, "",
)

// leadingConst fits "const T" in a list, which the demangler writes as "T const".
var leadingConst = regexp.MustCompile(`([(<,])\s*const ([\w: ]+(<[^<>]*>)?)`)

// sameTypes compares two lists of types, with their brackets.
func sameTypes(a, b string) bool {
	plain := func(list string) string {
		return spellings.Replace(withoutSpaces(leadingConst.ReplaceAllString(list, "$1$2 const")))
	}
	a, b = plain(a), plain(b)
	return a == b || a == withoutDefaults(b)
}

// defaultArgument fits the start of a template argument that the standard library fills in.
var defaultArgument = regexp.MustCompile(`,std::(allocator|char_traits|less|hash|equal_to|default_delete)<`)

// withoutDefaults returns std::vector<int> for std::vector<int,std::allocator<int>>.
func withoutDefaults(types string) string {
	for {
		at := defaultArgument.FindStringIndex(types)
		if at == nil {
			return types
		}
		_, rest, _ := cutOutside(types[at[1]:], ">")
		types = types[:at[0]] + rest
	}
}

// indexOutside returns where the first of the separators stands outside all brackets, or -1.
func indexOutside(s string, separators ...string) int {
	depth := 0
	for i := range len(s) {
		if depth == 0 && slices.ContainsFunc(separators, func(sep string) bool { return strings.HasPrefix(s[i:], sep) }) {
			return i
		}
		switch c := s[i]; {
		case strings.IndexByte("<([{", c) >= 0:
			depth++
		case strings.IndexByte(">)]}", c) >= 0 && !strings.HasSuffix(s[:i+1], "->"):
			depth = max(depth-1, 0)
		}
	}
	return -1
}

// cutOutside is like strings.Cut for a separator outside all brackets.
func cutOutside(s, separator string) (before, after string, found bool) {
	if i := indexOutside(s, separator); i >= 0 {
		return s[:i], s[i+len(separator):], true
	}
	return s, "", false
}

// cutGenerics splits off the arguments that open begins, unless the name begins so itself.
func cutGenerics(s, open string) element {
	if i := indexOutside(s, open); i > 0 {
		return element{s[:i], s[i:]}
	}
	return element{name: s}
}

func parseMangled(symbol string, generics bool) sourceName {
	text := mangled.ShortName(symbol)
	if generics {
		text = mangled.TemplateName(symbol)
	}
	n := parseScoped(text)
	_, n.parameters, n.qualifiers = cutParameters(mangled.Demangle(symbol))
	return n
}

var (
	abiTag     = regexp.MustCompile(`\[abi:\w+\]`)
	operator   = regexp.MustCompile(`^operator\W`)
	qualifiers = regexp.MustCompile(`\)( ?(const|volatile|&))*$`)
)

// cutParameters splits off a C++ function's parameters, and what follows them.
func cutParameters(s string) (name, parameters, after string) {
	at := qualifiers.FindStringIndex(s)
	if at == nil {
		return s, "", ""
	}
	for i, depth := at[0], 0; i > 0; i-- {
		switch s[i] {
		case ')':
			depth++
		case '(':
			if depth--; depth > 0 {
				continue
			} else if name = strings.TrimSpace(s[:i]); name == "operator" || strings.HasSuffix(name, "::operator") {
				return s, "", ""
			}
			return name, s[i : at[0]+1], withoutSpaces(s[at[0]+1:])
		}
	}
	return s, "", ""
}

// parseScoped reads a name of C++ or Rust.
func parseScoped(s string) (n sourceName) {
	s, n.parameters, n.qualifiers = cutParameters(abiTag.ReplaceAllString(s, ""))
	for more := true; more; {
		if operator.MatchString(s) { // its brackets do not pair up
			n.add(element{name: s})
			break
		}
		var text string
		text, s, more = cutOutside(s, "::")
		inside, bracketed := strings.CutPrefix(text, "<")
		inside = strings.TrimSuffix(inside, ">")
		implementation, isImpl := strings.CutPrefix(inside, "impl ")
		switch {
		case !bracketed:
			n.add(cutGenerics(text, "<"))
		case isImpl: // module::<impl Type>, or <impl Trait for Type>
			if trait, owner, ok := cutOutside(implementation, " for "); ok {
				n.path, n.trait = typePath(owner), typePath(trait)
			} else {
				n.path = typePath(implementation)
			}
		case n.path == nil: // <Type>, or <Type as Trait>
			owner, trait, ok := cutOutside(inside, " as ")
			if n.path = typePath(owner); ok {
				n.trait = typePath(trait)
			}
		default: // function::<T>
			n.path[len(n.path)-1].generics = text
		}
	}
	return n
}

func (n *sourceName) add(e element) {
	if n.path = append(n.path, e); n.trait != nil {
		n.trait = append(n.trait, e)
	}
}

func typePath(s string) (path []element) {
	for more := true; more; {
		var text string
		text, s, more = cutOutside(s, "::")
		path = append(path, cutGenerics(text, "<"))
	}
	return path
}

// parseDotted reads a name of Go, such as net/http.(*Client).Do.
func parseDotted(s string) (n sourceName) {
	for more := true; more; {
		text := s
		at := indexOutside(s, ".", "/")
		if more = at >= 0; more {
			text, s = s[:at], s[at+1:]
		}
		if receiver, ok := strings.CutPrefix(text, "(*"); ok {
			text, n.pointer = strings.TrimSuffix(receiver, ")"), true
		}
		n.add(cutGenerics(text, "["))
	}
	return n
}

// withoutTypeArguments returns main.(*List).Push for main.(*List[go.shape.int]).Push.
func withoutTypeArguments(symbol string) string {
	open, end := strings.IndexByte(symbol, '['), strings.LastIndexByte(symbol, ']')
	if open < 0 || end < open || !strings.Contains(symbol[:open], ".") || strings.ContainsAny(symbol[:open], ": ") {
		return symbol
	}
	return symbol[:open] + symbol[end+1:]
}
