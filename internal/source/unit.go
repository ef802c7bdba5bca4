package source

import (
	"cmp"
	"slices"
)

const (
	tagCompileUnit  = 0x11
	tagSkeletonUnit = 0x4a
	tagInlined      = 0x1d
	tagSubprogram   = 0x2e
)

// The attributes that we read, as indexes of entry.values.
const (
	attrIgnored = iota
	attrName
	attrLinkageName
	attrOrigin // abstract_origin or specification
	attrLowPC
	attrHighPC
	attrRanges
	attrCallFile
	attrCallLine
	attrDeclLine
	attrLines
	attrDirectory
	attrStringsBase
	attrAddressBase
	attrRangesBase
	attrCount
)

func attrIndex(attribute uint64) uint8 {
	switch attribute {
	case 0x03:
		return attrName
	case 0x6e, 0x2007:
		return attrLinkageName
	case 0x31, 0x47:
		return attrOrigin
	case 0x11:
		return attrLowPC
	case 0x12:
		return attrHighPC
	case 0x55:
		return attrRanges
	case 0x58:
		return attrCallFile
	case 0x59:
		return attrCallLine
	case 0x3b:
		return attrDeclLine
	case 0x10:
		return attrLines
	case 0x1b:
		return attrDirectory
	case 0x72:
		return attrStringsBase
	case 0x73, 0x2133:
		return attrAddressBase
	case 0x74:
		return attrRangesBase
	}
	return attrIgnored
}

// An abbreviation gives the shape of entries.
type abbreviation struct {
	code, tag uint64
	children  bool
	fields    []field
}

type field struct {
	index    uint8
	form     uint16
	constant int64
}

// An entry is a debugging information entry. Its shape is nil at the end of a list of children.
type entry struct {
	shape  *abbreviation
	values [attrCount]value
}

// A unit is a compilation unit, or as much of its start as has been asked for.
type unit struct {
	*reader
	encoding
	offset, end uint64
	data        []byte
	first       int // the position of the root entry

	shapes   []*abbreviation
	shapesAt uint64 // where the next one is
	root     entry

	functions []function
	scanned   int // the position up to which functions are known
	lines     *lineTable
}

// A function is a range of code, and the position of its entry.
type function struct {
	span
	at int
}

// rootSize is nearly always enough for a unit's header and root entry.
const rootSize = 512

// readUnit reads up to size bytes of the unit at offset. It returns nil if that fails.
func (r *reader) readUnit(offset, size uint64) *unit {
	c := r.cursor(r.info, offset, 12)
	length, offsetSize := c.length()
	if c.failed || length > r.info.Size()-offset {
		r.damaged(".debug_info")
		return nil
	}
	u := &unit{reader: r, offset: offset, end: offset + uint64(c.at) + length}
	c = r.cursor(r.info, offset, min(size, u.end-offset))
	c.length()
	u.offsetSize, u.version = offsetSize, c.uint(2)
	if u.version < 5 {
		u.shapesAt, u.addrSize = c.uint(offsetSize), c.uint(1)
	} else {
		kind := c.byte()
		u.addrSize, u.shapesAt = c.uint(1), c.uint(offsetSize)
		switch kind {
		case 2, 6: // of a type: its signature and place
			c.take(8 + offsetSize)
		case 4, 5: // split: its ID
			c.take(8)
		}
	}
	u.data, u.first, u.scanned = c.data, c.at, c.at
	if u.version >= 2 && u.version <= 5 && (u.addrSize == 4 || u.addrSize == 8) && u.read(&c, &u.root) {
		return u
	} else if size < u.end-offset {
		return r.readUnit(offset, u.end-offset)
	}
	r.damaged(".debug_info")
	return nil
}

// shape returns an abbreviation, reading the table only as far as that.
func (u *unit) shape(code uint64) *abbreviation {
	if code-1 < uint64(len(u.shapes)) && u.shapes[code-1].code == code {
		return u.shapes[code-1]
	}
	byCode := func(a *abbreviation, code uint64) int { return cmp.Compare(a.code, code) }
	if i, ok := slices.BinarySearchFunc(u.shapes, code, byCode); ok {
		return u.shapes[i]
	}
	const maxSize = 4 << 10
	for {
		c := u.cursor(u.abbrev, u.shapesAt, maxSize)
		a := &abbreviation{code: c.uleb(), tag: c.uleb(), children: c.byte() != 0, fields: make([]field, 0, 8)}
		for a.code != 0 {
			attribute, form := c.uleb(), c.uleb()
			if attribute == 0 && form == 0 {
				break
			}
			f := field{index: attrIndex(attribute), form: uint16(min(form, 0xffff))}
			if form == formImplicitConst {
				f.constant = c.sleb()
			}
			a.fields = append(a.fields, f)
		}
		if a.code == 0 || c.failed {
			return nil
		}
		i, _ := slices.BinarySearchFunc(u.shapes, a.code, byCode)
		u.shapes, u.shapesAt = slices.Insert(u.shapes, i, a), u.shapesAt+uint64(c.at)
		if a.code == code {
			return a
		}
	}
}

func (u *unit) from(at int) cursor { return cursor{data: u.data, at: at, big: u.big} }

// read reads the entry at the cursor.
func (u *unit) read(c *cursor, e *entry) bool {
	*e = entry{}
	if code := c.uleb(); code != 0 {
		if e.shape = u.shape(code); e.shape == nil {
			c.fail()
			return false
		}
		for _, f := range e.shape.fields {
			if f.form == formImplicitConst {
				e.values[f.index] = value{constant, uint64(f.constant)}
			} else {
				e.values[f.index] = c.value(uint64(f.form), &u.encoding)
			}
		}
	}
	return !c.failed
}

// functionAt returns the position of the entry of the function around addr, or 0.
func (u *unit) functionAt(addr uint64) int {
	for _, f := range u.functions {
		if f.holds(addr) {
			return f.at
		}
	}
	var e entry
	found := 0
	for c := u.from(u.scanned); found == 0 && c.more(); u.scanned = c.at {
		if !u.read(&c, &e) {
			u.damaged(".debug_info")
		} else if e.shape != nil && e.shape.tag == tagSubprogram {
			for _, s := range u.spans(&e) {
				if u.functions = append(u.functions, function{s, u.scanned}); s.holds(addr) {
					found = u.scanned
				}
			}
		}
	}
	return found
}

// scopesAt returns the function around addr, and then the calls inlined in it down to addr.
func (u *unit) scopesAt(addr uint64) (scopes []entry) {
	at := u.functionAt(addr)
	if at == 0 {
		return nil
	}
	var e entry
	// No entry after the children of the innermost scope so far can be inside it.
	for c, depth, innermost := u.from(at), 0, 0; u.read(&c, &e); {
		if e.shape == nil {
			depth--
		} else if len(scopes) == 0 || e.shape.tag == tagInlined && slices.ContainsFunc(u.spans(&e), func(s span) bool { return s.holds(addr) }) {
			scopes, innermost = append(scopes, e), depth
		}
		if e.shape != nil && e.shape.children {
			depth++
		}
		if depth <= innermost {
			break
		}
	}
	return scopes
}

// name returns a function's name, mangled if it has such a one.
func (u *unit) name(e entry) (name string) {
	const maxLinks = 8
	for range maxLinks {
		if linkage := u.string(e.values[attrLinkageName], u.data); linkage != "" {
			return linkage
		}
		name = cmp.Or(name, u.string(e.values[attrName], u.data))
		origin := e.values[attrOrigin]
		switch origin.class {
		case unitReference:
			origin.n += u.offset
		case infoReference:
			u = u.unitAround(origin.n)
		case sharedReference:
			u = u.shared().unitAround(origin.n)
		default:
			return name
		}
		if u == nil || origin.n-u.offset >= uint64(len(u.data)) {
			break
		}
		if c := u.from(int(origin.n - u.offset)); !u.read(&c, &e) {
			break
		}
	}
	return name
}

// string returns a value as a string. data is what the value was read from.
func (u *unit) string(v value, data []byte) string {
	switch v.class {
	case inlineString:
		return string((&cursor{data: data, at: int(v.n)}).string())
	case stringOffset:
		return u.stringAt(u.strings, v.n)
	case lineStringOffset:
		return u.stringAt(u.lineStrings, v.n)
	case sharedStringOffset:
		return u.stringAt(u.shared().strings, v.n)
	case stringIndex:
		return u.stringAt(u.strings, u.element(u.stringOffsets, attrStringsBase, v.n, u.offsetSize))
	}
	return ""
}
