package tracee

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/internal/linux/ptrace"
	"github.com/backtrail/backtrail/internal/linux/regset"
	"github.com/backtrail/backtrail/internal/linux/signals"
)

// Regs reads the general registers.
func (t *Thread) Regs() (*regset.Regs, error) {
	const room = 512
	raw, err := t.ID.ReadRegset(uint32(abi.General), make([]byte, room))
	regs := regset.Of(raw)
	if err == nil && regs.Target == nil {
		err = fmt.Errorf("thread %d has registers of an unknown kind", t.ID)
	}
	return &regs, err
}

// SetRegs changes the general registers.
func (t *Thread) SetRegs(regs *regset.Regs) error {
	return t.ID.SetRegset(uint32(abi.General), regs.Raw)
}

// HasOwnFilter reports whether seccomp may forbid the thread system calls that we may make.
func (t *Thread) HasOwnFilter() bool {
	status, _ := t.ID.Status()
	own, _ := ptrace.Thread(unix.Gettid()).Status()
	return status.Seccomp != 0 && status.Seccomp != own.Seccomp
}

// A Caller makes calls in a borrowed thread.
type Caller struct {
	thread *Thread
	regs   *regset.Regs
	site   uint64
	undo   []func() error
	// disturbed says that it has run through a stop that someone is waiting for.
	disturbed bool
}

// A CallError is the failure of a system call made by a [Caller].
type CallError struct {
	Number uint64
	Errno  unix.Errno
}

func (e *CallError) Error() string { return fmt.Sprintf("system call %d: %v", e.Number, e.Errno) }
func (e *CallError) Unwrap() error { return e.Errno }

// Borrow lets use make calls in a stopped thread, and then puts the thread back as it
// was. It must not be entering a system call. At a [Signal] stop, the signal is lost.
func (t *Thread) Borrow(use func(*Caller) error) (err error) {
	t.Discard()
	t.recallSleep()
	if t.stop.kind == Clone || t.stop.kind == Exec {
		if err := t.pause(0); err != nil { // lets its own system call finish
			return err
		}
	}
	c := &Caller{thread: t, disturbed: t.stop.kind == Suspended}
	if c.regs, err = t.Regs(); err != nil {
		return err
	}
	mask, err := t.ID.Blocked()
	if err != nil {
		return err
	}
	if err := c.chooseSite(mask); err != nil {
		return err
	}
	if c.regs.Target.Arch == abi.S390X || c.regs.Target.Arch == abi.S390 {
		c.Preserve(abi.S390HighGPRs, abi.S390SystemCall)
	}
	// If we die between any two of these, the site restores what has been changed.
	if err = cmp.Or(t.SetRegs(c.From(c.site+uint64(len(c.regs.Target.Syscall)))), t.ID.SetBlocked(^signals.Set(0))); err == nil {
		err = use(c)
	}
	// The kernel restarts an interrupted call only on its way through signal delivery.
	if c.regs.MayRestart() || c.regs.Target.Restart == regset.None {
		err = cmp.Or(err, t.pause(0))
	}
	err = cmp.Or(err, t.ID.SetBlocked(mask), t.SetRegs(c.regs))
	for _, undo := range slices.Backward(c.undo) {
		err = cmp.Or(err, undo())
	}
	if c.disturbed {
		err = cmp.Or(err, t.ID.Interrupt())
	}
	return err
}

// Requeue puts the signal of a [Signal] stop back, and leaves the thread paused with
// a mask that blocks it.
func (t *Thread) Requeue(mask signals.Set) error {
	if err := t.ID.SetBlocked(mask); err != nil {
		return err
	}
	return t.pause(t.stop.signal)
}

// pause stops the thread again before its next instruction.
func (t *Thread) pause(signal unix.Signal) error {
	if err := t.ID.Deliver(signal); err != nil {
		return err
	}
	return t.await()
}

// chooseSite finds the instruction by which calls are made. In a process that outlives
// us, code after it leads back to where the thread was.
func (c *Caller) chooseSite(mask signals.Set) (err error) {
	t, p := c.thread, c.thread.Process
	if t.tree.outlived && c.regs.Target.Arch == abi.AMD64 && p.findRoom(t.ID) != 0 {
		c.site = p.room + uint64(len(finishingStub))
		if code := wayBack(c.regs, mask); p.write(c.site, code) == nil {
			c.undo = append(c.undo, func() error { return p.write(c.site, make([]byte, len(code))) })
			return nil
		}
	}
	c.site, err = p.findSite(t.ID, c.regs.Target)
	return err
}

// Preserve restores more registers than the general ones afterwards.
func (c *Caller) Preserve(sets ...abi.Regset) {
	id := c.thread.ID
	for _, set := range sets {
		if before, err := id.Regset(uint32(set)); err == nil {
			c.undo = append(c.undo, func() error {
				if now, _ := id.Regset(uint32(set)); bytes.Equal(now, before) {
					return nil
				}
				return id.SetRegset(uint32(set), before)
			})
		}
	}
}

// ScratchSize is how much memory [Caller.Scratch] gives.
const ScratchSize = 64

// redZone is how much below its stack pointer a program may use.
const redZone = 128

// Scratch returns the address of memory below the stack pointer, which now begins with
// data. It is put back afterwards, since a goroutine's stack has no room to spare.
func (c *Caller) Scratch(data []byte) (uint64, error) {
	p, addr := c.thread.Process, (c.regs.SP()-redZone-ScratchSize)&^15
	before := p.read(addr, ScratchSize)
	c.undo = append(c.undo, func() error { return p.write(addr, before) })
	return addr, p.write(addr, data)
}

// From returns a copy of the thread's registers that will run the code at pc.
func (c *Caller) From(pc uint64) *regset.Regs {
	regs := c.regs.Clone()
	regs.Divert(pc)
	return regs
}

// Call makes a system call. If that fails, the error is a *CallError.
func (c *Caller) Call(number uint64, args ...uint64) (uint64, error) {
	regs := c.From(c.site)
	regs.SetSyscall(number, args...)
	regs, raised, err := c.Run(regs, 2) // into the call, and out
	if err != nil {
		return 0, err
	} else if raised != 0 {
		return 0, fmt.Errorf("system call %d raised %s", number, unix.SignalName(raised))
	}
	const maxErrno = 4095
	result := regs.Get(regs.Target.Result)
	if errno := -regs.Signed(regs.Target.Result); errno > 0 && errno <= maxErrno {
		return result, &CallError{number, unix.Errno(errno)}
	}
	return result, nil
}

// Refused reports whether err is the failure of a call, after which the thread is still of use.
func Refused(err error) bool {
	_, refused := errors.AsType[*CallError](err)
	return refused
}

// Run resumes the thread with regs until it has passed so many stops at system calls,
// or gets a signal that it has caused. It returns the new registers.
func (c *Caller) Run(regs *regset.Regs, syscallStops int) (_ *regset.Regs, raised unix.Signal, err error) {
	t := c.thread
	if err := t.SetRegs(regs); err != nil {
		return nil, 0, err
	}
	for pass := unix.Signal(0); syscallStops > 0 && raised == 0; {
		if err := t.ID.ResumeUntilSyscall(pass); err != nil {
			return nil, 0, err
		}
		if pass, err = 0, t.await(); err != nil {
			return nil, 0, err
		}
		var info ptrace.Siginfo
		switch signal := t.stop.signal; {
		case t.stop.kind == Syscall:
			syscallStops--
		case t.stop.kind != Signal || t.ID.ReadSiginfo(&info) != nil:
			c.disturbed = true
		case IsBrake(&info):
		case signal == unix.SIGSTOP:
			pass = signal
		case info.Sent():
			defer func() { _ = unix.Kill(t.Process.PID, signal) }()
		default:
			raised = signal
		}
	}
	t.Discard()
	regs, err = t.Regs()
	return regs, raised, err
}

// IsBrake reports whether a signal is one by which a perf event of ours holds a thread.
func IsBrake(info *ptrace.Siginfo) bool {
	const pollIn = 1
	return info.Code == pollIn && signals.SetOf(unix.SIGSTOP, unix.SIGURG).Has(unix.Signal(info.Signal))
}
