package x86

import (
	"encoding/binary"
	"errors"
)

// The errors of [Decode], which returns them unwrapped.
var (
	// ErrInvalid means that no instruction starts with these bytes.
	ErrInvalid = errors.New("invalid instruction")
	// ErrTruncated means that the code ends inside the instruction.
	ErrTruncated = errors.New("truncated instruction")
)

// A window holds more bytes than any instruction can claim, so that decoding
// checks the input's length only once, at the end.
type window [windowMask + 1 + 8]byte

const windowMask = 31

func (w *window) at(offset uint) byte { return w[offset&windowMask] }

// signed returns the little-endian integer of 0, 1, 2, 4 or 8 bytes at offset.
func (w *window) signed(offset uint, size uint8) int64 {
	offset &= windowMask
	// Multiplying moves the field to the top, or clears it if its size is 0.
	return int64(binary.LittleEndian.Uint64(w[offset:offset+8])*toTop[size&15]) >> (-8 * int(size) & 63)
}

var toTop = [16]uint64{1: 1 << 56, 2: 1 << 48, 4: 1 << 32, 8: 1}

// Decode decodes the instruction at the start of code into inst. It does not
// allocate. After an error, inst is zero. An unknown mode gives [ErrInvalid].
func Decode(code []byte, mode Mode, inst *Inst) error {
	if len(code) >= len(window{}) && (mode == Mode64 || mode == Mode32) && inst.decodePlain((*window)(code), mode) {
		return nil
	}
	return inst.decodeAny(code, mode)
}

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
	size := immSizes[form&immMask][i.OpSize>>2&3]
	if form&irregular != 0 {
		n = i.finishIrregular(w, n, size)
	} else {
		n = i.readImm(w, n, size)
	}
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
	size := addressings[modrm] >> 1
	if i.AddrSize == 2 {
		size = modrm >> 6
		if modrm&0xc7 == 6 {
			size = 2
		}
	} else if addressings[modrm]&1 != 0 {
		i.HasSIB, i.SIB = true, w.at(n)
		n++
		if modrm < 0x40 && i.SIB&7 == 5 {
			size = 4
		}
	}
	return i.readDisp(w, n, size)
}

func (i *Inst) readDisp(w *window, n uint, size uint8) uint {
	i.Disp, i.DispSize, i.DispOffset = w.signed(n, size), size, offsetIf(n, size)
	return n + uint(size)
}

func (i *Inst) readImm(w *window, n uint, size uint8) uint {
	i.Imm, i.ImmSize, i.ImmOffset = w.signed(n, size), size, offsetIf(n, size)
	return n + uint(size)
}

// offsetIf returns offset, or 0 for a field of size 0, without a branch.
func offsetIf(offset uint, size uint8) uint8 { return uint8(offset) & uint8(-int8(size)>>7) }
