package image

import (
	"cmp"
	"debug/elf"
	"errors"
	"fmt"
)

const maxDynamicBytes = 64 << 10

// dynamicTable holds the entries of PT_DYNAMIC.
type dynamicTable map[elf.DynTag]uint64

// dynamicAt returns the dynamic table at a file offset, or nil if the bytes
// there are not one.
func (e *elfFile) dynamicAt(offset, size uint64) dynamicTable {
	data, _ := e.src.read(offset, min(size, maxDynamicBytes, e.src.size-min(offset, e.src.size)))
	table := dynamicTable{}
	for r := (fields{e, data}); uint64(len(r.rest)) >= 2*e.wordSize; {
		tag, value := r.next(), r.next()
		if tag > uint64(elf.DT_HIPROC) {
			return nil
		}
		if elf.DynTag(tag) == elf.DT_NULL {
			break
		}
		table[elf.DynTag(tag)] = value
	}
	if table[elf.DT_SYMENT] != e.symbolSize() || table[elf.DT_SYMTAB] == 0 || table[elf.DT_STRTAB] == 0 {
		return nil
	}
	return table
}

// dynamic returns the file's dynamic table, or nil.
func (e *elfFile) dynamic(dump bool) dynamicTable {
	p := e.prog(elf.PT_DYNAMIC)
	if p == nil {
		return nil
	}
	offset, size := e.locate(p.Vaddr)
	table := e.dynamicAt(offset, min(size, p.Filesz))
	switch {
	case table != nil && dump:
		e.unrelocate(table)
	case dump:
		table = e.dynamicAt(p.Off, p.Filesz) // the code's last page may show it
	}
	if table == nil && e.sections == nil {
		return e.inferDynamic()
	}
	return table
}

// linkage is what the dynamic linker reads.
type linkage struct {
	symbols *symbolTable    // nil in a static program
	slots   map[uint64]slot // by address
	got     uint64          // what an i386 stub's ebx points to
}

// linkage reads the sections, or failing that the dynamic table.
func (f *File) linkage() linkage { return f.readLinkage(f.warn) }

func (f *File) readLinkage(warn func(part string, err error)) linkage {
	e := f.elf
	link := linkage{slots: map[uint64]slot{}}
	var err error
	table := e.dynamic(f.Dump)
	link.got = table[elf.DT_PLTGOT]

	if e.sections != nil {
		link.symbols, err = e.symbolSection(elf.SHT_DYNSYM)
		warn("dynamic symbols", err)
		warn("relocations", e.sectionSlots(link.slots))
		if got := cmp.Or(e.section(".got.plt"), e.section(".got")); link.got == 0 && got != nil {
			link.got = got.Addr
		}
	}
	if link.symbols == nil && table != nil {
		quiet := f.Dump || err != nil // a dump need not be whole
		slotsErr := e.dynamicSlots(table, link.slots)
		link.symbols, err = e.dynamicSymbols(table, link.slots)
		if !quiet {
			warn("dynamic symbols", err)
			warn("relocations", slotsErr)
		}
	}
	return link
}

// dynamicSymbols reads the symbol table that the dynamic table points to.
func (e *elfFile) dynamicSymbols(table dynamicTable, slots map[uint64]slot) (*symbolTable, error) {
	count, err := e.dynamicSymbolCount(table)
	if err != nil {
		return nil, fmt.Errorf("hash table: %w", err)
	}
	for _, s := range slots {
		count = max(count, s.symbol+1) // a GNU hash table can leave imports out
	}
	entries, err := e.readAddr(table[elf.DT_SYMTAB], count*e.symbolSize())
	if err != nil {
		return nil, err
	}
	names, err := e.readAddr(table[elf.DT_STRTAB], table[elf.DT_STRSZ])
	if err != nil {
		return nil, err
	}
	t := &symbolTable{elfFile: e, entries: entries, names: stringTable(names)}
	if addr := table[elf.DT_VERSYM]; addr != 0 {
		t.versions, _ = e.readAddr(addr, 2*count)
	}
	return t, nil
}

// dynamicSymbolCount asks a hash table, since nothing else records the count.
func (e *elfFile) dynamicSymbolCount(table dynamicTable) (uint64, error) {
	if addr := table[elf.DT_GNU_HASH]; addr != 0 {
		hash, err := e.gnuHashAt(addr)
		return hash.count(), err
	}
	addr := table[elf.DT_HASH]
	if addr == 0 {
		return 0, errors.New("there is none")
	}
	header, err := e.readAddr(addr, 16)
	if err != nil {
		return 0, err
	}
	if e.knownMachine() == MachineS390X { // its entries have 64 bits
		return uint64(e.order.Uint32(header[12:])), nil
	}
	return uint64(e.order.Uint32(header[4:])), nil
}

// gnuHash is the part of a GNU hash table that lists each symbol's hash.
type gnuHash struct {
	first  uint64 // index of the first symbol listed
	hashes []byte // 32 bits each; bit 0 ends a chain
	end    uint64 // address after the table
}

func (h gnuHash) count() uint64 { return h.first + uint64(len(h.hashes)/4) }

func (e *elfFile) gnuHashAt(addr uint64) (gnuHash, error) {
	const headerSize, maxChainBytes = 16, 64 << 10
	header, err := e.readAddr(addr, headerSize)
	if err != nil {
		return gnuHash{}, err
	}
	r := fields{e, header}
	bucketCount, first, filterWords := uint64(r.u32()), uint64(r.u32()), uint64(r.u32())
	addr += headerSize + filterWords*e.wordSize
	buckets, err := e.readAddr(addr, 4*bucketCount)
	if err != nil {
		return gnuHash{}, err
	}
	addr += 4 * bucketCount
	lastChain := uint64(0)
	for r.rest = buckets; len(r.rest) > 0; {
		lastChain = max(lastChain, uint64(r.u32()))
	}
	if lastChain == 0 || lastChain < first {
		return gnuHash{first: first, end: addr}, nil
	}
	size := 4 * (lastChain - first)
	_, available := e.locate(addr)
	hashes, err := e.readAddr(addr, min(size+maxChainBytes, available))
	if err != nil {
		return gnuHash{}, err
	}
	for ; size+4 <= uint64(len(hashes)); size += 4 {
		if e.order.Uint32(hashes[size:])&1 != 0 {
			return gnuHash{first, hashes[:size+4], addr + size + 4}, nil
		}
	}
	return gnuHash{}, errors.New("the last chain has no end")
}
