package source

// A class says what the number of a value is.
type class uint8

const (
	absent class = iota
	constant
	address
	addressIndex
	listIndex
	unitReference
	infoReference
	sharedReference // into the supplementary file
	inlineString    // the number is the position in the data that it was read from
	stringOffset
	lineStringOffset
	sharedStringOffset
	stringIndex
	other
)

// A value is an attribute's value, before any other section is consulted.
type value struct {
	class class
	n     uint64
}

// encoding is what the size of a form depends on.
type encoding struct{ version, addrSize, offsetSize uint64 }

const (
	formImplicitConst = 0x21
	formIndirect      = 0x16
)

// value reads a value of one of the DW_FORM_* forms.
func (c *cursor) value(form uint64, e *encoding) value {
	switch form {
	case 0x01: // addr
		return value{address, c.uint(e.addrSize)}
	case 0x03: // block2
		c.take(c.uint(2))
	case 0x04: // block4
		c.take(c.uint(4))
	case 0x09, 0x18: // block, exprloc
		c.take(c.uleb())
	case 0x0a: // block1
		c.take(c.uint(1))
	case 0x0b, 0x0c: // data1, flag
		return value{constant, uint64(c.byte())}
	case 0x05, 0x06, 0x07: // data2, data4, data8
		return value{constant, c.uint(2 << (form - 0x05))}
	case 0x1e: // data16
		c.take(16)
	case 0x0d: // sdata
		return value{constant, uint64(c.sleb())}
	case 0x0f: // udata
		return value{constant, c.uleb()}
	case 0x17: // sec_offset
		return value{constant, c.uint(e.offsetSize)}
	case 0x19: // flag_present
	case 0x08: // string
		start := c.at
		c.string()
		return value{inlineString, uint64(start)}
	case 0x0e: // strp
		return value{stringOffset, c.uint(e.offsetSize)}
	case 0x1f: // line_strp
		return value{lineStringOffset, c.uint(e.offsetSize)}
	case 0x1d, 0x1f21: // strp_sup, GNU_strp_alt
		return value{sharedStringOffset, c.uint(e.offsetSize)}
	case 0x1a, 0x1f02: // strx, GNU_str_index
		return value{stringIndex, c.uleb()}
	case 0x25, 0x26, 0x27, 0x28: // strx1 to strx4
		return value{stringIndex, c.uint(form - 0x24)}
	case 0x1b, 0x1f01: // addrx, GNU_addr_index
		return value{addressIndex, c.uleb()}
	case 0x29, 0x2a, 0x2b, 0x2c: // addrx1 to addrx4
		return value{addressIndex, c.uint(form - 0x28)}
	case 0x22, 0x23: // loclistx, rnglistx
		return value{listIndex, c.uleb()}
	case 0x11, 0x12, 0x13, 0x14: // ref1 to ref8
		return value{unitReference, c.uint(1 << (form - 0x11))}
	case 0x15: // ref_udata
		return value{unitReference, c.uleb()}
	case 0x10: // ref_addr
		if e.version == 2 {
			return value{infoReference, c.uint(e.addrSize)}
		}
		return value{infoReference, c.uint(e.offsetSize)}
	case 0x1f20: // GNU_ref_alt
		return value{sharedReference, c.uint(e.offsetSize)}
	case 0x1c: // ref_sup4
		return value{sharedReference, c.uint(4)}
	case 0x24: // ref_sup8
		return value{sharedReference, c.uint(8)}
	case 0x20: // ref_sig8
		c.take(8)
	case formIndirect:
		if form = c.uleb(); form != formIndirect {
			return c.value(form, e)
		}
		c.fail()
	default:
		c.fail()
	}
	return value{class: other}
}
