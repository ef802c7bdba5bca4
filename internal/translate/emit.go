package translate

import (
	"slices"

	"github.com/backtrail/backtrail/x86"
)

// emitter writes one block.
type emitter struct {
	*area // the segment's hot code

	cache   *Cache
	segment *segment
	block   *block
	start   uint64
	from    uint64     // the address of the instruction being written
	state   point      // holds before the next instruction
	chance  float32    // that the next instruction will run
	owed    pointFlags // hold once the instruction being copied has run
	bare    bool
}

// sync makes the emitter's state hold for what is emitted next.
func (e *emitter) sync() { e.mark(e.state) }

func (e *emitter) write(p *plan) {
	verified, logged := 0, false
	for i := range p.steps {
		s := &p.steps[i]
		e.from = s.addr
		if p.volatile && !e.bare && i == verified {
			verified += e.verify(p.steps[i:])
		}
		switch {
		case s.stack.NeedsLog():
			e.setStack(s)
			return
		case s.inLoop:
			e.loopBranch(s, p.isIdle())
			return
		case s.IsRepString():
			e.rep(s)
		case s.Branch == x86.BranchNone:
			if isLegacy(&s.Inst, opPopf) && s.OpSize != 2 && !e.bare {
				e.guardPopf()
			}
			// Logging before the comparison lets the processor fuse that with its branch.
			if i+1 < len(p.steps) && p.steps[i+1].Branch == x86.BranchConditional && !p.volatile && !mayUse(&s.Inst, r11) {
				e.logExit(&p.steps[i+1])
				logged = true
			}
			e.copy(&s.Inst, s.addr, s.next, true)
		case s.Branch == x86.BranchConditional:
			if !logged {
				e.logExit(s)
			}
			e.conditional(s)
			logged = false
		case s.Branch == x86.BranchIndirect:
			e.indirect(s)
			return
		case s.Op == x86.OpCall:
			e.pushReturn(s)
		}
		e.state.pc = s.next
		e.sync()
	}
	e.settle()
	e.branch(e.state.pc, opJmp)
}

// useCursor gives r11 to the log.
func (e *emitter) useCursor() {
	if e.state.flags&cursorSaved != 0 {
		e.spill(r11)
		e.load(r11, slotCursor)
		e.state.flags &^= cursorSaved
		e.sync()
	}
}

// useProgramR11 gives r11 to the program.
func (e *emitter) useProgramR11() {
	if e.state.flags&cursorSaved == 0 {
		e.store(slotCursor, r11)
		e.state.flags |= cursorSaved
		e.sync()
		e.unspill(r11)
	}
}

func (e *emitter) spill(r register) {
	e.save(r)
	e.state.saved |= setOf(r)
	e.sync()
}

func (e *emitter) unspill(r register) {
	e.restore(r)
	e.state.saved &^= setOf(r)
	e.sync()
}

// leavesIfTaken reports which way of a conditional branch leaves the block.
func (s *step) leavesIfTaken() bool { return s.next == s.after() }

// logExit writes the TNT byte that is right if the block is left at a branch.
func (e *emitter) logExit(s *step) {
	e.useCursor()
	tnt := e.state.outcomes.then(s.leavesIfTaken()).packet()
	if e.state.outcomes != 0 {
		e.logByte(-1, tnt)
		return
	}
	e.logByte(0, tnt)
	e.advance(1)
	e.state.outcomes = noOutcomes
	e.sync()
}

func (e *emitter) conditional(s *step) {
	target, _ := s.Target(s.addr)
	before := e.chance
	e.chance *= takenShare
	defer func() { e.chance = before - e.chance }()
	e.state.outcomes, e.state.pc = e.state.outcomes.then(!s.leavesIfTaken()), s.next
	switch condition := s.Opcode & 15; {
	case isCountedBranch(&s.Inst):
		if s.AddrSize == 4 {
			e.emit(prefixAddr)
		}
		e.emit(s.Opcode, 2)
		e.sync()
		e.emit(0xeb, 0)
		over := label(len(e.bytes))
		e.mark(clean(target))
		e.branch(target, opJmp)
		e.land(over)
	case s.leavesIfTaken():
		e.branch(target, 0x0f, 0x80|condition)
	default:
		e.branch(s.after(), 0x0f, 0x80|condition^1)
	}
}

// settle makes the log right, and r11 the cursor, as leaving a block requires.
func (e *emitter) settle() {
	e.useCursor()
	if e.state.outcomes != 0 {
		e.logByte(-1, e.state.outcomes.packet())
		e.state.outcomes = 0
		e.sync()
	}
}

// branch emits a branch to the block for pc, whether or not that exists yet.
func (e *emitter) branch(pc uint64, opcode ...byte) {
	// Between checks, control only moves forward within one window, which bounds
	// what can be logged.
	kind := checkedEntry
	if e.passes(pc) {
		kind = passEntry
	} else if pc > e.start && pc/checkWindow == e.start/checkWindow {
		kind = plainEntry
	}
	e.link(pc, kind, opcode...)
}

// passes reports whether the branch being written must skip a hook at its target.
func (e *emitter) passes(pc uint64) bool {
	h := e.cache.hooks[pc]
	return h != nil && slices.Contains(h.Passes, e.from)
}

func (e *emitter) link(pc uint64, kind entryKind, opcode ...byte) {
	if e.bare {
		e.emit(opcode...)
		p := clean(pc)
		p.flags = e.state.flags & (owesStack | owesRounds | countsInECX)
		e.stop(p, exit{pc: pc, kind: checkedEntry, flags: p.flags})
		return
	}
	// Other threads may be running this when it is patched, so the distance must
	// be written in one piece.
	for (e.here()+uint64(len(opcode)))%16 > 12 {
		e.emit(prefixCS)
	}
	e.emit(opcode...)
	e.emit32(0)
	t := e.cache.target(pc, kind)
	e.cache.addLink(e.block, e.segment, len(e.bytes)-4, t)
	e.cache.expect(t, e.chance)
}

// pushReturn pushes a call's own return address, in one instruction.
func (e *emitter) pushReturn(s *step) {
	if after := s.after(); after < 1<<31 {
		e.emit(0x68)
		e.emit32(uint32(after))
	} else {
		e.emit(0xff, 0x35)
		e.emitRelative(e.segment.constants.here())
		e.segment.constants.emit64(after)
	}
	if target, direct := s.Target(s.addr); !direct || target != s.after() {
		e.cache.expect(e.cache.target(s.after(), indirectEntry), e.chance)
	}
}

// indirect emits a branch whose target is known only at run time. Whatever can
// fault comes before the point at which the branch counts as taken.
func (e *emitter) indirect(s *step) {
	if isSyscall(&s.Inst) {
		e.syscall(s)
		return
	}
	e.spill(rax)
	if target, direct := s.Target(s.addr); direct {
		e.loadConstant(rax, target)
	} else if s.HasModRM {
		e.loadTarget(s)
	}
	e.settle()
	e.spill(rcx)
	switch {
	case s.Op == x86.OpCall:
		e.pushReturn(s)
	case s.Op == x86.OpRet && s.ImmSize == 0:
		e.emit(0x58) // pop rax
	case s.Op == x86.OpRet:
		e.emit(rexW, opLoad, 0x04, 0x24) // mov rax, [rsp]
		e.emit(rexW, opLea, 0xa4, 0x24)  // lea rsp, [rsp+…]
		e.emit32(8 + uint32(uint16(s.Imm)))
	}
	e.mark(lookingUp)
	if e.bare {
		e.loadConstant(rcx, e.cache.routines.lookupMiss)
		e.emit(0xff, 0xe1) // jmp rcx
		return
	}
	e.loadConstant(rcx, e.cache.table.base/8)
	e.emit(0x66, opStore, 0xc1)          // mov cx, ax
	e.emit(0xff, 0x24, 0xcd, 0, 0, 0, 0) // jmp [rcx*8]
}

var lookingUp = point{source: pcInRAX, flags: jumped}.with(rax, rcx, r11)

// loadTarget turns "call or jmp OPERAND" into "mov rax, OPERAND".
func (e *emitter) loadTarget(s *step) {
	code := make([]byte, 0, 2*x86.MaxLen)
	if s.Segment == prefixFS {
		code = append(code, prefixFS)
	}
	if s.AddrSize == 4 {
		code = append(code, prefixAddr)
	}
	code = append(code, rexW|byte(s.Ext&(x86.ExtX|x86.ExtB)), opLoad, s.ModRM&^0x38)
	code = append(code, s.Bytes()[s.OpcodeOffset+2:]...)
	var load x86.Inst
	_ = x86.Decode(code, x86.Mode64, &load) // it has the operand of a valid instruction
	// It must end where the branch did, in case the operand is relative to that.
	e.copy(&load, s.after()-uint64(load.Len), s.addr, false)
}

func (e *emitter) syscall(s *step) {
	e.settle()
	e.spill(rcx)
	e.loadConstant(rcx, s.addr)
	e.store(slotPC, rcx)
	e.loadAddress(0)
	resume := farLabel(len(e.bytes))
	if e.bare {
		e.store(slotResume, rcx)
		e.unspill(rcx)
		e.store32(slotExit, exitSyscall)
		e.jumpVia(slotTrap)
	} else {
		e.jumpVia(slotSyscall)
	}
	e.landFar(resume)
	e.mark(clean(s.after()))
	e.link(s.after(), checkedEntry, opJmp)
}
