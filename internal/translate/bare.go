package translate

import (
	"errors"

	"github.com/backtrail/backtrail/internal/remark"
	"github.com/backtrail/backtrail/pt/packet"
)

// A bare block is one instruction, and then a stop for the recorder, which logs all but
// the outcome of a conditional branch. It serves where the code that we add to other
// blocks would fault: that writes the log at any alignment, and may read the program's code.

// AlignmentCheck is the flag that makes a misaligned access fault. Programs set
// it for a moment to tell a 386 from later processors.
const AlignmentCheck = 1 << 18

var errBareHook = errors.New("it reached a probe or trigger with alignment checks turned on")

// guardPopf emits a stop before a popf that would turn alignment checks on. It
// overwrites only flags that the popf sets.
func (e *emitter) guardPopf() {
	e.useCursor()
	e.emit(rexW, 0xf7, 0x04, 0x24) // test qword [rsp], …
	e.emit32(AlignmentCheck)
	e.emit(0x0f, 0x80|ifNotEqual)
	e.stop(e.state, exit{pc: e.state.pc, outcomes: e.state.outcomes, kind: bareEntry})
}

// stop ends a branch, which leads to a stop for the recorder. p holds on the way.
func (e *emitter) stop(p point, why exit) {
	cold := &e.segment.cold
	e.emitRelative(cold.here())
	cold.mark(p)
	e.cache.emitExit(cold, why)
}

// ComparedCode reports whether the thread was last stopped while it compared the
// program's code with its translation.
func (t *Thread) ComparedCode() bool { return t.stoppedAt&comparing != 0 }

// RunBare makes the thread run its next instruction, at pc, with nothing added.
func (t *Thread) RunBare(pc uint64) { t.wish = exit{pc: pc, kind: bareEntry} }

// catchUp logs what the start of any other block would: the branch to it, and a PSB if one is due.
func (l *Log) catchUp(pc, sp uint64, tsc func() uint64) {
	l.commit(l.filled())
	if l.address() <= l.slot(slotLimit).Load() {
		return
	}
	l.slot(slotLimit).Store(l.address() + syncPeriod)
	l.beginSync(tsc())
	l.addIP(packet.FUP, pc)
	l.add(packet.Packet{Kind: packet.PSBEnd})
	l.Remark(remark.Stack, 0, sp)
}
