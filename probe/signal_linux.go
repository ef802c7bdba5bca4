package probe

import (
	"cmp"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/internal/ptrace"
)

// The handlers that are none.
const (
	defaultAction = 0
	ignoreSignal  = 1
)

func signalSet(signals ...unix.Signal) (set ptrace.SignalSet) {
	for _, signal := range signals {
		set |= ptrace.SetOf(signal)
	}
	return set
}

var (
	trapBit = signalSet(unix.SIGTRAP)
	// Programs block these only when they block everything.
	otherFaults = signalSet(unix.SIGILL, unix.SIGBUS, unix.SIGFPE)
	// The kernel and the C libraries keep these from being blocked.
	unblockable      = signalSet(unix.SIGKILL, unix.SIGSTOP, 32, 33, 34)
	ignoredByDefault = signalSet(unix.SIGCHLD, unix.SIGURG, unix.SIGWINCH)
)

// signalled handles a breakpoint, or else passes the signal on.
func (s *session) signalled(t *thread, signal unix.Signal) error {
	sp := t.task.space
	if t.signal = signal; sp == nil {
		return nil
	}
	if err := cmp.Or(t.load(), t.id.ReadSiginfo(&s.info)); err != nil {
		return err
	}
	if signal == unix.SIGTRAP && !s.info.Sent() {
		s.fail(s.reclaimCopy(sp, sp.points[t.regs.PC()-sp.target.Overshoot]))
	}
	if p := sp.points[t.regs.PC()-sp.target.Overshoot]; p != nil && !p.inKernel {
		// An s390 kernel reads the instruction again, and may find our breakpoint gone.
		late := signal == unix.SIGILL && runtime.GOARCH == "s390x" && !p.armed && !s.info.Sent()
		if late || signal == unix.SIGTRAP && s.isHit(t, p) {
			return s.hit(t, p)
		}
	}
	if isBrake(&s.info) || signal == unix.SIGTRAP && s.info.Sent() && t.task.trapHandler == ignoreSignal {
		t.signal = 0
	} else if signal == unix.SIGTRAP {
		t.task.gotTrap = true
	}
	if t.task.pid == s.tracer.PID() {
		s.relay.ProgramGot(&s.info)
	}
	t.retryIfIgnored()
	if t.signal == 0 {
		return nil
	}
	// The program must see only its own addresses.
	d := t.leaveDetour()
	next := t.regs.PC()
	if d != nil && d.Blocks && t.regs.MayRestart() {
		next = d.From
	}
	// A first instruction that has been seen but not done will be seen again.
	if p := sp.points[next]; p != nil && p.entry != nil && (d != nil && next == d.From || p.inKernel && s.info.HasAddr()) {
		t.interrupted = t.frame(p.entry, &t.regs, 0)
		t.task.resuming[t.interrupted] = p.entry
	}
	if d != nil && s.info.HasAddr() && s.info.Addr-d.At < uint64(len(d.Code)) {
		s.info.Addr = d.From
		return t.id.WriteSiginfo(&s.info)
	}
	return nil
}

// retryIfIgnored hides that a signal has ended a wait: untraced, the kernel would
// have dropped it. The wait's timeout starts again, so this is not done twice running.
func (t *thread) retryIfIgnored() {
	result := t.regs.Target.Result
	if t.regs.Signed(result) != -int64(unix.EINTR) {
		t.retried = false
		return
	}
	status, err := t.id.Status()
	ignored := t.signal == 0 || err == nil && (status.Ignored|ignoredByDefault&^status.Caught).Has(t.signal)
	t.retried = ignored && !t.retried && t.regs.RetryWait()
	t.changed = t.changed || t.retried
}

// isHit says whether a SIGTRAP just past a point comes from its breakpoint. If one
// from elsewhere was pending, the kernel reports only that.
func (s *session) isHit(t *thread, p *point) bool {
	if !s.info.Sent() {
		return s.info.Code == ptrace.CodeKernel || s.info.Code == ptrace.CodeBreakpoint
	}
	mask, _ := t.id.Blocked()
	overshoot := t.regs.Target.Overshoot
	if t.hadTrapBlocked(mask) && t.mask.Has(unix.SIGTRAP) || overshoot > 0 && p.detour != nil && p.detour.Len > overshoot {
		_ = unix.Tgkill(t.task.pid, int(t.id), unix.SIGTRAP)
		return true
	}
	return false
}

// hadTrapBlocked judges by the mask after a breakpoint whether SIGTRAP was in it
// before. Handlers and the C library change masks without passing a hook.
func (t *thread) hadTrapBlocked(now ptrace.SignalSet) bool {
	if now == t.mask {
		return false
	}
	return t.mask.Has(unix.SIGTRAP) && t.mask&^(now|trapBit|unblockable) == 0 || now&otherFaults == otherFaults
}

// mendTrap undoes what the kernel does at a breakpoint while SIGTRAP is blocked:
// it unblocks the signal, and removes its handler.
//
// It also stops ignoring the signal, but that is put right only when it would show.
// Ignoring it again drops the traps that other threads have pending.
func (s *session) mendTrap(t *thread) error {
	now, err := t.id.Blocked()
	if err != nil {
		return err
	}
	k, blocked := t.task, t.hadTrapBlocked(now)
	if k.trapHandler > ignoreSignal && !t.isSealed() && (blocked || now != t.mask || k.gotTrap) {
		status, err := t.id.Status()
		if err != nil {
			return err
		}
		removed := !status.Caught.Has(unix.SIGTRAP)
		if removed {
			if err := s.restoreAction(t); err != nil {
				return err
			}
		}
		if k.trapHandler > ignoreSignal && k.threads == 1 { // no other can have done it, or mended it
			blocked = removed
		} else if k.trapHandler > ignoreSignal && k.gotTrap {
			blocked = blocked || removed
		}
	}
	if blocked {
		return t.id.SetBlocked(now | trapBit)
	}
	return nil
}

// queryAction puts the kernel's struct sigaction for SIGTRAP into the scratch memory.
func (b *borrowed) queryAction() (handler, flags uint64, err error) {
	sp := b.task.space
	_, err = b.syscall(sp.target.Sigaction, uint64(unix.SIGTRAP), 0, b.scratch, 8)
	return sp.word(b.scratch), sp.word(b.scratch + uint64(sp.target.Arch.WordSize())), err
}

// restoreAction puts back the handler alone: the kernel keeps its flags and mask.
func (s *session) restoreAction(t *thread) error {
	const oneShot = 0x80000000
	return s.borrow(t, func(b *borrowed) error {
		handler, flags, err := b.queryAction()
		if err != nil || handler != defaultAction {
			return err
		}
		if flags&oneShot != 0 && t.task.gotTrap {
			t.task.trapHandler = defaultAction
			return nil
		}
		if err := t.task.space.writeWords(b.scratch, t.task.trapHandler); err != nil {
			return err
		}
		_, err = b.syscall(b.regs.Target.Sigaction, uint64(unix.SIGTRAP), b.scratch, 0, 8)
		return err
	})
}

// changesAction notes a call of sigaction. Every layout begins with the handler.
func (s *session) changesAction(t *thread, signal int32, action, former uint64) (err error) {
	if unix.Signal(signal) != unix.SIGTRAP || t.isSealed() {
		return nil
	}
	if t.task.trapHandler == ignoreSignal && former != 0 {
		err = s.restoreAction(t)
	}
	if action != 0 {
		t.task.trapHandler, t.task.gotTrap = t.task.space.word(action), false
	}
	return err
}

// changesMask notes a call of sigprocmask.
func (t *thread) changesMask(how int32, addr uint64) error {
	mask, err := t.id.Blocked()
	if sp := t.task.space; addr != 0 {
		set := ptrace.SignalSet(sp.word(addr))
		if sp.target.Arch.WordSize() == 4 {
			set |= ptrace.SignalSet(sp.word(addr+4)) << 32
		}
		switch how {
		case unix.SIG_BLOCK:
			mask |= set &^ unblockable
		case unix.SIG_UNBLOCK:
			mask &^= set
		case unix.SIG_SETMASK:
			mask = set &^ unblockable
		}
	}
	t.mask = mask
	return err
}
