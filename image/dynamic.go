package image

import "debug/elf"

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

func (e *elfFile) symbolSize() uint64 { return e.byClass(16, 24) }
