package match

import (
	"cmp"
	"slices"
	"sort"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/innards"
	"github.com/backtrail/backtrail/internal/mangled"
)

// Facts is what matching needs of a file beyond its symbols. A recording carries them.
type Facts struct {
	// Weak holds, by address, the names that only stand for another.
	Weak []innards.Name
	// Variants is sorted by Start. Each indirect function has an entry with 0 there.
	Variants []IndirectVariant
	// Imports holds the C names that the file takes from others.
	Imports []string
}

// IndirectVariant says that the resolver of the indirect function Name may choose the code at Start.
type IndirectVariant struct {
	Name            string
	Resolver, Start uint64
}

type factsKey struct{}

// FactsOf reads a file's facts once. The caller must not change them.
func FactsOf(file *image.File) *Facts {
	return innards.Memo(file, factsKey{}, func() *Facts {
		kinds := innards.Of(file).SymbolKinds()
		f := &Facts{Weak: kinds.Weak, Imports: slices.DeleteFunc(innards.Of(file).Imports(), mangled.Is)}
		scan := resolverScan{file: file}
		var starts []uint64
		for i, indirect := range kinds.Indirect {
			if i == 0 || indirect.Addr != kinds.Indirect[i-1].Addr {
				starts = append(scan.variants(indirect.Addr), 0)
			}
			for _, start := range starts {
				f.Variants = append(f.Variants, IndirectVariant{indirect.Name, indirect.Addr, start})
			}
		}
		return f.sorted()
	})
}

// Declare gives an outline the facts of its file. It must come before any other use of them.
func Declare(outline *image.File, facts Facts) { innards.Memo(outline, factsKey{}, facts.sorted) }

func (f *Facts) sorted() *Facts {
	slices.SortStableFunc(f.Weak, func(a, b innards.Name) int { return cmp.Compare(a.Addr, b.Addr) })
	slices.SortStableFunc(f.Variants, func(a, b IndirectVariant) int {
		return cmp.Or(cmp.Compare(a.Start, b.Start), cmp.Compare(a.Resolver, b.Resolver))
	})
	return f
}

// between returns the items of a sorted list whose key is from start up to end.
func between[T any](list []T, start, end uint64, key func(*T) uint64) []T {
	list = list[sort.Search(len(list), func(i int) bool { return key(&list[i]) >= start }):]
	return list[:sort.Search(len(list), func(i int) bool { return key(&list[i]) >= end })]
}

// VariantsIn returns the variants that start from start up to end.
func (f *Facts) VariantsIn(start, end uint64) []IndirectVariant {
	return between(f.Variants, max(start, 1), end, func(v *IndirectVariant) uint64 { return v.Start })
}

// ResolvedAt returns the indirect functions whose resolver is at addr.
func (f *Facts) ResolvedAt(addr uint64) []IndirectVariant {
	all := between(f.Variants, 0, 1, func(v *IndirectVariant) uint64 { return v.Start })
	return between(all, addr, addr+1, func(v *IndirectVariant) uint64 { return v.Resolver })
}

func (f *Facts) isIndirect(symbol image.Symbol) bool {
	return slices.ContainsFunc(f.ResolvedAt(symbol.Start), func(v IndirectVariant) bool { return v.Name == symbol.Name })
}

// IsWeak reports whether a symbol only stands for another.
func (f *Facts) IsWeak(symbol image.Symbol) bool {
	here := between(f.Weak, symbol.Start, symbol.Start+1, func(n *innards.Name) uint64 { return n.Addr })
	return slices.Contains(here, innards.Name{Addr: symbol.Start, Name: symbol.Name})
}

type aliasesKey struct{}

// AliasesIn returns the symbols from start up to end that name no address: labels,
// and all but the first name of a function.
func AliasesIn(file *image.File, start, end uint64) []image.Symbol {
	all := innards.Memo(file, aliasesKey{}, func() (list []image.Symbol) {
		var last image.Symbol
		for s := range file.Symbols().Aliases() {
			if s.End == s.Start || s.Start == last.Start && last.End > last.Start {
				list = append(list, s)
			} else {
				last = s
			}
		}
		return list
	})
	return between(all, start, end, func(s *image.Symbol) uint64 { return s.Start })
}

// SourceNames returns the source's names for the function with a symbol at a link address.
func SourceNames(module *image.Module, addr uint64, symbol string) (names []string) {
	symbols := []string{symbol}
	if module != nil && module.Opened() != nil {
		for _, alias := range AliasesIn(module.Opened(), addr, addr+1) {
			symbols = append(symbols, alias.Name)
		}
		for _, v := range FactsOf(module.Opened()).VariantsIn(addr, addr+1) {
			symbols = append(symbols, v.Name)
		}
	}
	for _, s := range symbols {
		if name := SourceName(s); name != "" && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}
