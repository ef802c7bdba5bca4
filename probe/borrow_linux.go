package probe

import (
	"cmp"
	"errors"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/internal/linux/regset"
	"github.com/backtrail/backtrail/internal/linux/signals"
	"github.com/backtrail/backtrail/internal/linux/tracee"
)

// borrow is [tracee.Thread.Borrow] for a thread whose registers we may have changed.
func (s *session) borrow(t *thread, use func(*tracee.Caller) error) error {
	if status, err := t.id.Status(); err != nil {
		return err
	} else if status.Seccomp == unix.SECCOMP_MODE_STRICT {
		return errors.New("seccomp allows the program almost no system call")
	}
	if err := t.store(); err != nil {
		return err
	}
	err := t.traced.Borrow(use)
	if t.loaded = false; t.stop != tracee.Suspended {
		t.stop = tracee.Paused
	}
	return cmp.Or(err, t.load())
}

// callFunction runs a function of one argument, which is to return to a breakpoint. It
// gives 0 if the function doesn't.
func (t *thread) callFunction(c *tracee.Caller, function, arg, back uint64) (uint64, error) {
	scratch, err := c.Scratch(nil)
	// A fault would reset the handler of a signal that is blocked.
	if err = cmp.Or(err, t.id.SetBlocked(^signals.SetOf(unix.SIGTRAP, unix.SIGSEGV, unix.SIGBUS, unix.SIGILL))); err != nil {
		return 0, err
	}
	c.Preserve(abi.Float)
	regs := c.From(function)
	target := regs.Target
	regs.Set(target.Result, arg) // where the targets that pass one expect it
	if target.Link != regset.None {
		const saveArea = 160
		regs.SetSP(scratch - saveArea)
		regs.SetLink(back)
	} else {
		regs.SetSP(scratch + 16 - uint64(target.Arch.WordSize()))
		if err := t.task.space.writeWords(regs.SP(), back); err != nil {
			return 0, err
		}
	}
	regs, raised, err := c.Run(regs, 1<<10)
	if err = cmp.Or(err, t.id.SetBlocked(^signals.Set(0))); err != nil || raised != unix.SIGTRAP || regs.PC() != back+target.Overshoot {
		return 0, err
	}
	return regs.Address(target.Result), nil
}
