package calls

import (
	"fmt"
	slashed "path"
	"slices"
	"strings"
	"time"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/choose"
	"github.com/backtrail/backtrail/internal/text"
)

// Filter says which calls to show. The zero value shows all.
//
// Functions and Modules drop what they don't match. The other fields hide calls,
// whose cost then counts as their caller's own.
type Filter struct {
	// Functions keeps the calls of these, and all that they call. Each is a name,
	// also demangled or without parameters, a glob, or MODULE+0xOFFSET.
	Functions []string
	// Modules keeps the functions of these. Each is a file's name or path, or a glob.
	Modules []string
	// Depth, unless 0, keeps that many levels of what is left.
	Depth int
	// MinDuration and MinInstructions keep the calls that take at least so long.
	MinDuration     time.Duration
	MinInstructions uint64
}

// IsZero reports whether the filter shows everything.
func (f Filter) IsZero() bool {
	return len(f.Functions)+len(f.Modules) == 0 && f.Depth == 0 && !f.measures()
}

func (f Filter) measures() bool { return f.MinDuration > 0 || f.MinInstructions > 0 }

// Matcher holds functions and modules against a filter's names, and remembers the answers.
type Matcher struct {
	filter    Filter
	patterns  []*pattern
	functions map[*Function]verdict
	modules   map[*image.Module]bool
	met       []bool // by index in filter.Modules
}

type pattern struct {
	*abi.Signature
	starts map[*image.Module]map[uint64]bool // of the functions that it names in each file
	met    bool
}

type verdict struct{ named, inModule bool }

// Matcher returns an error if one of the filter's names is malformed.
func (f Filter) Matcher() (*Matcher, error) {
	m := &Matcher{filter: f, functions: map[*Function]verdict{}, modules: map[*image.Module]bool{}, met: make([]bool, len(f.Modules))}
	for _, name := range f.Functions {
		signature, err := abi.ParseFunction(name)
		if err != nil {
			return nil, fmt.Errorf("function %q: %w", name, err)
		}
		m.patterns = append(m.patterns, &pattern{Signature: signature, starts: map[*image.Module]map[uint64]bool{}})
	}
	for _, name := range f.Modules {
		if _, err := slashed.Match(name, ""); err != nil || name == "" {
			return nil, fmt.Errorf("module %q is neither a name nor a glob", name)
		}
	}
	return m, nil
}

// Function reports whether the filter names a function. One without Functions names all.
func (m *Matcher) Function(f *Function) bool { return m.judge(f).named }

// Module reports whether the filter names a module, which may be nil. One without Modules names all.
func (m *Matcher) Module(module *image.Module) bool {
	matches, known := m.modules[module]
	if !known {
		matches = len(m.filter.Modules) == 0
		for i, name := range m.filter.Modules {
			if namesModule(name, module) {
				matches, m.met[i] = true, true
			}
		}
		m.modules[module] = matches
	}
	return matches
}

// namesModule lets libc.so.6 go by libc.so and libc too.
func namesModule(name string, module *image.Module) bool {
	base := module.Name()
	if name == base || strings.HasPrefix(base, name+".") || module != nil && name == module.Path {
		return true
	}
	if module != nil && strings.Contains(name, "/") {
		base = module.Path
	}
	matches, _ := slashed.Match(name, base)
	return matches
}

func (m *Matcher) judge(f *Function) verdict {
	v, known := m.functions[f]
	if !known {
		v = verdict{len(m.patterns) == 0, m.Module(f.Module)}
		for _, p := range m.patterns {
			if p.names(f) {
				v.named, p.met = true, true
			}
		}
		m.functions[f] = v
	}
	return v
}

func (p *pattern) names(f *Function) bool {
	// As for a probe, a glob passes over the stubs that lead to the functions which it means.
	if strings.HasSuffix(f.Symbol, "@plt") && p.IsGlob() && !strings.Contains(p.Function, "@") {
		return false
	}
	name := f.Name()
	switch {
	case name == p.Function || p.Match(name) || f.Symbol != "" && (p.Match(f.Symbol) || p.Match(f.ShortName())):
		return true
	case f.Module == nil:
		return false
	case p.starts[f.Module] == nil:
		p.starts[f.Module] = p.lookUp(f.Module)
	}
	return p.starts[f.Module][f.Addr]
}

// lookUp finds what a function's own name can't tell: aliases, and offsets into it.
func (p *pattern) lookUp(module *image.Module) map[uint64]bool {
	starts := map[uint64]bool{}
	var found []image.Symbol
	if file, err := module.File(); err == nil {
		signature := *p.Signature
		if p.Module != "" && namesModule(p.Module, module) {
			signature.Module = module.Path
		}
		found, _ = (&choose.Binary{File: file, Path: module.Path}).Match(&signature)
	} else if p.Module != "" && namesModule(p.Module, module) {
		found = []image.Symbol{{Start: p.Offset}}
	}
	for _, symbol := range found {
		if f, ok := functionAt(module, symbol.Start); ok {
			symbol.Start = f.Start
		}
		starts[symbol.Start] = true
	}
	return starts
}

// Unmatched returns a line for each of the filter's names that has matched
// nothing so far, with the nearest names among those that it was held against.
func (m *Matcher) Unmatched() (lines []string) {
	complain := func(noun, name string, known []string) {
		line := fmt.Sprintf("no %s that ran matches %q", noun, name)
		if near := text.Nearest(name, known, 5); len(near) > 0 {
			line += "; the nearest: " + strings.Join(near, ", ")
		}
		lines = append(lines, line)
	}
	var functions, modules []string
	if slices.ContainsFunc(m.patterns, func(p *pattern) bool { return !p.met }) {
		for f := range m.functions {
			if f.Symbol != "" {
				functions = append(functions, f.ShortName())
			}
		}
	}
	for module := range m.modules {
		modules = append(modules, module.Name())
	}
	for _, p := range m.patterns {
		if !p.met {
			complain("function", p.Function, functions)
		}
	}
	for i, name := range m.filter.Modules {
		if !m.met[i] {
			complain("module", name, modules)
		}
	}
	return lines
}

// explain says why a filter has left less than its user may expect.
func (m *Matcher) explain(empty bool) []string {
	if len(m.functions) == 0 {
		return nil // nothing ran, which is not the filter's doing
	}
	lines := m.Unmatched()
	if empty && len(lines) == 0 {
		return []string{"no call passes the filters"}
	}
	return lines
}

// standing is what a filter's names and depth make of a frame.
type standing struct {
	level  int32 // frames that they keep, up to this one
	within bool  // it is, or runs on behalf of, a named function
	counts bool  // its instructions are kept
}

// above returns the standing of a callee.
func (s standing) above(v verdict) standing {
	s.within = s.within || v.named
	if s.counts = s.within && v.inModule; s.counts {
		s.level++
	}
	return s
}

func (s standing) shows(depth int) bool { return s.counts && (depth == 0 || int(s.level) <= depth) }
