package image

import (
	"debug/elf"
	"fmt"
	"slices"
	"strings"

	"github.com/backtrail/backtrail/internal/memcap"
)

// candidate is a symbol that competes with its aliases to name an address.
type candidate struct {
	Symbol
	limit    uint64 // end of its section
	rank     uint16 // lower is better
	local    bool
	indirect bool // a GNU indirect function: the address is that of its resolver
	weak     bool // or obsolete
}

// checkSymbolCount returns an error if there is no room to sort that many.
func checkSymbolCount(count uint64) error {
	const maxSymbols, bytesEach = 1 << 23, 96
	if count > maxSymbols {
		return fmt.Errorf("has %d symbols; the limit is %d", count, maxSymbols)
	}
	return memcap.Check(count * bytesEach)
}

// rankAlias prefers the name that a programmer would write: malloc over
// __libc_malloc, free over the obsolete cfree, open over open64, and strchr over
// the weak index.
func rankAlias(name string, sized bool, kind elf.SymType, bind elf.SymBind, obsolete bool) uint16 {
	underscores := len(name) - len(strings.TrimLeft(name, "_"))
	var rank uint16
	for _, worse := range [...]bool{
		!sized, kind == elf.STT_NOTYPE, underscores > 0, bind == elf.STB_LOCAL, obsolete, underscores > 1,
		strings.HasSuffix(name, "64"), bind == elf.STB_WEAK,
	} {
		rank <<= 1
		if worse {
			rank++
		}
	}
	return rank
}

// loadELFSymbols merges every source of names that the file has.
func (f *File) loadELFSymbols() *Symbols {
	list, found := f.symtab(f.elf, ".symtab")
	if !found {
		list, found = f.debugFileSymbols()
	}
	if !found {
		list = f.miniDebugSymbols()
	}
	var goFunctions []candidate
	if !found {
		var err error
		if goFunctions, err = f.goFunctions(); !f.Dump { // a dump need not be whole
			f.warn("Go function table", err)
		}
	}
	if len(list)+len(goFunctions) == 0 {
		list = f.fetchedSymbols()
	}
	// Only a table that lists static functions shows where each label ends. One
	// with no sizes at all comes from a program written in assembly.
	complete := len(list) > 0 && (slices.ContainsFunc(list, func(c candidate) bool { return c.local }) ||
		!slices.ContainsFunc(list, func(c candidate) bool { return c.End > c.Start }))
	list = append(list, goFunctions...)

	link := f.linkage()
	if link.symbols != nil {
		var err error
		list, err = link.symbols.appendCode(list)
		f.warn("dynamic symbols", err)
	}
	sortCandidates(list)
	stubs, err := f.elf.pltStubs(link, list)
	f.warn("PLT", err)
	list = mergeCandidates(list, stubs)
	f.sizeLabels(list, complete)

	symbols := make([]Symbol, 0, len(list))
	for _, c := range list {
		if n := len(symbols); n == 0 || symbols[n-1] != c.Symbol {
			symbols = append(symbols, c.Symbol)
		}
	}
	table := sortedSymbols(symbols)
	table.kinds = kindsOf(list)
	return table
}

// symtab returns the code symbols in the .symtab of e, which is f itself or its
// debug file.
func (f *File) symtab(e *elfFile, part string) (list []candidate, found bool) {
	table, err := e.symbolSection(elf.SHT_SYMTAB)
	if table != nil {
		list, err = table.appendCode(list)
	}
	f.warn(part, err)
	return list, len(list) > 0
}

// mergeCandidates merges two sorted lists. Those of a come first at an address.
func mergeCandidates(a, b []candidate) []candidate {
	i, j := len(a), len(b)
	a = append(a, b...)
	for j > 0 {
		if i > 0 && a[i-1].Start > b[j-1].Start {
			i--
			a[i+j] = a[i]
		} else {
			j--
			a[i+j] = b[j]
		}
	}
	return a
}
