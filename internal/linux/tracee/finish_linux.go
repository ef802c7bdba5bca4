package tracee

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/internal/linux/ptrace"
	"github.com/backtrail/backtrail/internal/linux/regset"
)

// A stop wakes a thread from its system call as a signal with a handler does, and under
// a tracer so does a signal that the program ignores. The kernel restarts most calls
// then. But some fail with EINTR, some would wait their whole timeout again, and those
// that have moved part of their data return just that.

// restartUnlessHandled is the kernel's ERESTARTNOHAND.
const restartUnlessHandled = 514

// An interruption is what a thread knows of its interrupted system call.
type interruption struct {
	sleep sleep
	entry ptrace.Sleep // the call as it was noted, if it was
	// deadline is set while the thread is at a stop that has taken it out of the stub.
	deadline moment
	// mayBeInStub is also set for a thread that an earlier tracer may have left there.
	mayBeInStub, entering bool
	// retries counts those since its process had taken signalsSeen signals. One that
	// wakes this thread may be taken by another.
	retries, signalsSeen int
}

// FinishCall completes a system call that has been cut short only because the thread is
// traced. It is due before a thread goes on from [Paused], a [Signal], or the end of a
// [Syscall], and the thread must have the program's own registers.
//
// If it reports true, it has resumed the thread, which runs none of the program's code
// before its next event, and has dropped a signal that the program ignores.
func (t *Thread) FinishCall() (bool, error) {
	changed, err := t.finishCall(false)
	switch {
	case err != nil || !changed:
		return false, err
	case t.mayBeInStub:
		t.entering = true
		return true, t.ID.UntilSyscall()
	}
	// The kernel restarts calls only on its way through signal delivery.
	return true, t.ID.Deliver(0)
}

// MayNeedFinishing lets a tracer that has the registers of an x86-64 thread skip
// [Thread.FinishCall] after most system calls.
func MayNeedFinishing(number, result int64) bool {
	return fragile(number) != nil || number >= 0 && result == -int64(unix.EINTR)
}

// finishCall reports whether it has changed the registers.
func (t *Thread) finishCall(leaving bool) (bool, error) {
	if kind := t.stop.kind; kind != Paused && kind != Signal && kind != Syscall {
		return false, nil
	}
	regs, err := t.Regs()
	if err != nil {
		return false, err
	}
	result, isAMD64 := regs.Signed(regs.Target.Result), regs.Target.Arch == abi.AMD64
	if regs.Target.Restart != regset.None && regs.Signed(regs.Target.Restart) < 0 {
		return false, nil
	}
	if leaving && isAMD64 && t.stop.kind == Syscall && result == -int64(unix.ENOSYS) {
		// Detaching would interrupt the call that it is entering, so it enters again.
		number := regs.Get(regs.Target.Restart)
		regs.Divert(regs.PC() - syscallSize)
		regs.SetSyscall(number)
		return true, t.SetRegs(regs)
	}
	known := isAMD64 && mayBeCut(regs)
	if !known && result != -int64(unix.EINTR) || t.stop.signal != 0 && !t.ignores(t.stop.signal) {
		return false, nil
	}
	// Nothing shows that a call which ends at its own stop was woken. It may always fail so.
	const maxRetries = 8
	if t.stop.kind == Syscall && result < 0 {
		if t.signalsSeen != t.Process.signalsTaken {
			t.retries, t.signalsSeen = 0, t.Process.signalsTaken
		}
		if t.retries++; isAMD64 && !known || t.retries > maxRetries && !leaving {
			return false, nil
		}
	}
	t.recallSleep()
	if known {
		if rest := t.restOf(regs); rest != nil && t.enterStub(regs, rest, leaving) {
			return true, t.SetRegs(regs)
		}
	}
	if regs.Signed(regs.Target.Result) != -int64(unix.EINTR) || !t.restart(regs) {
		return false, nil
	}
	return true, t.SetRegs(regs)
}

// secureWait has a wait that our interrupt has failed start again, in case we die
// before its turn comes. Only its deadline is lost then.
func secureWait(id ptrace.Thread) {
	t := Thread{ID: id}
	regs, err := t.Regs()
	if err == nil && regs.Target.Arch == abi.AMD64 && regs.Signed(regs.Target.Result) == -int64(unix.EINTR) && mayBeCut(regs) && t.restart(regs) {
		_ = t.SetRegs(regs) // it fails only if the thread was killed
	}
}

func (t *Thread) ignores(signal unix.Signal) bool {
	status, err := t.ID.Status()
	return err == nil && status.Ignores(signal)
}

// restart makes a call that has failed with EINTR start again, unless a handler runs.
// close is left alone, since it has closed even so.
func (t *Thread) restart(regs *regset.Regs) bool {
	target := regs.Target
	switch target.Arch {
	case abi.ARM64:
		return t.repeat(regs)
	case abi.S390X, abi.S390:
		code, _ := t.ID.Regset(uint32(abi.S390SystemCall))
		if len(code) < 4 {
			return false
		}
		if number := uint64(target.Arch.ByteOrder().Uint16(code[2:])); number == 0 || number == target.Close {
			return false
		}
	default:
		if regs.Get(target.Restart) == target.Close {
			return false
		}
	}
	regs.Set(target.Result, ^uint64(restartUnlessHandled-1))
	return true
}

// repeat puts an arm64 thread back before its call, which must be the noted one.
func (t *Thread) repeat(regs *regset.Regs) bool {
	target, before := regs.Target, t.entry
	if uint64(before.Number) == target.Close || regs.Signed(target.Number) != before.Number || regs.SP() != before.SP || regs.PC() != before.PC {
		return false
	}
	if status, err := t.ID.Status(); err != nil || status.Pending&status.Caught&^status.Blocked != 0 {
		return false // a handler will run, and the program must see that
	}
	regs.Set(target.Result, before.Args[0])
	regs.SetPC(regs.PC() - uint64(len(target.Syscall)))
	return true
}

// noteStop shows a thread that has stopped in the stub as if it were in its own call.
// It returns the kind of event, or Woken if there is none.
func (t *Thread) noteStop() Kind {
	kind := t.stop.kind
	t.deadline, t.entry = 0, ptrace.Sleep{}
	if kind == Signal {
		t.Process.signalsTaken++
	}
	if kind == Syscall && t.entering {
		t.entering = false
		_ = t.ID.UntilSyscall() // it fails only if the thread was killed
		return Woken
	}
	if t.entering = false; !t.mayBeInStub && kind != Suspended {
		return kind
	}
	regs, err := t.Regs()
	if err != nil {
		return kind
	}
	if t.mayBeInStub && regs.Target.Arch == abi.AMD64 {
		if kind == Syscall && t.passesPoll(regs) {
			t.entering = true
			_ = t.ID.UntilSyscall()
			return Woken
		}
		if t.leaveStub(regs) && kind == Syscall {
			kind = Paused
		}
	}
	// Job control cuts a call short with or without us.
	if t.mayBeInStub = false; kind == Suspended && !regs.MayRestart() {
		regs.ForgetSyscall()
		_ = t.SetRegs(regs)
	}
	return kind
}

// A moment is a time on the kernel's monotonic clock, which all tracers share.
type moment time.Duration

func momentIn(d time.Duration) moment {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now)
	return moment(now.Nano()) + moment(d)
}

func (m moment) left() time.Duration { return time.Duration(max(m-momentIn(0), 0)) }

// deadlineOf returns when the thread's call times out.
func (t *Thread) deadlineOf(timeout time.Duration) moment {
	switch {
	case t.deadline != 0:
		return t.deadline
	case t.Entered.IsZero():
		return momentIn(timeout)
	}
	return momentIn(timeout - time.Since(t.Entered))
}
