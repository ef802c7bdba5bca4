package cfi

import "sort"

// index is an .eh_frame_hdr: the linker's sorted list of entries.
type index struct {
	format
	addr  uint64
	pairs []byte // a function's start and its entry's address, both relative to addr
}

const pairSize = 8

// parseIndex returns the address of the .eh_frame that data describes, or 0,
// and its index, or nil.
func parseIndex(f format, data []byte, addr uint64) (frames uint64, x *index) {
	c := f.cursor(data, addr)
	version, framesEncoding, countEncoding, pairEncoding := c.byte(), c.byte(), c.byte(), c.byte()
	if framesEncoding&peBase == peDataRel {
		frames = f.wrap(addr + c.number(framesEncoding))
	} else {
		frames = c.pointer(framesEncoding)
	}
	if version != 1 || c.err != nil {
		return 0, nil
	}
	count := c.number(countEncoding)
	if c.err != nil || pairEncoding != peDataRel|peSdata4 || count == 0 || count > uint64(len(c.rest)/pairSize) {
		return frames, nil
	}
	return frames, &index{f, addr, c.rest[:count*pairSize]}
}

func (x *index) count() int { return len(x.pairs) / pairSize }

func (x *index) field(offset int) uint64 {
	return x.wrap(x.addr + uint64(int32(x.order.Uint32(x.pairs[offset:]))))
}

func (x *index) at(i int) (start, entry uint64) {
	return x.field(i * pairSize), x.field(i*pairSize + 4)
}

// find returns the last pair that starts at or before addr.
func (x *index) find(addr uint64) (start, entry uint64, ok bool) {
	n := sort.Search(x.count(), func(i int) bool { return x.field(i*pairSize) > addr })
	if n == 0 {
		return 0, 0, false
	}
	start, entry = x.at(n - 1)
	return start, entry, true
}
