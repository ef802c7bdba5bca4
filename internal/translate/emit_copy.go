package translate

import (
	"encoding/binary"

	"github.com/backtrail/backtrail/x86"
)

// copy emits an instruction that is no branch, as if it stood at addr. next is
// the program's address once it has run. own says that it is the program's own
// instruction, so that neighbours can share a point.
func (e *emitter) copy(i *x86.Inst, addr, next uint64, own bool) {
	if mayUse(i, r11) {
		e.useProgramR11()
	}
	target, relative := i.RIPTarget(addr)
	end := e.here() + uint64(i.Len)
	switch {
	case !relative, i.AddrSize == 8 && reaches(end, target):
		if linear := e.state; own {
			linear.source = pcLinear
			e.mark(linear)
		}
		e.emit(i.Bytes()...)
		if relative {
			binary.LittleEndian.PutUint32(e.bytes[len(e.bytes)-int(i.Len-i.DispOffset):], uint32(target-end))
		}
	case isLegacy(i, opLea) && i.OpSize == 8 && i.Reg() < 16:
		e.loadConstant(register(i.Reg()), target)
	case target < 1<<31 && i.Len < x86.MaxLen && i.Ext&(x86.ExtX|x86.ExtX4) == 0:
		e.withAddress(i, i.ModRM&0x38|4, 0x25, byte(target), byte(target>>8), byte(target>>16), byte(target>>24))
	default:
		scratch := scratchFor(i)
		e.spill(scratch)
		e.loadConstant(scratch, target)
		e.withAddress(i, 0x80|i.ModRM&0x38|byte(scratch&7), 0, 0, 0, 0)
		e.state.pc = next
		e.state.flags |= e.owed
		e.sync()
		e.unspill(scratch)
	}
}

// withAddress emits an instruction with other bytes for its ModRM and displacement.
func (e *emitter) withAddress(i *x86.Inst, address ...byte) {
	code := i.Bytes()
	e.emit(code[:i.OpcodeOffset+1]...)
	e.emit(address...)
	e.emit(code[i.DispOffset+i.DispSize:]...)
}

// scratchFor returns a register that can be the base of a RIP-relative operand
// with no change to the instruction's prefixes. None of the candidates is an
// implied operand of any instruction with a ModRM byte, and at most two are named.
func scratchFor(i *x86.Inst) register {
	var high register
	if i.Ext&x86.ExtB != 0 {
		high = 8
	}
	for _, r := range [...]register{rsi | high, rdi | high} {
		if !mayUse(i, r) {
			return r
		}
	}
	return rbp | high
}
