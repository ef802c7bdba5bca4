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

// Decode decodes the instruction at the start of code into inst. It does not
// allocate. After an error, inst is zero. An unknown mode gives [ErrInvalid].
func Decode(code []byte, mode Mode, inst *Inst) error {
	// This is the fast path, for the common instructions, which have no
	// prefix but REX and are valid on sight. Which fields an instruction has
	// can't be predicted, so it doesn't branch on them: it copies a stencil.
	if len(code) < len(window{}) || mode != Mode64 && mode != Mode32 {
		return inst.decodeAny(code, mode)
	}
	w := (*window)(code)
	head := binary.LittleEndian.Uint64(w[:])
	long := uint(mode) >> 6 & 1
	lead := &leads[long][byte(head)]
	head >>= lead.skip & 63
	stencil, index := uint(lead.stencil), uint(lead.opcodeMap)<<8|uint(byte(head))
	if index == 0x0f { // after REX
		head >>= 8
		stencil, index = stencil+escapedStencils, 256|uint(byte(head))
	}
	modrm := byte(head >> 8)
	if plainForms[long][index&511]&formBits[modrm] == 0 {
		return inst.decodeAny(code, mode)
	}
	form, address := legacyLayouts[index&511], addressings[modrm]
	if form&irregular != 0 || head&0x07c700 == 0x050400 || uint16(head) == 0xf8c7 {
		return inst.decodeAny(code, mode) // also for a SIB byte with no base, and xbegin
	}
	address &= addressing(int8(form<<2) >> 7) // noModRM, unless form has withModRM
	s := &stencils[(stencil+uint(form)+uint(address))%uint(len(stencils))]

	*inst = *s
	inst.Ext, inst.Opcode, inst.ModRM, inst.SIB = lead.ext, byte(head), modrm&s.ModRM, byte(head>>16)&s.SIB
	inst.Disp, inst.Imm = w.signed(uint(s.DispOffset), s.Disp), w.signed(uint(s.ImmOffset), s.Imm)
	inst.Rel = int32(inst.Imm) & s.Rel
	inst.setBytes(w, uint(s.Len))
	return nil
}

// bit compiles to a flag-setting instruction, not a branch.
func bit(condition bool) uint {
	if condition {
		return 1
	}
	return 0
}
