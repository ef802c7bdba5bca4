package x86

import "encoding/binary"

// A window holds more bytes than any instruction can claim, so that decoding
// checks the input's length only once, at the end.
type window [windowMask + 1 + 8]byte

const windowMask = 31

func (w *window) at(offset uint) byte { return w[offset&windowMask] }

// signed returns the little-endian integer at offset, sign-extended from mask's width.
func (w *window) signed(offset uint, mask int64) int64 {
	offset &= windowMask
	sign := int64(uint64(mask)>>1 + 1)
	return (int64(binary.LittleEndian.Uint64(w[offset:offset+8]))&mask ^ sign) - sign
}

// fieldMask returns the mask for a field of 0 to 8 bytes.
func fieldMask(size uint8) int64 { return int64(byteMasks[size&15][0]) }

// decodeAny is the general form of Decode.
func (i *Inst) decodeAny(code []byte, mode Mode) error {
	var w *window
	if len(code) >= len(w) {
		w = (*window)(code)
	} else {
		w = new(window)
		copy(w[:], code)
	}
	*i = Inst{Mode: mode}
	n, ok := i.readFields(w)
	if !ok || n > MaxLen || n > uint(len(code)) {
		*i = Inst{}
		if n > uint(len(code)) && len(code) < MaxLen {
			return ErrTruncated
		}
		return ErrInvalid
	}
	i.setBytes(w, n)
	return nil
}

// setBytes keeps n bytes and clears the rest, so that equal instructions compare equal.
func (i *Inst) setBytes(w *window, n uint) {
	i.Len = uint8(n)
	keep := &byteMasks[n&15]
	binary.LittleEndian.PutUint64(i.raw[:], binary.LittleEndian.Uint64(w[:])&keep[0])
	binary.LittleEndian.PutUint64(i.raw[8:], binary.LittleEndian.Uint64(w[8:])&keep[1])
}

var byteMasks = [16][2]uint64{
	{0}, {1<<8 - 1}, {1<<16 - 1}, {1<<24 - 1}, {1<<32 - 1}, {1<<40 - 1}, {1<<48 - 1}, {1<<56 - 1},
	{ones}, {ones, 1<<8 - 1}, {ones, 1<<16 - 1}, {ones, 1<<24 - 1},
	{ones, 1<<32 - 1}, {ones, 1<<40 - 1}, {ones, 1<<48 - 1}, {ones, 1<<56 - 1},
}

const ones = 1<<64 - 1

// readFields returns the instruction's length or, if it is invalid, how many
// bytes it took to know that.
func (i *Inst) readFields(w *window) (n uint, ok bool) {
	if i.Mode != Mode64 && i.Mode != Mode32 && i.Mode != Mode16 {
		return 0, false
	}
	n = i.readPrefixes(w)
	opcode := w.at(n)
	form := legacyLayouts[opcode]
	switch {
	case opcode == 0x0f:
		n++
		i.Map, form = 1, legacyLayouts[256+uint(w.at(n))]
		switch w.at(n) {
		case 0x38:
			i.Map, form, n = 2, mr, n+1
		case 0x3a:
			i.Map, form, n = 3, mb, n+1
		}
	case escapes[opcode]:
		if n, form, ok = i.readEscape(w, n); !ok {
			return n, false
		}
	}
	i.Opcode, i.OpcodeOffset = w.at(n), uint8(n)
	n++

	if form&withModRM != 0 {
		n = i.readModRM(w, n)
	}
	n = i.readTail(w, n, form)
	if !i.plainlyValid() && !i.someRowAllows(i.traits()) {
		return i.invalidAfter(n), false
	}
	return n, true
}

// readPrefixes reads any run of legacy and REX prefixes and returns its length.
func (i *Inst) readPrefixes(w *window) (n uint) {
	var set Prefixes
	var rex byte
	for ; n < MaxLen; n++ {
		b := w[n]
		prefix := legacyPrefixes[b]
		switch prefix {
		case PrefixRep, PrefixRepNE:
			set &^= PrefixRep | PrefixRepNE
		case PrefixSegment:
			// 64-bit mode ignores ES, CS, SS and DS, so they don't displace FS or GS.
			if i.Mode != Mode64 || b >= 0x64 || i.Segment < 0x64 {
				i.Segment = b
			}
		}
		if prefix != 0 {
			set, rex = set|prefix, 0
			continue
		}
		if i.Mode != Mode64 || b&0xf0 != 0x40 {
			break
		}
		rex = b
	}
	i.PrefixLen = uint8(n)
	if rex != 0 {
		set |= PrefixREX
		i.PrefixLen--
	}
	i.Prefixes, i.Ext = set, Ext(rex&15)
	i.setOpSize(set&PrefixOpSize != 0)
	i.AddrSize = uint8(i.Mode / 8)
	if set&PrefixAddrSize != 0 {
		i.AddrSize = 4
		if i.Mode == Mode32 {
			i.AddrSize = 2
		}
	}
	return n
}

func (i *Inst) setOpSize(override bool) {
	switch {
	case i.Ext&ExtW != 0 && i.Mode == Mode64:
		i.OpSize = 8
	case override == (i.Mode == Mode16):
		i.OpSize = 4
	default:
		i.OpSize = 2
	}
}

// readModRM reads the ModRM byte at n, with its SIB byte and displacement.
func (i *Inst) readModRM(w *window, n uint) uint {
	modrm := w.at(n)
	i.HasModRM, i.ModRM = true, modrm
	n++
	if modrm >= 0xc0 {
		return n
	}
	if i.AddrSize == 2 {
		if modrm&0xc7 == 6 {
			return i.readDisp(w, n, 2)
		}
		return i.readDisp(w, n, modrm>>6)
	}
	address := addressings[modrm]
	if address.hasSIB() {
		i.HasSIB, i.SIB = true, w.at(n)
		n++
		if address == sibOnly && i.SIB&7 == 5 { // no base
			address = sibDisp32
		}
	}
	return i.readDisp(w, n, address.dispSize())
}

// readTail reads what follows the opcode or the addressing, and classifies the instruction.
func (i *Inst) readTail(w *window, n uint, form layout) uint {
	tail := &tails[form%irregular]
	size := tail.immSizes[i.OpSize>>2&3]
	if form&irregular != 0 {
		return i.finishIrregular(w, n, size)
	}
	i.Op, i.Branch = tail.op, tail.branch
	if size == 2 && i.Mode == Mode64 && i.Branch.isRelative() {
		size = 4
	}
	n = i.readImm(w, n, size)
	if i.Branch.isRelative() || i.isXBegin() {
		i.Rel = int32(i.Imm)
	}
	return n
}

func (i *Inst) readDisp(w *window, n uint, size uint8) uint {
	i.Disp, i.DispSize, i.DispOffset = w.signed(n, fieldMask(size)), size, offsetIf(n, size)
	return n + uint(size)
}

func (i *Inst) readImm(w *window, n uint, size uint8) uint {
	i.Imm, i.ImmSize, i.ImmOffset = w.signed(n, fieldMask(size)), size, offsetIf(n, size)
	return n + uint(size)
}

// offsetIf returns offset, or 0 for a field of size 0, without a branch.
func offsetIf(offset uint, size uint8) uint8 { return uint8(offset) & uint8(-int8(size)>>7) }
