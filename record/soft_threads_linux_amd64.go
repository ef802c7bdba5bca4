package record

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/internal/linux/ptrace"
	"github.com/backtrail/backtrail/internal/linux/tracee"
	"github.com/backtrail/backtrail/internal/translate"
	"github.com/backtrail/backtrail/x86"
)

type softThread struct {
	recorded

	// These are nil in a new thread, and after exec, until it is equipped.
	memory *softMemory
	log    *translate.Thread
	state  sharedMemory

	attached     bool   // it was running before, and has yet to be equipped
	knownSP      uint64 // if it starts with this stack pointer, its stack has frames already
	owesSnapshot bool

	errand errand
	regs   ptrace.Regs
	killed bool // while stopped, so regs tell more than its real registers

	lone     x86.Inst // the last instruction that could not be translated
	loneAddr uint64
	loneSP   uint64
	call     call

	pace pace
}

// onBirth starts recording a new thread, which stands in the program's own code.
func (s *translator) onBirth(thread *tracee.Thread, parent *softThread) {
	t := &softThread{}
	switch s.threads[thread] = t; {
	case parent == nil && thread.Attached, parent != nil && parent.attached:
		// A process that was being made as we attached is let go, like those made just before.
		t.recorded, t.attached = s.announceThread(thread, nil), true
		thread.Process.Leaving = thread.Process.Leaving || thread.Process != s.tree.Root
		thread.Recall()
	case parent == nil:
		// Nothing tells whose memory an orphan has.
		thread.Process.Leaving = thread.Process.Leaving || s.begun
		t.recorded = s.announceThread(thread, nil)
	default:
		t.recorded, t.knownSP = s.announceThread(thread, &parent.recorded), parent.regs.Rsp
		if parent.memory != nil && parent.sharesMemory() {
			t.join(parent.memory)
		}
	}
}

// refuse32Bit ends a first program that has not begun: running it unrecorded would help nobody.
func (s *translator) refuse32Bit(t *softThread) bool {
	first := !s.started && !t.attached
	if s.started = true; !first || t.regs.CodeBits() == 64 {
		return false
	}
	s.failure = fmt.Errorf("%s is a 32-bit program, which the soft engine can't translate; use --engine step", s.options.Command[0])
	_ = unix.Kill(int(t.id), unix.SIGKILL)
	return true
}

func (s *translator) onExec(t *softThread) error {
	s.unequip(t)
	s.announceProgram(&t.recorded)
	t.errand, t.attached = inOwnCall, false
	return s.continueSyscall(t)
}

func (s *translator) onExiting(t *softThread) error {
	if t.memory != nil {
		s.noteExit(t.memory.space, t.stream, &t.regs)
	}
	s.endThread(t)
	// A leader that stayed traced would report nothing more until all of its
	// threads had ended, and could not be let go.
	return t.traced.Release(0)
}

// endThread also serves a thread whose last stop was missed, because it was
// killed just as it was resumed. Then regs still say where it is.
func (s *translator) endThread(t *softThread) {
	// Being killed can take the place of the stop that its errand would have led to.
	switch {
	case t.log == nil:
	case t.errand == toSyscall && t.regs.Orig_rax != noSyscall && t.log.On():
		t.log.Disable(s.out.ticks())
	case t.errand == alone:
		s.settleAlone(t)
	}
	if _, err := s.leave(t); err == nil {
		s.finishLog(t)
	}
	s.forget(t)
	s.announceExit(&t.recorded)
}

func (s *translator) forget(t *softThread) {
	s.excuseSnapshot(t)
	s.unequip(t)
	s.out.closeStream(t.stream)
	delete(s.threads, t.traced)
	if s.crashing[t.traced.Process] == t {
		delete(s.crashing, t.traced.Process)
	}
}

func (t *softThread) releasing() bool { return t.traced.Process.Leaving }

// recalled reports whether a thread must leave translated code at its next stop.
func (s *translator) recalled(t *softThread) bool {
	return t.releasing() || t.owesSnapshot || s.crashing[t.traced.Process] != nil
}

// release lets a thread that has left translated code, and is not inside a system
// call, run on natively. The last to leave an address space leaves nothing of ours in it.
func (s *translator) release(t *softThread) error {
	err := errors.Join(t.unmute(), t.id.WriteRegs(&t.regs))
	if err == nil && t.leavesMemory() {
		err = t.memory.takeBack(t.traced)
	}
	return errors.Join(err, s.detach(t))
}

func (s *translator) detach(t *softThread) error {
	s.finishLog(t)
	err := t.traced.Release(0)
	if !ptrace.IsGone(err) {
		s.forget(t)
	}
	return err
}

// abandon lets go of a stopped thread's process. The thread goes last, since what it
// does next may not suit translated code.
func (s *translator) abandon(t *softThread) {
	t.traced.Process.Dismiss(t.traced)
	t.park(t.traced.Process.AllParked, func() error {
		_ = s.release(t) // nothing more can be done for it
		return nil
	})
}
