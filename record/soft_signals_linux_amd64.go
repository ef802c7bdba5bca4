package record

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/core"
	"github.com/backtrail/backtrail/internal/linux/ptrace"
	"github.com/backtrail/backtrail/internal/linux/signals"
	"github.com/backtrail/backtrail/internal/translate"
)

func (s *translator) onSignal(t *softThread, signal unix.Signal) error {
	var info ptrace.Siginfo
	if err := t.id.ReadSiginfo(&info); err != nil {
		return err
	}
	switch trapping := t.errand == translated && t.log.Trapping(t.regs.Rip); {
	case signal == translate.TrapSignal && info.Errno == translate.TrapErrno:
		t.traced.Discard()
		return s.onTrap(t)
	case trapping && signal == unix.SIGSTOP:
		return t.id.Resume(signal)
	case trapping && signal == translate.TrapSignal && signals.Set(t.log.MaskAtTrap()).Has(signal):
		// The program has raised one for later, which has taken the place of ours.
		if err := t.traced.Requeue(signals.Set(t.log.MaskAtTrap())); err != nil {
			return err
		}
		return s.onTrap(t)
	}

	was, stoppedAt := t.errand, t.regs.Rip
	place, err := s.leaveForGood(t)
	if err != nil {
		return err
	}
	stepped := signal == unix.SIGTRAP && info.Code == ptrace.CodeStep
	if was == alone {
		s.settleAlone(t)
	}
	switch {
	case was == alone && stepped:
	case was == translated && t.log.InHook() && info.HasAddr():
		// An argument that the function lacks lay beyond the stack.
		t.log.SkipHook(t.regs.Rip)
	case was == translated && place != translate.Outside && t.log.ComparedCode() && signal == unix.SIGSEGV && info.Code == ptrace.CodeProtectionKey:
		// The program may run this code, but not read it.
		t.log.RunBare(t.regs.Rip)
	case was == translated && stepped:
		// The trap came before the program's next instruction, so it will come again.
		return errors.New("it single-steps itself")
	case was == translated && signal == unix.SIGSEGV && info.HasAddr() && t.crowdedOut(stackStep):
		return errNeedsAddresses // its stack may have failed to grow; if not, the fault comes again
	default:
		if was == translated && place != translate.Outside && info.Addr == stoppedAt && info.Code > 0 {
			info.Addr = t.regs.Rip
			if err := t.id.WriteSiginfo(&info); err != nil {
				return err
			}
		}
		return s.deliver(t, signal, &info)
	}
	t.traced.Discard()
	return s.goOn(t)
}

// stackStep is more than most frames take.
const stackStep = 1 << 20

// deliver passes a signal on to a thread that has left translated code, so that
// the handler's context holds the program's own registers.
func (s *translator) deliver(t *softThread, signal unix.Signal, info *ptrace.Siginfo) error {
	s.noteSignal(t.pid(), t.stream, t.regs.Rip, info)
	if t.log != nil {
		s.logHook(t)
		t.log.Interrupt(t.regs.Rip, s.out.ticks())
	}
	if finishing, err := s.finishCall(t); finishing || err != nil {
		return err
	}
	t.noteSignal(signal)
	if p := t.traced.Process; p.Len() > 1 && t.dumpsCore(signal) {
		if s.crashing[p] == nil {
			s.crashing[p] = t
			for other := range p.Threads() {
				other.Recall()
			}
		}
		t.park(func() bool { return s.crashing[p] == nil || s.crashing[p] == t && p.AllParked() }, func() error { return t.id.Deliver(signal) })
		return nil
	}
	return t.id.Deliver(signal)
}

func (t *softThread) dumpsCore(signal unix.Signal) bool {
	if !(core.Signal{Number: int(signal)}).DumpsCore() {
		return false
	}
	status, err := t.id.Status()
	return err == nil && !(status.Caught | status.Ignored).Has(signal)
}

// holdForCrash keeps a thread in the program's own code while another one's signal dumps core.
func (s *translator) holdForCrash(t *softThread) (bool, error) {
	p := t.traced.Process
	if s.crashing[p] == t { // it has got a handler meanwhile
		delete(s.crashing, p)
	}
	if s.crashing[p] == nil {
		return false, nil
	}
	t.park(func() bool { return s.crashing[p] == nil }, func() error { return s.goOn(t) })
	return true, t.id.WriteRegs(&t.regs)
}
