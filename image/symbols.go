package image

import (
	"cmp"
	"slices"
	"sort"
	"strings"

	"github.com/backtrail/backtrail/internal/innards"
	"github.com/backtrail/backtrail/internal/mangled"
)

// Symbol is a named range of code.
type Symbol struct {
	Start, End uint64 // link addresses; End is exclusive
	Name       string // as in the file, without @VERSION
}

// Symbols is a table of functions. It is safe for concurrent use.
type Symbols struct {
	ranges []Symbol // sorted, not overlapping
	named  []Symbol // with aliases and whole extents; by address, best name first
	kinds  innards.SymbolKinds
}

// newSymbols builds a table from list, which may be in any order. Of symbols
// that start at one address, the first names it and the rest are aliases. A
// symbol inside another takes its range out of the outer one. Empty symbols are
// found only by Lookup.
func newSymbols(list []Symbol) *Symbols {
	list = slices.Clone(list)
	slices.SortStableFunc(list, func(a, b Symbol) int { return cmp.Compare(a.Start, b.Start) })
	return sortedSymbols(list)
}

func sortedSymbols(list []Symbol) *Symbols {
	s := &Symbols{named: list, ranges: make([]Symbol, 0, len(list))}
	var open []Symbol // innermost last
	var done uint64
	emitUpTo := func(limit uint64) {
		for len(open) > 0 {
			top := open[len(open)-1]
			if end := min(top.End, limit); end > done {
				s.ranges = append(s.ranges, Symbol{done, end, top.Name})
				done = end
			}
			if top.End > limit {
				break
			}
			open = open[:len(open)-1]
		}
		done = limit
	}
	for _, sym := range list {
		if sym.End <= sym.Start {
			continue
		}
		if n := len(open); n > 0 && open[n-1].Start == sym.Start {
			open[n-1].End = max(open[n-1].End, sym.End)
			continue
		}
		emitUpTo(sym.Start)
		open = append(open, sym)
	}
	emitUpTo(^uint64(0))
	return s
}

// At returns the symbol that covers addr.
func (s *Symbols) At(addr uint64) (Symbol, bool) {
	i := sort.Search(len(s.ranges), func(i int) bool { return s.ranges[i].End > addr })
	if i == len(s.ranges) || s.ranges[i].Start > addr {
		return Symbol{}, false
	}
	return s.ranges[i], true
}

// All returns the symbols, sorted and not overlapping, with one name for each
// address. The caller must not change the result.
func (s *Symbols) All() []Symbol { return slices.Clip(s.ranges) }

// Lookup returns the functions called name, by address. The name may be an
// alias, and may be spelled as in the file, or demangled with or without parameters.
// Each result has the function's whole extent and the raw name that matched.
func (s *Symbols) Lookup(name string) []Symbol {
	var found []Symbol
	hint := mangled.Hint(name)
	for _, sym := range s.named {
		if sym.Name != name && (!mangled.Is(sym.Name) || !strings.Contains(sym.Name, hint) ||
			mangled.ShortName(sym.Name) != name && mangled.Demangle(sym.Name) != name) {
			continue
		}
		if n := len(found); n == 0 || found[n-1].Start != sym.Start {
			found = append(found, sym)
		}
	}
	return found
}
