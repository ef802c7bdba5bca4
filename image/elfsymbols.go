package image

import "debug/elf"

func (f *File) loadELFSymbols() *Symbols {
	var list []Symbol
	e := f.elf
	for _, kind := range []elf.SectionType{elf.SHT_DYNSYM, elf.SHT_SYMTAB} {
		s := e.sectionOfType(kind)
		if s == nil || uint64(s.Link) >= uint64(len(e.sections)) {
			continue
		}
		data, err := e.src.read(s.Offset, s.Size)
		f.warn(s.Name, err)
		raw, err := e.src.read(e.sections[s.Link].Offset, e.sections[s.Link].Size)
		f.warn(s.Name, err)
		names := stringTable(raw)
		for ; uint64(len(data)) >= e.symbolSize(); data = data[e.symbolSize():] {
			at := e.byClass(4, 8)
			start, size := e.word(data[at:]), e.word(data[at+e.wordSize:])
			if elf.ST_TYPE(data[e.byClass(12, 4)]) == elf.STT_FUNC && size > 0 {
				list = append(list, Symbol{start, start + size, names.at(e.order.Uint32(data))})
			}
		}
	}
	return NewSymbols(list)
}
