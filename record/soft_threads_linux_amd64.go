package record

import (
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/internal/ptrace"
	"github.com/backtrail/backtrail/internal/translate"
	"github.com/backtrail/backtrail/perfdata"
	"github.com/backtrail/backtrail/x86"
)

type softProcess struct {
	pid, parentPID int
	threads        int
}

type softThread struct {
	id      ptrace.Thread
	process *softProcess
	name    string
	stream  *stream

	// These are nil in a new thread, and after exec, until it is equipped.
	memory *softMemory
	log    *translate.Thread
	state  sharedMemory

	attached     bool   // it was running before, and has yet to be equipped
	knownSP      uint64 // if it starts with this stack pointer, its stack has frames already
	owesSnapshot bool

	errand   errand
	regs     ptrace.Regs
	owesStop bool // a SIGSTOP that it sent itself for the recorder is still pending
	killed   bool // while stopped, so regs tell more than its real registers

	lone     x86.Inst // the last instruction that could not be translated
	loneAddr uint64
	loneSP   uint64
	call     call
	callRegs ptrace.Regs
	cloning  bool // it may be about to report a new thread

	waited time.Duration // in a system call that is being restarted
	pace   pace
}

func (s *translator) startFirstThread() {
	id := ptrace.Thread(s.tracer.PID())
	t := s.addThread(id, int(id), os.Getpid())
	s.announceProgram(t)
	err := id.ReadRegs(&t.regs)
	if err == nil && t.regs.CodeBits() != 64 {
		// It has not begun, so running it unrecorded would help nobody.
		s.failure = fmt.Errorf("%s is a 32-bit program, which the soft engine can't translate; use --engine step", s.options.Command[0])
		_ = unix.Kill(int(id), unix.SIGKILL)
		return
	}
	if err == nil {
		err = s.goOn(t)
	}
	s.check(t, err)
}

func (s *translator) addThread(id ptrace.Thread, pid, parentPID int) *softThread {
	p := s.processes[pid]
	if p == nil {
		p = &softProcess{pid: pid, parentPID: parentPID}
		s.processes[pid] = p
	}
	p.threads++
	s.threads[id] = &softThread{id: id, process: p, stream: s.out.openStream(pid, int(id))}
	return s.threads[id]
}

func (s *translator) announceProgram(t *softThread) {
	t.name, _ = t.id.Name()
	s.out.write(t.process.pid, int(t.id), &perfdata.Comm{Name: t.name, Exec: true})
}

func (s *translator) onExec(id ptrace.Thread) {
	former, err := id.Related()
	if err != nil {
		return // it was killed
	}
	t := s.threads[former]
	if former != id {
		// The thread has taken the ID of the leader, which ends unannounced.
		if leader := s.threads[id]; leader != nil {
			s.endThread(leader)
		}
		if predecessor := t; t != nil {
			t = s.addThread(id, t.process.pid, t.process.parentPID)
			s.endThread(predecessor)
		}
	}
	if t == nil {
		_ = id.Detach(0)
		return
	}
	s.unequip(t)
	s.announceProgram(t)
	t.errand, t.owesStop = inOwnCall, false
	if err = id.ReadRegs(&t.regs); err == nil {
		err = s.continueSyscall(t)
	}
	s.check(t, err)
}

func (s *translator) onClone(parent *softThread) error {
	id, err := parent.id.Related()
	if err != nil {
		return err
	}
	if parent.cloning = false; parent.attached {
		return s.onEarlyClone(parent, id)
	}
	s.adopt(id, parent)
	s.releaseOrphans()
	return s.continueSyscall(parent)
}

// adopt starts recording a new thread, which stands in the program's own code.
func (s *translator) adopt(id ptrace.Thread, parent *softThread) {
	status, err := id.Status()
	if err != nil || s.releasing(parent) {
		return // it is let go as an orphan
	}
	s.out.write(status.PID, int(id), &perfdata.Fork{ParentPID: int32(parent.process.pid), ParentTID: int32(parent.id)})
	t := s.addThread(id, status.PID, status.ParentPID)
	t.name, t.knownSP = parent.name, parent.regs.Rsp
	if parent.memory != nil && parent.sharesMemory() {
		t.memory = parent.memory
		t.memory.threads++
	}
	s.claim(t)
}

// claim serves a new thread's first stop, if that has come already.
func (s *translator) claim(t *softThread) {
	if stop, stopped := s.unclaimed[t.id]; stopped {
		delete(s.unclaimed, t.id)
		s.check(t, s.onStop(t, stop))
	}
}

// onStranger takes the stop of a thread that its parent has not reported.
func (s *translator) onStranger(stop ptrace.Stop) {
	if delete(s.unclaimed, stop.Thread); stop.Kind != ptrace.Gone {
		s.unclaimed[stop.Thread] = stop
		s.releaseOrphans()
	}
}

// releaseOrphans lets go of the new threads that no parent is going to report.
func (s *translator) releaseOrphans() {
	if len(s.unclaimed) == 0 {
		return
	}
	for _, t := range s.threads {
		if t.cloning {
			return
		}
	}
	for id, stop := range s.unclaimed {
		if stop.Kind != ptrace.Signal {
			stop.Signal = 0
		}
		var regs ptrace.Regs
		if id.ReadRegs(&regs) == nil {
			regs.Gs_base = 0                   // it has its parent's
			_ = detach(id, &regs, stop.Signal) // it fails only if the thread was killed
		}
	}
	clear(s.unclaimed)
}

func detach(id ptrace.Thread, regs *ptrace.Regs, signal unix.Signal) error {
	if err := id.WriteRegs(regs); err != nil {
		return err
	}
	return id.Detach(signal)
}

func (s *translator) onExiting(t *softThread) error {
	if t.memory != nil {
		s.noteExit(t.memory.space, t.stream, &t.regs)
	}
	s.endThread(t)
	// A leader that stayed traced would report nothing more until all of its
	// threads had ended, and could not be let go.
	return detach(t.id, &t.regs, 0)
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
	parent := int32(t.process.parentPID)
	s.out.write(t.process.pid, int(t.id), &perfdata.Exit{ParentPID: parent, ParentTID: parent})
}

func (s *translator) forget(t *softThread) {
	if s.threads[t.id] != t {
		return
	}
	s.excuseSnapshot(t)
	s.unequip(t)
	s.out.closeStream(t.stream)
	delete(s.threads, t.id)
	if t.process.threads--; t.process.threads == 0 {
		delete(s.processes, t.process.pid)
	}
	s.releaseOrphans()
}

func (s *translator) releasing(t *softThread) bool {
	return s.leaving || t.memory != nil && t.memory.abandoned
}

// recalled reports whether a thread must leave translated code at its next stop.
func (s *translator) recalled(t *softThread) bool { return s.releasing(t) || t.owesSnapshot }

// releaseWhole releases a thread that is outside any system call. The last one
// of an address space leaves nothing of ours in it.
func (s *translator) releaseWhole(t *softThread) error {
	if t.leavesMemory() {
		if err := errors.Join(t.unmute(), s.takeMemoryBack(t)); err != nil {
			return err
		}
	}
	return s.release(t, 0)
}

// release lets a thread that has left translated code run on natively, and passes it signal.
func (s *translator) release(t *softThread, signal unix.Signal) error {
	err := t.unmute()
	s.finishLog(t)
	if !t.attached {
		t.regs.Gs_base = 0
	}
	// Its state may be reused only once it can't run translated code.
	err = errors.Join(err, detach(t.id, &t.regs, signal))
	if !ptrace.IsGone(err) {
		s.forget(t)
	}
	return err
}

// abandon releases a stopped thread, and then all that share its memory.
func (s *translator) abandon(t *softThread) {
	if m := t.memory; m != nil && !m.abandoned {
		m.abandoned = true
		for _, other := range s.threads {
			if other.memory == m && other != t {
				other.recall()
			}
		}
	}
	_ = s.release(t, 0) // nothing more can be done for it
}

// recall makes a thread stop soon, wherever it is.
func (t *softThread) recall() {
	if t.log != nil {
		t.log.Summon()
	}
	_ = t.id.Interrupt() // it fails only if the thread was killed
}

// leaveAll ends the recording. A daemon that the program started must neither
// die nor keep us waiting.
func (s *translator) leaveAll() {
	s.leaving = true
	for _, t := range s.threads {
		t.recall()
	}
	if n := len(s.processes); n > 0 && s.processes[s.tracer.PID()] == nil && s.failure == nil {
		s.warn("the program left child processes running (%d); they go on unrecorded", n)
	}
}
