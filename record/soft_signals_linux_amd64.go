package record

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/internal/ptrace"
	"github.com/backtrail/backtrail/internal/translate"
)

func (s *translator) onSignal(t *softThread, signal unix.Signal) error {
	var info ptrace.Siginfo
	if err := t.id.ReadSiginfo(&info); err != nil {
		return err
	}
	atTrap := t.errand == translated && t.log.AtTrap(t.regs.Rip)
	selfStop := signal == unix.SIGSTOP && info.Code == ptrace.CodeThreadKill
	switch {
	case selfStop && atTrap:
		t.owesStop = false
		return s.onTrap(t)
	case selfStop && t.owesStop:
		t.owesStop = false
		if !s.recalled(t) {
			return t.resume()
		}
		return s.onTrap(t)
	case atTrap:
		t.owesStop = true // this signal has overtaken the thread's own
	}

	was, stoppedAt := t.errand, t.regs.Rip
	place, err := s.leave(t)
	if err != nil {
		return err
	}
	stepped := signal == unix.SIGTRAP && info.Code == ptrace.CodeStep
	switch {
	case was == alone:
		if s.settleAlone(t); stepped {
			return s.goOn(t)
		}
	case was == translated && t.log.InHook() && info.HasAddr():
		// An argument that the function lacks lay beyond the stack.
		t.log.SkipHook(t.regs.Rip)
		return s.goOn(t)
	case was == translated && place != translate.Outside && t.log.ComparedCode() && signal == unix.SIGSEGV && info.Code == ptrace.CodeProtectionKey:
		// The program may run this code, but not read it.
		t.log.RunBare(t.regs.Rip)
		return s.goOn(t)
	case was == translated && stepped:
		// The trap came before the program's next instruction, so it will come again.
		return errors.New("it single-steps itself")
	case was == translated && place != translate.Outside && info.Addr == stoppedAt && info.Code > 0:
		info.Addr = t.regs.Rip
		if err := t.id.WriteSiginfo(&info); err != nil {
			return err
		}
	}
	return s.deliver(t, signal, &info)
}

// deliver passes a signal on to a thread that has left translated code, so that
// the handler's context holds the program's own registers.
func (s *translator) deliver(t *softThread, signal unix.Signal, info *ptrace.Siginfo) error {
	s.noteSignal(t.process.pid, t.stream, t.regs.Rip, info)
	if s.releasing(t) && !t.owesStop && !t.leavesMemory() {
		return s.release(t, signal)
	}
	if t.log != nil {
		s.logHook(t)
		t.log.Interrupt(t.regs.Rip, s.out.ticks())
	}
	t.pace.signalled(signal)
	if !stopSignals.Has(signal) {
		s.retryInterrupted(t)
	}
	if err := errors.Join(t.unmute(), t.id.WriteRegs(&t.regs)); err != nil {
		return err
	}
	return t.id.Deliver(signal)
}

// A pace keeps a thread going under a timer that fires faster than its signals
// can be passed on.
type pace struct {
	signalAt, returnedAt time.Time
	starved              bool

	muted   bool
	blocked ptrace.SignalSet // the program's own mask, while muted
	timer   *time.Timer
}

// muteTime is how long a starved thread runs before it gets another signal.
const muteTime = 500 * time.Microsecond

// stopSignals interrupt a system call natively too.
var stopSignals = ptrace.SetOf(unix.SIGSTOP) | ptrace.SetOf(unix.SIGTSTP) | ptrace.SetOf(unix.SIGTTIN) | ptrace.SetOf(unix.SIGTTOU)

// faults can't be blocked without losing their handlers.
var faults = ptrace.SetOf(unix.SIGSEGV) | ptrace.SetOf(unix.SIGBUS) | ptrace.SetOf(unix.SIGILL) |
	ptrace.SetOf(unix.SIGFPE) | ptrace.SetOf(unix.SIGTRAP) | ptrace.SetOf(unix.SIGSYS)

// signalled notes whether the thread has had less time than its last signal took.
func (p *pace) signalled(signal unix.Signal) {
	now := time.Now()
	p.starved = !faults.Has(signal) && now.Sub(p.returnedAt) < p.returnedAt.Sub(p.signalAt)
	p.signalAt = now
}

// afterHandler resumes a thread that has returned from a signal handler. If it
// is starved, signals wait until it has run a little or is in a system call.
func (s *translator) afterHandler(t *softThread) (err error) {
	p := &t.pace
	if p.returnedAt = time.Now(); !p.starved || s.recalled(t) || t.regs.CodeBits() != 64 {
		return s.goOn(t)
	}
	if p.blocked, err = t.id.Blocked(); err == nil {
		err = t.id.SetBlocked(p.blocked | ^faults)
	}
	if err != nil {
		return err
	}
	p.muted, p.starved = true, false
	t.log.WatchAll()
	p.timer = time.AfterFunc(muteTime, func() {
		s.mutex.Lock()
		defer s.mutex.Unlock()
		if p.muted && t.log != nil {
			t.log.Summon()
		}
	})
	return s.enter(t)
}

// unmute gives the thread its own signal mask back.
func (t *softThread) unmute() error {
	if !t.pace.muted {
		return nil
	}
	t.pace.muted = false
	t.pace.timer.Stop()
	t.log.Dismiss()
	return t.id.SetBlocked(t.pace.blocked)
}
