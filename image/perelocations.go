package image

import (
	"cmp"
	"debug/pe"
	"encoding/binary"
	"errors"
	"slices"
	"sort"

	"github.com/backtrail/backtrail/internal/innards"
)

// relocation is a word of a PE file to which the loader adds how far it moved the image.
type relocation struct{ rva, size uint32 }

// readRelocations returns the base relocations, sorted. x86 code has only two kinds.
func (p *peFile) readRelocations() (list []relocation) {
	const blockHeaderSize, highLow, dir64 = 8, 3, 10
	le := binary.LittleEndian
	for data := p.table(pe.IMAGE_DIRECTORY_ENTRY_BASERELOC, "relocations"); len(data) >= blockHeaderSize; {
		page, size := le.Uint32(data), uint64(le.Uint32(data[4:]))
		if size < blockHeaderSize || size > uint64(len(data)) {
			if size != 0 {
				p.warnOf("relocations", errors.New("a block is damaged"))
			}
			break
		}
		for entries := data[blockHeaderSize:size]; len(entries) >= 2; entries = entries[2:] {
			switch entry := uint32(le.Uint16(entries)); entry >> 12 {
			case highLow:
				list = append(list, relocation{page + entry%pageSize, 4})
			case dir64:
				list = append(list, relocation{page + entry%pageSize, 8})
			}
		}
		data = data[size:]
	}
	slices.SortFunc(list, func(a, b relocation) int { return cmp.Compare(a.rva, b.rva) })
	return list
}

func (f inner) MovedBytes(offset, size, bias uint64) ([]byte, error) {
	data, err := f.Bytes(offset, size)
	if err != nil || f.pe == nil || f.pe.loaded || bias == 0 {
		return data, err
	}
	addr, ok := f.AddrOf(offset)
	if !ok {
		return data, nil
	}
	list, first := f.pe.relocations(), addr-f.base
	list = list[sort.Search(len(list), func(i int) bool { return uint64(list[i].rva)+8 > first }):]
	shared := true
	for _, r := range list {
		at := int64(r.rva) - int64(first) // a word may straddle either end
		if at >= int64(len(data)) {
			break
		}
		if shared {
			data, shared = slices.Clone(data), false
		}
		value := f.pe.wordAt(r.rva, uint64(r.size)) + bias
		for i := max(at, 0); i < min(at+int64(r.size), int64(len(data))); i++ {
			data[i] = byte(value >> (8 * (i - at)))
		}
	}
	return data, nil
}

// wordAt reads up to eight bytes. Those that the file lacks are zeros.
func (p *peFile) wordAt(rva uint32, size uint64) uint64 {
	var word [8]byte
	copy(word[:], p.at(rva, size))
	return binary.LittleEndian.Uint64(word[:])
}

// links counts i386 code as fixed, since it holds its link addresses whether or
// not it can be moved.
func (p *peFile) links() innards.Links {
	links := innards.Links{Fixed: p.wordSize == 4, Init: p.Entry, Imports: p.imports()}
	if links.Fixed {
		return links
	}
	for _, r := range p.relocations() {
		links.Pointers = append(links.Pointers, innards.Pointer{Addr: p.base + uint64(r.rva), Target: p.wordAt(r.rva, uint64(r.size))})
	}
	return links
}
