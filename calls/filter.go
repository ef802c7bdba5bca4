package calls

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/binary/match"
	"github.com/backtrail/backtrail/internal/binary/symbolize"
	"github.com/backtrail/backtrail/internal/mangled"
	"github.com/backtrail/backtrail/internal/text"
)

// Filter says which calls to show. The zero value shows all.
//
// Functions and Modules drop what they don't match. The other fields hide calls,
// whose cost stays in their caller's total.
type Filter struct {
	// Functions keeps the calls of these, and all that they call. Each is a name as the
	// source or the file has it, a glob, or MODULE+0xOFFSET. See docs/symbols.md.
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
	families  map[string]int32
	shared    []string // what the patterns doubt about the functions that they have met
}

type pattern struct {
	*match.Pattern
	found map[*image.Module]map[uint64]match.Code // by the start of the function that holds it
	met   bool
	// resolved says that the resolver of an indirect function of that name has run.
	resolved bool
	// target stands for the function behind a PLT stub, which takes the stub's place in a stack.
	target *pattern
}

func parsePattern(name string) (*pattern, error) {
	parsed, err := match.Parse(name)
	if err != nil {
		return nil, fmt.Errorf("function %q: %w", name, err)
	}
	p := &pattern{Pattern: parsed, found: map[*image.Module]map[uint64]match.Code{}}
	if target, isStub := strings.CutSuffix(name, mangled.PLTSuffix); isStub && !parsed.IsGlob() {
		p.target, _ = parsePattern(target) // then only the stub itself can match
	}
	return p, nil
}

type verdict struct {
	named, inModule bool
	// A named function has a family, from 1, and a stage in that. See match.Stage.
	stage  uint8
	family int32
}

// Matcher returns an error if one of the filter's names is malformed.
func (f Filter) Matcher() (*Matcher, error) {
	m := &Matcher{filter: f, functions: map[*Function]verdict{}, modules: map[*image.Module]bool{}, met: make([]bool, len(f.Modules))}
	m.families = map[string]int32{}
	for _, name := range f.Functions {
		p, err := parsePattern(name)
		if err != nil {
			return nil, err
		}
		m.patterns = append(m.patterns, p)
	}
	for _, name := range f.Modules {
		if err := match.CheckModule(name); err != nil {
			return nil, err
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
			if match.Module(name, module) {
				matches, m.met[i] = true, true
			}
		}
		m.modules[module] = matches
	}
	return matches
}

func (m *Matcher) judge(f *Function) verdict {
	v, known := m.functions[f]
	if !known {
		v = verdict{named: len(m.patterns) == 0, inModule: m.Module(f.Module)}
		for _, p := range m.patterns {
			if m.names(p, f) || p.target != nil && m.names(p.target, f) {
				v.named, p.met = true, true
				v.family, v.stage = m.stageOf(f)
			}
		}
		m.functions[f] = v
	}
	return v
}

func (m *Matcher) stageOf(f *Function) (family int32, stage uint8) {
	name, n := match.Stage(f.Symbol)
	if m.families[name] == 0 {
		m.families[name] = int32(len(m.families) + 1)
	}
	return m.families[name], uint8(min(n, math.MaxUint8))
}

func (m *Matcher) names(p *pattern, f *Function) bool {
	code, found := p.in(f.Module)[f.Addr]
	switch {
	case !found:
		// The file may not list it: it has no name, is generated, or did not run.
		return p.Fits(cmp.Or(f.Symbol, f.Name()))
	case code.Kind == match.Resolver:
		p.resolved = true
		return false
	}
	if file, err := f.Module.File(); err == nil {
		for _, line := range p.Doubts(file, code) {
			if !slices.Contains(m.shared, line) {
				m.shared = append(m.shared, line)
			}
		}
	}
	return true
}

// in returns what the pattern names in a module, which may be nil.
func (p *pattern) in(module *image.Module) map[uint64]match.Code {
	if module == nil || p.found[module] != nil {
		return p.found[module]
	}
	byStart := map[uint64]match.Code{}
	found, _ := p.Find(module) // an offset outside the code is one that nothing matches
	for _, code := range found {
		start := code.Start
		if f, ok := symbolize.Function(module, start); ok {
			start = f.Start
		}
		// A cold part means its function only to one who names it in full.
		if _, taken := byStart[start]; code.Kind != match.Cold || code.Name == p.Function && !taken {
			byStart[start] = code
		}
	}
	p.found[module] = byStart
	return byStart
}

// Unmatched returns a line for each of the filter's names that has matched
// nothing so far, with the nearest names among those that it was held against,
// and for each that has matched code which other functions share.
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
				functions = append(functions, match.SourceName(f.Symbol))
			}
		}
	}
	for module := range m.modules {
		modules = append(modules, module.Name())
	}
	for _, p := range m.patterns {
		if !p.met && p.resolved {
			lines = append(lines, fmt.Sprintf("no function that ran matches %q: it is an indirect function, "+
				"and none ran of the implementations that its resolver's code shows", p.Function))
		} else if !p.met {
			complain("function", p.Function, functions)
		}
	}
	for i, name := range m.filter.Modules {
		if !m.met[i] {
			complain("module", name, modules)
		}
	}
	return append(lines, m.shared...)
}

// explain says why a filter has left less than its user may expect.
func (m *Matcher) explain(empty bool) []string {
	if len(m.functions) == 0 {
		return nil // nothing ran, which is not the filter's doing
	}
	lines := m.Unmatched()
	if empty && len(lines) == len(m.shared) {
		return append(lines, "no call passes the filters")
	}
	return lines
}

// standing is what a filter's names and depth make of a frame.
type standing struct {
	level  int32 // frames that they keep, up to this one
	within bool  // it is, or runs on behalf of, a named function
	counts bool  // its instructions are kept
	// continues says that it only goes on with its caller's call, as a part of that function does.
	continues bool
	stage     uint8
	family    int32
}

// above returns the standing of a callee.
func (s standing) above(v verdict) standing {
	s.within = s.within || v.named
	s.continues = s.counts && v.family == s.family && v.stage > s.stage
	s.family, s.stage = v.family, v.stage
	if s.counts = s.within && v.inModule; s.counts && !s.continues {
		s.level++
	}
	return s
}

func (s standing) shows(depth int) bool { return s.counts && (depth == 0 || int(s.level) <= depth) }
