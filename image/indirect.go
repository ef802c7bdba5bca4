package image

import (
	"debug/elf"
	"slices"
)

func (f inner) Resolvers() (addrs []uint64) {
	if f.elf == nil {
		return nil
	}
	static, _ := f.elf.symbolSection(elf.SHT_SYMTAB) // Symbols warns of damage
	for _, table := range []*symbolTable{static, f.linkage().symbols} {
		for i := uint64(0); table != nil && i < table.count(); i++ {
			if s := table.entry(i); elf.ST_TYPE(s.info) == elf.STT_GNU_IFUNC && s.section != elf.SHN_UNDEF {
				addrs = append(addrs, s.value)
			}
		}
	}
	slices.Sort(addrs)
	return slices.Compact(addrs)
}
