package source

import "github.com/backtrail/backtrail/internal/innards"

// A span is a range of link addresses.
type span struct{ start, end uint64 }

func (s span) holds(addr uint64) bool { return s.start <= addr && addr < s.end }

// add leaves out code that the linker has dropped, which it gives the address 0 or 1.
func add(spans []span, start, end uint64) []span {
	if start <= 1 || end <= start {
		return spans
	}
	return append(spans, span{start, end})
}

// element reads from the unit's table in a section.
func (u *unit) element(section innards.DebugSection, base int, index, size uint64) uint64 {
	c := u.cursor(section, u.root.values[base].n+index*size, size)
	return c.uint(size)
}

func (u *unit) address(v value) uint64 {
	if v.class == addressIndex {
		return u.element(u.addresses, attrAddressBase, v.n, u.addrSize)
	}
	return v.n
}

// spans returns the code that an entry covers.
func (u *unit) spans(e *entry) (spans []span) {
	list, high := e.values[attrRanges], e.values[attrHighPC]
	switch {
	case list.class == listIndex:
		list.n = u.root.values[attrRangesBase].n + u.element(u.rangeLists, attrRangesBase, list.n, u.offsetSize)
	case list.class == absent && high.class == constant:
		low := u.address(e.values[attrLowPC])
		return add(nil, low, low+high.n)
	case list.class == absent:
		return add(nil, u.address(e.values[attrLowPC]), u.address(high))
	}
	section, read := u.rangeLists, u.readRangeList
	if u.version < 5 {
		section, read = u.ranges, u.readRanges
	}
	if !u.readGrowing(section, list.n, func(c *cursor) { spans = read(c, u.address(u.root.values[attrLowPC])) }) {
		u.damaged("a list of ranges")
	}
	return spans
}

func (u *unit) readRanges(c *cursor, base uint64) (spans []span) {
	for {
		switch start, end := c.uint(u.addrSize), c.uint(u.addrSize); {
		case start == 0 && end == 0:
			return spans
		case start == 1<<(8*u.addrSize)-1:
			base = end
		default:
			spans = add(spans, base+start, base+end)
		}
	}
}

func (u *unit) readRangeList(c *cursor, base uint64) (spans []span) {
	indexed := func() uint64 { return u.address(value{addressIndex, c.uleb()}) }
	for dropped := false; ; {
		var start, end uint64
		switch c.byte() { // DW_RLE_*
		case 0: // end_of_list
			return spans
		case 1: // base_addressx
			base = indexed()
			dropped = base == 0
		case 2: // startx_endx
			start, end = indexed(), indexed()
		case 3: // startx_length
			start = indexed()
			end = start + c.uleb()
		case 4: // offset_pair
			if start, end = base+c.uleb(), base+c.uleb(); dropped {
				continue
			}
		case 5: // base_address
			base = c.uint(u.addrSize)
			dropped = base == 0
		case 6: // start_end
			start, end = c.uint(u.addrSize), c.uint(u.addrSize)
		case 7: // start_length
			start = c.uint(u.addrSize)
			end = start + c.uleb()
		default:
			c.fail()
		}
		spans = add(spans, start, end)
	}
}
