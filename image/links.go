package image

import (
	"cmp"
	"debug/elf"
	"slices"

	"github.com/backtrail/backtrail/internal/innards"
)

func (f inner) Links() innards.Links {
	if f.pe != nil {
		return f.pe.links()
	}
	e := f.elf
	if e == nil || !e.isX86() {
		return innards.Links{}
	}
	table, link := e.dynamic(f.Dump), f.readLinkage(func(string, error) {})
	links := innards.Links{
		Fixed: e.kind == elf.ET_EXEC,
		Runs:  e.kind == elf.ET_EXEC || e.prog(elf.PT_INTERP) != nil || elf.DynFlag1(table[elf.DT_FLAGS_1])&elf.DF_1_PIE != 0,
		GOT:   link.got, Init: table[elf.DT_INIT], Fini: table[elf.DT_FINI],
		Imports: map[uint64]string{},
	}
	for addr, s := range link.slots {
		if s.resolver != 0 || link.symbols == nil || s.symbol >= link.symbols.count() {
			continue
		}
		links.Imports[addr], _ = link.symbols.name(s.symbol)
		if entry := link.symbols.entry(s.symbol); entry.section != elf.SHN_UNDEF && elf.ST_TYPE(entry.info) == elf.STT_FUNC {
			links.Pointers = append(links.Pointers, innards.Pointer{Addr: addr, Target: entry.value})
		}
	}
	links.Pointers = f.appendRelative(links.Pointers, table)
	slices.SortFunc(links.Pointers, func(a, b innards.Pointer) int { return cmp.Compare(a.Addr, b.Addr) })
	return links
}

// appendRelative appends the words to which the loader adds the load address.
func (f *File) appendRelative(list []innards.Pointer, table dynamicTable) []innards.Pointer {
	const relocRelative, packedSize, packedTable = 8, 35, 36
	e := f.elf
	inPlace := func(addr uint64) {
		if word, _ := f.BytesAt(addr, e.wordSize); uint64(len(word)) == e.wordSize {
			list = append(list, innards.Pointer{Addr: addr, Target: e.word(word)})
		}
	}
	data, _ := e.readAddr(table[elf.DT_RELA], table[elf.DT_RELASZ])
	for ; uint64(len(data)) >= 3*e.wordSize; data = data[3*e.wordSize:] {
		if kind, _ := e.relocationInfo(data); kind == relocRelative {
			list = append(list, innards.Pointer{Addr: e.word(data), Target: e.word(data[2*e.wordSize:])})
		}
	}
	data, _ = e.readAddr(table[elf.DT_REL], table[elf.DT_RELSZ])
	for ; uint64(len(data)) >= 2*e.wordSize; data = data[2*e.wordSize:] {
		if kind, _ := e.relocationInfo(data); kind == relocRelative {
			inPlace(e.word(data))
		}
	}
	// A packed entry is an address, or a bitmap of the words after the last one.
	data, _ = e.readAddr(table[packedTable], table[packedSize])
	limit := f.Size() / e.wordSize
	for next := uint64(0); uint64(len(data)) >= e.wordSize && uint64(len(list)) < limit; data = data[e.wordSize:] {
		entry := e.word(data)
		if entry&1 == 0 {
			inPlace(entry)
			next = entry + e.wordSize
			continue
		}
		for range 8*e.wordSize - 1 {
			if entry >>= 1; entry&1 != 0 {
				inPlace(next)
			}
			next += e.wordSize
		}
	}
	return list
}
