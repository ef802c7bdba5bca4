package translate

import "github.com/backtrail/backtrail/internal/remark"

// stackSize is that of a remark that gives the stack pointer.
const stackSize = byte(2 * remark.PacketSize)

// setStack emits an instruction that leaves the stack pointer where no decoder
// can foresee, and logs the new value. It ends the block.
func (e *emitter) setStack(s *step) {
	e.settle()
	e.owed = owesStack
	e.copy(&s.Inst, s.addr, s.next, true)
	e.state.pc = s.next
	e.state.flags |= owesStack
	e.sync()
	e.useCursor()
	if e.bare {
		e.link(s.next, checkedEntry, opJmp)
		return
	}
	e.spill(rax)
	kind, offset := remark.Stack, byte(0)
	if s.stack.MaySwitch() {
		kind, offset = remark.Move, tscSize
		e.spill(rdx)
		logTime(e.area, 0)
		e.unspill(rdx)
	}
	logStack(e.area, offset, kind, s.next)
	e.advance(offset + stackSize)
	e.state.flags &^= owesStack
	e.sync()
	if kind == remark.Move {
		// A live decoder must see this before another thread takes the stack that was left.
		e.store(slotPublished, r11)
	}
	e.unspill(rax)
	e.link(s.next, checkedEntry, opJmp)
}

// logStack writes a remark with the stack pointer beyond the cursor. It overwrites rax.
func logStack(a *area, offset byte, kind remark.Kind, pc uint64) {
	a.loadConstant(rax, uint64(remark.NewHeader(kind, 1, pc)))
	logWord(a, offset, rax)
	logWord(a, offset+byte(remark.PacketSize), rsp)
}

// logWord writes one of a remark's packets beyond the cursor.
func logWord(a *area, offset byte, r register) {
	a.emit(0x41, 0xc7, 0x43, offset) // mov dword [r11+offset], …
	a.emit([]byte(remark.Prefix + "\x00")...)
	a.logRegister(offset+byte(len(remark.Prefix)), r)
}
