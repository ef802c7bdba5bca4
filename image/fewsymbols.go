package image

import (
	"bytes"
	"debug/elf"
	"slices"
)

// SymbolsAt returns the symbol around each of a few link addresses, at the cost of
// one pass over the symbol table. A result is empty if only the whole of
// [File.Symbols] can tell, as for a stub or in a stripped file.
func (f *File) SymbolsAt(addrs ...uint64) []Symbol {
	found := make([]Symbol, len(addrs))
	if f.elf == nil || f.elf.kind == elf.ET_REL {
		return found
	}
	e := f.elf
	if e.sectionOfType(elf.SHT_SYMTAB) == nil {
		debug := f.debugInfoFile()
		if debug == nil {
			return found
		}
		e = debug.elf
	}
	list, _ := e.excerpt(slices.Sorted(slices.Values(addrs))).appendCode(nil)
	sortCandidates(list)
	for i, addr := range addrs {
		for _, c := range list {
			inner := c.Start <= addr && addr < c.End && (found[i].End <= addr || c.Start > found[i].Start)
			if inner || c.Start == addr && found[i].Name == "" {
				found[i] = c.Symbol
			}
		}
	}
	return found
}

// excerpt returns the entries of .symtab that start at or cover one of the sorted
// addresses, as a table of their own. It is empty if anything can't be read.
func (e *elfFile) excerpt(addrs []uint64) *symbolTable {
	const batch = 1024
	s, size := e.sectionOfType(elf.SHT_SYMTAB), e.symbolSize()
	if s == nil || s.Entsize != size || uint64(s.Link) >= uint64(len(e.sections)) || s.Flags&elf.SHF_COMPRESSED != 0 {
		return &symbolTable{elfFile: e}
	}
	var entries, names []byte
	stream, buf := e.src.stream(s.Offset, s.Size), make([]byte, batch*size)
	for at := int64(0); at < stream.Size(); at += int64(len(buf)) {
		n, _ := stream.ReadAt(buf, at)
		part := symbolTable{elfFile: e, entries: buf[:n]}
		for i := range part.count() {
			entry := part.entry(i)
			if j, _ := slices.BinarySearch(addrs, entry.value); j == len(addrs) || addrs[j]-entry.value >= max(entry.size, 1) {
				continue
			}
			e.order.PutUint32(buf[i*size:], uint32(len(names)))
			entries = append(entries, buf[i*size:][:size]...)
			name, ok := e.nameAt(&e.sections[s.Link], uint64(entry.name))
			if names = append(append(names, name...), 0); !ok || len(names) > batch*maxName {
				return &symbolTable{elfFile: e}
			}
		}
	}
	return &symbolTable{elfFile: e, entries: entries, names: stringTable(names)}
}

func (e *elfFile) nameAt(table *elf.SectionHeader, offset uint64) (name []byte, ok bool) {
	for size := uint64(256); !ok && size <= maxName && offset < table.Size; size *= 8 {
		data, _ := e.src.read(table.Offset+offset, min(size, table.Size-offset))
		name, _, ok = bytes.Cut(data, []byte{0})
	}
	return name, ok
}
