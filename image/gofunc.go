package image

import (
	"encoding/binary"
	"sort"
)

// GoFunc is what a Go program's own table says of a function's frame.
type GoFunc struct {
	Symbol
	// MovesSP marks assembly that changes the stack pointer in ways that Depths
	// doesn't follow, as in switching stacks. Before Go 1.17 it is never set.
	MovesSP bool
	// Depths covers the function from its start. It is empty for C code.
	Depths []GoDepth
}

// GoDepth says by how many bytes the stack has grown since the function was
// entered, for the instructions up to End.
type GoDepth struct {
	End   uint64
	Bytes int32
}

// GoFunc returns the Go function that covers a link address, also in a stripped program.
func (f *File) GoFunc(addr uint64) (GoFunc, bool) {
	if f.elf == nil {
		return GoFunc{}, false
	}
	x, _ := f.goIndex()
	if x == nil {
		return GoFunc{}, false
	}
	return x.at(addr)
}

func (x *goIndex) at(addr uint64) (GoFunc, bool) {
	n := sort.Search(int(x.count), func(i int) bool { return x.text+x.field(2*uint64(i)) > addr })
	if n == 0 {
		return GoFunc{}, false
	}
	const depthsAt, flagsAt, flagMovesSP = 12, 33, 2
	symbol, record, ok := x.function(uint64(n - 1))
	if !ok || addr < symbol.Start || addr >= symbol.End || len(record) < depthsAt+4 {
		return GoFunc{}, false
	}
	fn := GoFunc{Symbol: symbol, Depths: x.depths(symbol, x.order.Uint32(record[depthsAt:]))}
	at := flagsAt
	if x.magic() == go120Magic {
		at += 4 // the start line
	}
	fn.MovesSP = x.magic() != go12Magic && at < len(record) && record[at]&flagMovesSP != 0
	return fn, true
}

// depths decodes pairs of differences: in the value, zigzag-coded, and in the address.
func (x *goIndex) depths(symbol Symbol, offset uint32) (list []GoDepth) {
	at, quantum := x.values+uint64(offset), uint64(x.data[6])
	if offset == 0 || at >= uint64(len(x.data)) {
		return nil
	}
	last := GoDepth{symbol.Start, -1}
	for data := x.data[at:]; last.End < symbol.End; {
		change, n := binary.Varint(data)
		if n <= 0 || change == 0 && list != nil {
			break
		}
		length, m := binary.Uvarint(data[n:])
		if m <= 0 || length > (symbol.End-last.End)/quantum {
			break
		}
		last = GoDepth{last.End + length*quantum, last.Bytes + int32(change)}
		list, data = append(list, last), data[n+m:]
	}
	return list
}
