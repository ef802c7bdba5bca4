package flow

import (
	"bytes"

	"github.com/backtrail/backtrail/x86"
)

// execute runs the machine over a block, but for the effects of its call. It
// shows each instruction to visit, if that is not nil, and leaves the last in inst.
func (g *graph) execute(s *state, b int32, inst *x86.Inst, visit func(addr uint32)) {
	code, size := g.codeOf(b)
	start := g.blocks[b].start
	for at := 0; at < size; at += int(inst.Len) {
		if x86.Decode(code[at:], g.mode, inst) != nil || at+int(inst.Len) > size {
			return
		}
		if visit != nil {
			visit(start + uint32(at))
		}
		if !s.Outermost {
			g.step(s, inst, start+uint32(at)+uint32(inst.Len), code[at+int(inst.Len):])
		}
	}
}

// step executes one instruction, which rest follows at address next.
func (g *graph) step(s *state, inst *x86.Inst, next uint32, rest []byte) {
	whole := int32(inst.OpSize) == s.word // else it can't move a pointer
	onRegs := inst.ModRM >= 0xc0
	switch opcode := opcodeOf(inst); opcode {
	case 0x50, 0x51, 0x52, 0x53, 0x54, 0x55, 0x56, 0x57, 0x68, 0x6a, 0x9c, 0x06, 0x1e, 0x1a0, 0x1a8:
		switch {
		case inst.OpSize == 2:
			s.addSP(-2)
		case opcode&^7 == 0x50:
			s.push(inst.RM())
		default:
			s.push(Nowhere)
		}
		return
	case 0x58, 0x59, 0x5a, 0x5b, 0x5c, 0x5d, 0x5e, 0x5f, 0x8f, 0x9d, 0x07, 0x1f, 0x1a1, 0x1a9:
		switch {
		case inst.OpSize == 2:
			s.clobber(inst.Writes() &^ (1 << sp))
			s.addSP(2)
		case opcode&^7 == 0x58 || onRegs:
			s.pop(inst.RM())
		default:
			s.pop(Nowhere)
		}
		return
	case 0xff:
		switch inst.ModRM >> 3 & 7 {
		case 2, 4:
			return
		case 6:
			if inst.OpSize != 2 {
				s.push(Nowhere)
				return
			}
		}
	case 0xe8:
		if pushesPC(inst, rest) {
			s.push(Nowhere)
		}
		return
	case 0xc2, 0xc3:
		return
	case 0xc8: // enter
		if inst.Imm2 == 0 {
			s.push(fp)
			s.move(fp, sp)
			s.addSP(-int32(uint16(inst.Imm)))
			return
		}
	case 0xc9: // leave
		s.set(sp, s.regs[fp])
		s.pop(fp)
		return
	case 0x89, 0x8b, 0x63:
		if isNop(inst) {
			return
		}
		if inst.OpSize != 2 && (opcode != 0x63 || s.word == 8) {
			g.stepMove(s, inst, next, whole)
			return
		}
	case 0x98: // cdqe keeps an element
		if inst.OpSize == 8 && s.regs[ax].kind == element {
			return
		}
	case 0x8d:
		if isNop(inst) {
			return
		}
		v := g.effective(s, inst, next)
		if !whole && (v.kind == onStack || inst.OpSize == 2) {
			v = value{}
		}
		reg := inst.Reg()
		s.set(reg, v)
		// gcc keeps the CFA in a register while it realigns the stack.
		if v.place() == fromCFA && s.Base == sp && reg < numRegs && changesSP(rest, 0xe4) {
			s.useBase(reg)
		}
		return
	case 0xb8, 0xb9, 0xba, 0xbb, 0xbc, 0xbd, 0xbe, 0xbf, 0xc7:
		if inst.OpSize != 2 && (opcode != 0xc7 || inst.ModRM&0xf8 == 0xc0) {
			s.set(inst.RM(), g.constant(uint32(inst.Imm)))
			return
		}
	case 0xb0: // musl numbers system calls so
		if s.regs[ax] == (value{kind: number}) && inst.RM() == ax {
			s.set(ax, value{n: uint32(uint8(inst.Imm)), kind: number})
			return
		}
	case 0x31, 0x33:
		if onRegs && inst.Reg() == inst.RM() && inst.OpSize != 2 {
			s.set(inst.Reg(), value{kind: number})
			return
		}
	case 0x05, 0x2d:
		if whole && g.stepImmediate(s, ax, inst.Opcode>>3, int32(inst.Imm)) {
			return
		}
	case 0x81, 0x83:
		if onRegs && whole && inst.RM() < numRegs && g.stepImmediate(s, inst.RM(), inst.ModRM>>3&7, int32(inst.Imm)) {
			return
		}
	case 0x01, 0x03, 0x29, 0x2b:
		if whole && g.stepArithmetic(s, inst, next) {
			return
		}
	case 0x105, 0xcd:
		call := s.regs[ax]
		s.cloned = call.kind == number && (call.n == 435 || call.n == 56 && s.word == 8 || call.n == 120 && s.word == 4)
		s.set(ax, value{})
	}
	s.clobber(inst.Writes())
}

// changesSP reports whether code starts with arithmetic on the stack pointer and
// a constant: add for modrm C4, and for E4.
func changesSP(code []byte, modrm byte) bool {
	code = bytes.TrimPrefix(code, []byte{0x48})
	return len(code) > 1 && code[0]&^2 == 0x81 && code[1] == modrm
}

// constant tells an address from a number by where it points.
func (g *graph) constant(n uint32) value {
	if n >= g.lowest && g.lowest != 0 && int32(n) > 0 {
		return value{n: n, kind: address}
	}
	return value{n: n, kind: number}
}

func (s *state) get(reg uint8) value {
	if reg >= numRegs {
		return value{}
	}
	s.odd = s.odd || s.Intact&(1<<reg) != 0
	return s.regs[reg]
}

func (s *state) move(to, from uint8) {
	s.set(to, s.get(from))
	if to == fp && from == sp && s.SP != 0 && s.Saves[fp] == s.SP && s.SP == fromCFA.plus(-2*s.word) {
		s.framed = s.useBase(fp)
	}
}

func (g *graph) stepMove(s *state, inst *x86.Inst, next uint32, whole bool) {
	reg, stores := inst.Reg(), inst.Opcode == 0x89
	if inst.ModRM >= 0xc0 {
		to, from := reg, inst.RM()
		if stores {
			to, from = from, to
		}
		if whole && inst.Opcode != 0x63 {
			s.move(to, from)
		} else if v := s.get(from); v.kind != onStack {
			s.set(to, v)
		} else {
			s.set(to, value{})
		}
		return
	}
	switch where := g.effective(s, inst, next); {
	case stores && whole:
		s.odd = s.odd || reg == ax && s.Intact&(1<<ax) != 0
		s.store(where.place(), reg)
	case stores:
	case where.kind == onStack && whole && inst.Opcode != 0x63:
		s.load(reg, where.place())
	default:
		s.set(reg, elementAt(where, inst))
	}
}

func (g *graph) stepImmediate(s *state, reg, form uint8, n int32) (done bool) {
	const add, and, sub = 0, 4, 5
	v := s.regs[reg]
	switch {
	case form == and && reg == sp && n < 0:
		// Places from an earlier alignment would be mistaken for these.
		if s.Home != 0 || s.FP&origin == fromAligned || s.SP&origin == fromAligned && !s.framed {
			return false
		}
		s.set(sp, at(fromAligned))
	case form != add && form != sub:
		return false
	case form == sub:
		n = -n
		fallthrough
	default:
		switch v.kind {
		case onStack:
			s.set(reg, at(v.place().plus(n)))
		case address:
			s.set(reg, value{n: v.n + uint32(n), kind: address})
		default:
			s.set(reg, g.add(v, g.constant(uint32(n))))
		}
	}
	return true
}

func (g *graph) stepArithmetic(s *state, inst *x86.Inst, next uint32) (done bool) {
	to, operand := inst.Reg(), value{}
	switch toRM := inst.Opcode&2 == 0; {
	case inst.ModRM < 0xc0 && toRM:
		return true
	case inst.ModRM < 0xc0:
		operand = elementAt(g.effective(s, inst, next), inst)
	case toRM:
		to, operand = inst.RM(), s.get(to)
	default:
		operand = s.get(inst.RM())
	}
	switch adds := inst.Opcode < 0x29; {
	case to == sp && s.Base == sp && operand.kind == number && !adds: // after a call that probes the stack
		s.addSP(-int32(operand.n))
	case adds && to < numRegs:
		s.set(to, g.add(s.regs[to], operand))
	default:
		return false
	}
	return true
}

// finishCall applies the effects of the call, inst, that ends a block. Constants
// stay: gcc knows which registers a callee leaves alone, and uses no others.
func (g *graph) finishCall(s *state, b int32, inst *x86.Inst) {
	if s.Outermost {
		return
	}
	next := g.blocks[b+1].start
	if s.word == 4 && inst.Opcode == 0xe8 {
		if reg, ok := g.thunkAt(next + uint32(inst.Rel)); ok {
			s.set(reg, value{n: next, kind: address})
			return
		}
	}
	for reg := range uint8(numRegs) {
		if s.saved&(1<<reg) == 0 && reg != sp && (s.regs[reg].kind > address || reg == s.Return) {
			s.set(reg, value{})
		}
	}
	s.Intact &= s.saved
	if pops := g.blocks[b].pops; pops != 0 {
		s.addSP(int32(pops))
	}
}

// enterLoop prepares the machine for a block that probes the stack, and returns
// where the loop leaves the stack pointer.
func (g *graph) enterLoop(s *state, b int32) (end value) {
	code, size := g.codeOf(b)
	reg, ok := probeLimit(code[:size], g.mode)
	if !ok || s.Outermost {
		return value{}
	}
	if s.Base == sp {
		s.useBase(reg)
	}
	s.set(sp, value{})
	return s.regs[reg]
}
