package image

import (
	"debug/elf"
	"slices"

	"github.com/backtrail/backtrail/internal/innards"
	"github.com/backtrail/backtrail/internal/mangled"
)

func kindsOf(sorted []candidate) (kinds innards.SymbolKinds) {
	add := func(list []innards.Name, c *candidate) []innards.Name {
		name := innards.Name{Addr: c.Start, Name: c.Name}
		// Both of a file's tables may have it.
		if slices.Contains(list[max(len(list)-maxAliases, 0):], name) {
			return list
		}
		return append(list, name)
	}
	for i := range sorted {
		c := &sorted[i]
		if c.indirect {
			kinds.Indirect = add(kinds.Indirect, c)
		}
		if c.weak && !mangled.Is(c.Name) { // every inline function and template is weak
			kinds.Weak = add(kinds.Weak, c)
		}
	}
	return kinds
}

func (f inner) SymbolKinds() innards.SymbolKinds { return f.Symbols().kinds }

func (f inner) Imports() (names []string) {
	if f.elf == nil {
		return nil
	}
	table := f.linkage().symbols
	for i := uint64(1); table != nil && i < table.count(); i++ {
		if table.entry(i).section == elf.SHN_UNDEF {
			name, _ := table.name(i)
			names = append(names, name)
		}
	}
	return names
}

func (f inner) ObjectEnd(addr uint64) uint64 {
	if f.elf == nil {
		return 0
	}
	table, _ := f.elf.symbolSection(elf.SHT_SYMTAB) // Symbols warns of damage
	for i := uint64(0); table != nil && i < table.count(); i++ {
		if s := table.entry(i); elf.ST_TYPE(s.info) == elf.STT_OBJECT && addr-s.value < s.size {
			return s.value + s.size
		}
	}
	return 0
}
