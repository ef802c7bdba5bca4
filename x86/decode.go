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

// signed returns the little-endian integer of 0 to 8 bytes at offset.
func (w *window) signed(offset uint, size uint8) int64 {
	unused := 64 - 8*uint(size)
	return int64(binary.LittleEndian.Uint64(w[offset&windowMask:])<<unused) >> (unused & 63)
}

// Decode decodes the instruction at the start of code into inst. It does not
// allocate. After an error, inst is zero. An unknown mode gives [ErrInvalid].
func Decode(code []byte, mode Mode, inst *Inst) error {
	var w *window
	if len(code) >= len(w) {
		w = (*window)(code)
	} else {
		w = new(window)
		copy(w[:], code)
	}
	*inst = Inst{Mode: mode}
	n, ok := inst.decode(w)
	if !ok || n > MaxLen || n > uint(len(code)) {
		*inst = Inst{}
		if n > uint(len(code)) && len(code) < MaxLen {
			return ErrTruncated
		}
		return ErrInvalid
	}
	inst.Len = uint8(n)
	// The bytes past the end are cleared, so that equal instructions compare equal.
	le, keep := binary.LittleEndian, byteMasks[16-n:]
	le.PutUint64(inst.raw[:], le.Uint64(w[:])&le.Uint64(keep))
	le.PutUint64(inst.raw[8:], le.Uint64(w[8:])&le.Uint64(keep[8:]))
	return nil
}

var byteMasks = [32]byte{255, 255, 255, 255, 255, 255, 255, 255, 255, 255, 255, 255, 255, 255, 255, 255}

// decode returns the instruction's length or, if it is invalid, how many bytes
// it took to know that.
func (i *Inst) decode(w *window) (n uint, ok bool) {
	if i.Mode == Mode64 {
		i.OpSize, i.AddrSize = 4, 8
		// A lone REX prefix is too common to predict, so it is taken without a branch.
		var rex uint8
		if w[0]&0xf0 == 0x40 {
			rex = 1
		}
		n = uint(rex)
		i.Prefixes = Prefixes(-rex) & PrefixREX
		i.Ext = Ext(w[0] & 15 & -rex)
		i.OpSize += uint8(i.Ext&ExtW) >> 1
	} else {
		if i.Mode != Mode32 && i.Mode != Mode16 {
			return 0, false
		}
		i.OpSize, i.AddrSize = uint8(i.Mode/8), uint8(i.Mode/8)
	}
	opcode := w.at(n)
	if legacyPrefixes[opcode] != 0 || i.Mode == Mode64 && opcode&0xf0 == 0x40 {
		n = i.readPrefixes(w)
		opcode = w.at(n)
	}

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

	known := n
	if form&withModRM != 0 {
		known++
		n = i.readModRM(w, n)
	}
	size := immSizes[form&immMask][i.OpSize>>2&3]
	if form&irregular != 0 {
		n = i.finishIrregular(w, n, size)
		if i.HasModRM {
			known = uint(i.OpcodeOffset) + 2
		}
	} else {
		n = i.readImm(w, n, size)
	}
	if !i.plainlyValid() && !i.valid() {
		if i.is(1, 0x0f) { // 3DNow! keeps its opcode last
			return n, false
		}
		return known, false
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
		} else if i.Mode == Mode64 && b&0xf0 == 0x40 {
			rex = b
		} else {
			break
		}
	}
	i.PrefixLen = uint8(n)
	if rex != 0 {
		set |= PrefixREX
		i.PrefixLen--
	}
	i.Prefixes, i.Ext = set, Ext(rex&15)
	i.setOpSize(set&PrefixOpSize != 0)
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
	mod, base := modrm>>6, modrm&7
	size := mod * mod // 0, 1 or 4 bytes
	if i.AddrSize == 2 {
		size = mod
		if modrm&0xc7 == 6 {
			size = 2
		}
	} else {
		if base == 4 {
			i.HasSIB, i.SIB = true, w.at(n)
			base = i.SIB & 7
			n++
		}
		if mod<<3|base == 5 {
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
