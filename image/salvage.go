package image

import "debug/elf"

// This file recovers the dynamic table of a dump or of a cut file.

// unrelocate undoes what glibc does to a dynamic table in memory: it adds the
// load bias to some addresses. The bias is a whole number of pages, and the
// right one makes the symbol and string tables begin and end as they must.
func (e *elfFile) unrelocate(table dynamicTable) {
	const maxPages = 4096
	symbols, names, base := table[elf.DT_SYMTAB], table[elf.DT_STRTAB], e.base()
	if symbols-base < e.src.size {
		return
	}
	for page := range min(e.src.size/pageSize+1, maxPages) {
		bias := symbols&^(pageSize-1) - base - page*pageSize
		null, err := e.readAddr(symbols-bias, 2*e.symbolSize())
		if err != nil || !allZero(null[:e.symbolSize()]) || allZero(null) {
			continue
		}
		first, _ := e.readAddr(names-bias, 2)
		last, _ := e.readAddr(names-bias+table[elf.DT_STRSZ]-1, 1)
		if first == nil || last == nil || first[0] != 0 || first[1] == 0 || last[0] != 0 {
			continue
		}
		for _, tag := range []elf.DynTag{
			elf.DT_HASH, elf.DT_GNU_HASH, elf.DT_SYMTAB, elf.DT_STRTAB, elf.DT_VERSYM,
			elf.DT_PLTGOT, elf.DT_JMPREL, elf.DT_REL, elf.DT_RELA,
		} {
			if table[tag] != 0 {
				table[tag] -= bias
			}
		}
		return
	}
}

// inferDynamic rebuilds a lost dynamic table from the order in which GNU ld
// places things: the notes, hash tables, symbols, names, versions, relocations.
// It returns nil unless every exported name has the hash that the file records.
func (e *elfFile) inferDynamic() dynamicTable {
	addr := e.base()
	for _, p := range e.progs {
		if (p.Type == elf.PT_NOTE || p.Type == elf.PT_INTERP) && p.Off < pageSize {
			addr = max(addr, alignUp(p.Vaddr+p.Filesz, e.wordSize))
		}
	}
	if table := e.tablesAfterHash(addr); table != nil {
		return table
	}
	oldHash, err := e.readAddr(addr, 8)
	if err != nil {
		return nil
	}
	words := 2 + uint64(e.order.Uint32(oldHash)) + uint64(e.order.Uint32(oldHash[4:]))
	return e.tablesAfterHash(alignUp(addr+4*words, e.wordSize))
}

func (e *elfFile) tablesAfterHash(hashAddr uint64) dynamicTable {
	const maxTableBytes = 32 << 20
	hash, err := e.gnuHashAt(hashAddr)
	if err != nil || len(hash.hashes) == 0 {
		return nil
	}
	addr, size := alignUp(hash.end, e.wordSize), hash.count()*e.symbolSize()
	_, available := e.locate(addr)
	data, _ := e.readAddr(addr, min(available, maxTableBytes))
	if size >= uint64(len(data)) {
		return nil
	}
	t := symbolTable{elfFile: e, entries: data[:size], names: stringTable(data[size:])}
	for i := hash.first; i < hash.count(); i++ {
		name := t.names.at(t.entry(i).name)
		if name == "" || hashName(name)|1 != e.order.Uint32(hash.hashes[4*(i-hash.first):])|1 {
			return nil
		}
	}
	table := dynamicTable{
		elf.DT_GNU_HASH: hashAddr, elf.DT_SYMTAB: addr,
		elf.DT_STRTAB: addr + size, elf.DT_STRSZ: uint64(len(t.names)),
	}
	if start, end := e.findRelocations(data[size:], hash.count()); end > start {
		table[elf.DT_JMPREL], table[elf.DT_PLTRELSZ] = addr+size+start, end-start
	}
	return table
}

func hashName(name string) uint32 {
	hash := uint32(5381)
	for i := range len(name) {
		hash = hash*33 + uint32(name[i])
	}
	return hash
}

// findRelocations returns the x86 relocations in data, from the first pair that
// fill slots. A false one would do no harm: it names a stub only if that stub
// jumps through its slot.
func (e *elfFile) findRelocations(data []byte, symbolCount uint64) (start, end uint64) {
	const lastKind = 63
	size := e.byClass(2, 3) * e.wordSize
	kindAt := func(at uint64) uint64 {
		if at+size <= uint64(len(data)) {
			if kind, symbol := e.relocationInfo(data[at:]); kind <= lastKind && symbol < symbolCount {
				return kind
			}
		}
		return 0
	}
	fillsSlot := func(at uint64) bool { return kindAt(at) == relocJumpSlot || kindAt(at) == relocGlobalData }
	for ; start < uint64(len(data)); start += e.wordSize {
		if fillsSlot(start) && fillsSlot(start+size) {
			for end = start; kindAt(end) != 0; {
				end += size
			}
			return start, end
		}
	}
	return 0, 0
}
