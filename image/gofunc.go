package image

import (
	"encoding/binary"
	"sort"

	"github.com/backtrail/backtrail/internal/innards"
)

func (f inner) GoFunc(addr uint64) (innards.GoFunc, bool) {
	if f.elf == nil {
		return innards.GoFunc{}, false
	}
	x, _ := f.goIndex()
	if x == nil {
		return innards.GoFunc{}, false
	}
	return x.at(addr)
}

func (x *goIndex) at(addr uint64) (innards.GoFunc, bool) {
	n := sort.Search(int(x.count), func(i int) bool { return x.text+x.field(2*uint64(i)) > addr })
	if n == 0 {
		return innards.GoFunc{}, false
	}
	const depthsAt, flagsAt, flagMovesSP = 12, 33, 2
	symbol, record, ok := x.function(uint64(n - 1))
	if !ok || addr < symbol.Start || addr >= symbol.End || len(record) < depthsAt+4 {
		return innards.GoFunc{}, false
	}
	fn := innards.GoFunc{Start: symbol.Start, End: symbol.End, Name: symbol.Name, Depths: x.depths(symbol, x.order.Uint32(record[depthsAt:]))}
	at := flagsAt
	if x.magic() == go120Magic {
		at += 4 // the start line
	}
	fn.MovesSP = x.magic() != go12Magic && at < len(record) && record[at]&flagMovesSP != 0
	return fn, true
}

// depths decodes pairs of differences: in the value, zigzag-coded, and in the address.
func (x *goIndex) depths(symbol Symbol, offset uint32) (list []innards.GoDepth) {
	at, quantum := x.values+uint64(offset), uint64(x.data[6])
	if offset == 0 || at >= uint64(len(x.data)) {
		return nil
	}
	last := innards.GoDepth{End: symbol.Start, Bytes: -1}
	for data := x.data[at:]; last.End < symbol.End; {
		change, n := binary.Varint(data)
		if n <= 0 || change == 0 && list != nil {
			break
		}
		length, m := binary.Uvarint(data[n:])
		if m <= 0 || length > (symbol.End-last.End)/quantum {
			break
		}
		last = innards.GoDepth{End: last.End + length*quantum, Bytes: last.Bytes + int32(change)}
		list, data = append(list, last), data[n+m:]
	}
	return list
}
