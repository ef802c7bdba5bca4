package probe

import (
	"cmp"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/internal/engine/leftover"
	"github.com/backtrail/backtrail/internal/linux/ptrace"
	"github.com/backtrail/backtrail/internal/linux/signals"
	"github.com/backtrail/backtrail/internal/linux/tracee"
)

// The handlers that are none.
const (
	defaultAction = 0
	ignoreSignal  = 1
)

var (
	trapBit = signals.SetOf(unix.SIGTRAP)
	// Programs block these only when they block everything.
	otherFaults = signals.SetOf(unix.SIGILL, unix.SIGBUS, unix.SIGFPE)
	// The kernel and the C libraries keep these from being blocked.
	unblockable = signals.SetOf(unix.SIGKILL, unix.SIGSTOP, 32, 33, 34)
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
	if tracee.IsBrake(&s.info) || signal == unix.SIGTRAP && s.info.Sent() && t.task.trapHandler == ignoreSignal {
		t.signal = 0
		t.traced.Discard()
	} else if signal == unix.SIGTRAP {
		t.task.gotTrap = true
		if err := t.blockTrapAgain(); err != nil { // the kernel then keeps it for later
			return err
		}
	}
	if t.task.pid == s.tree.Root.PID {
		s.relay.ProgramGot(&s.info)
	}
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
func (t *thread) hadTrapBlocked(now signals.Set) bool {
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
	if t.task.space.net != 0 {
		return s.mendNet(t, now)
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

// maskSize is that of the kernel's signal sets.
const maskSize = 8

// queryAction returns the kernel's struct sigaction for SIGTRAP. All but its
// handler and flags are right only on x86-64.
func (sp *space) queryAction(c *tracee.Caller) (leftover.Action, error) {
	scratch, err := c.Scratch(nil)
	if err == nil {
		_, err = c.Call(sp.target.Sigaction, uint64(unix.SIGTRAP), 0, scratch, maskSize)
	}
	word := func(i int) uint64 { return sp.word(scratch + uint64(i*sp.target.Arch.WordSize())) }
	return leftover.Action{Handler: word(0), Flags: word(1), Restorer: word(2), Mask: word(3)}, err
}

// restoreAction puts back the handler alone: the kernel keeps its flags and mask.
func (s *session) restoreAction(t *thread) error {
	const oneShot = 0x80000000
	sp := t.task.space
	return s.borrow(t, func(c *tracee.Caller) error {
		action, err := sp.queryAction(c)
		if err != nil || action.Handler != defaultAction {
			return err
		}
		if action.Flags&oneShot != 0 && t.task.gotTrap {
			t.task.trapHandler = defaultAction
			return nil
		}
		scratch, err := c.Scratch(nil) // it still holds the action
		if err = cmp.Or(err, sp.writeWords(scratch, t.task.trapHandler)); err == nil {
			_, err = c.Call(sp.target.Sigaction, uint64(unix.SIGTRAP), scratch, 0, maskSize)
		}
		return err
	})
}

// changesAction notes a call of sigaction. Every layout begins with the handler.
func (s *session) changesAction(t *thread, signal int32, action, former uint64) (err error) {
	if unix.Signal(signal) != unix.SIGTRAP || t.isSealed() {
		return nil
	}
	if t.task.space.net != 0 { // see atSyscall
		t.watched = max(t.watched, 2)
	} else if t.task.trapHandler == ignoreSignal && former != 0 {
		err = s.restoreAction(t)
	}
	if action != 0 {
		t.task.trapHandler, t.task.gotTrap = t.task.space.word(action), false
	}
	return err
}

// changesMask notes a call of sigprocmask.
func (t *thread) changesMask(how int32, addr uint64) error {
	if err := t.blockTrapAgain(); err != nil {
		return err
	}
	mask, err := t.id.Blocked()
	if sp := t.task.space; addr != 0 {
		set := signals.Set(sp.word(addr))
		if sp.target.Arch.WordSize() == 4 {
			set |= signals.Set(sp.word(addr+4)) << 32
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
