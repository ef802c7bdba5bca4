// Package stackop says what an x86 instruction does to the stack pointer, so
// that a decoder can follow it through a trace, and a recorder knows when to log it.
package stackop

import "github.com/backtrail/backtrail/x86"

// Kind is a way of changing the stack pointer.
type Kind uint8

// The kinds. From Adjust on, the code does not tell the new value.
const (
	Add       Kind = iota // adds the delta, which may be 0
	FromFrame             // sets it to the frame pointer plus the delta
	Adjust                // computes it from its old value, as alloca and alignment do
	Copy                  // sets it from another register or a constant
	Load                  // sets it from memory
)

// NeedsLog reports whether only a running program knows the new value.
func (k Kind) NeedsLog() bool { return k >= Adjust }

// MaySwitch reports whether the new value may lie in another stack.
func (k Kind) MaySwitch() bool { return k >= Copy }

const sp, bp = 4, 5

// Of returns an instruction's effect. Far transfers count as having none.
func Of(i *x86.Inst) (kind Kind, delta int64) {
	if i.Encoding != x86.Legacy || i.Far {
		return Add, 0
	}
	slot := int64(i.OpSize)
	if i.Mode == x86.Mode64 && slot == 4 {
		slot = 8
	}
	op, extension := i.Opcode, i.ModRM>>3&7
	if i.Map != 0 {
		switch {
		case i.Map != 1:
		case op&0xf0 == 0x40 && i.Reg() == sp: // cmov
			return Copy, 0
		case op == 0xa0, op == 0xa8:
			return Add, -slot
		case op == 0xa1, op == 0xa9:
			return Add, slot
		}
		return Add, 0
	}
	switch {
	case i.Op == x86.OpCall, op&0xf8 == 0x50, op == 0x68, op == 0x6a, op == 0x9c, op == 0xff && extension == 6, op < 0x20 && op&7 == 6:
		return Add, -slot
	case i.Op == x86.OpRet:
		return Add, slot + int64(uint16(i.Imm))
	case op&0xf8 == 0x58 && i.RM() == sp:
		return Load, 0
	case op&0xf8 == 0x58, op == 0x8f, op == 0x9d, op < 0x20 && op&7 == 7:
		return Add, slot
	case op == 0x60:
		return Add, -8 * slot
	case op == 0x61:
		return Add, 8 * slot
	case op == 0xc8: // enter
		return Adjust, 0
	case op == 0xc9: // leave
		return FromFrame, slot
	case op&0xf8 == 0x90 && i.RM() == sp, op&0xf8 == 0xb8 && i.RM() == sp:
		return Copy, 0
	case !i.HasModRM:
		return Add, 0
	case i.ModRM >= 0xc0 && i.RM() == sp:
		if kind, delta, ok := intoRM(i); ok {
			return kind, delta
		}
	}
	if i.Reg() == sp {
		return intoReg(i)
	}
	return Add, 0
}

const opAdd, opSub, opCmp = 0, 5, 7

// intoRM serves an instruction whose r/m field names the stack pointer.
func intoRM(i *x86.Inst) (kind Kind, delta int64, writes bool) {
	op, extension := i.Opcode, i.ModRM>>3&7
	immediate := op == 0x81 || op == 0x83
	switch {
	case immediate && extension == opAdd:
		return Add, i.Imm, true
	case immediate && extension == opSub:
		return Add, -i.Imm, true
	case immediate && extension != opCmp, op < 0x38 && op&7 == 1:
		return Adjust, 0, true
	case op == 0x89 && i.Reg() == bp:
		return FromFrame, 0, true
	}
	return Copy, 0, op == 0x89 || op == 0x87 || op == 0xc7
}

// intoReg serves an instruction whose reg field may name the stack pointer.
func intoReg(i *x86.Inst) (Kind, int64) {
	m, inMemory := i.Memory()
	plain := m.Index == x86.NoRegister
	switch op := i.Opcode; {
	case op < 0x38 && op&7 == 3:
		return Adjust, 0
	case op == 0x8d && m.Base == sp && plain:
		return Add, m.Disp
	case op == 0x8d && m.Base == sp:
		return Adjust, 0
	case op == 0x8d && m.Base == bp && plain, op == 0x8b && !inMemory && i.RM() == bp:
		return FromFrame, m.Disp
	case (op == 0x8b || op == 0x87) && inMemory:
		return Load, 0
	case op == 0x8b, op == 0x87, op == 0x8d:
		return Copy, 0
	}
	return Add, 0
}
