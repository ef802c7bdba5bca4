package probe

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/internal/ptrace"
	"github.com/backtrail/backtrail/probe/internal/isa"
)

// A borrowed thread makes calls for us.
type borrowed struct {
	*thread
	tracer *ptrace.Tracer
	// scratch is the address of scratchSize bytes below the stack pointer. They are
	// put back afterwards, since a goroutine's stack has no room to spare.
	scratch uint64
}

const (
	scratchSize = 64
	redZone     = 128
)

// borrow lends a stopped thread to use, and then puts it back as it was. It must
// not be about to get a signal, or be entering a system call.
func (s *session) borrow(t *thread, use func(*borrowed) error) error {
	b, sp := &borrowed{thread: t, tracer: s.tracer}, t.task.space
	if status, err := t.id.Status(); err != nil {
		return err
	} else if status.Seccomp == unix.SECCOMP_MODE_STRICT {
		return errors.New("seccomp allows the program almost no system call")
	}
	if t.stop != ptrace.Signal && t.stop != ptrace.Paused && t.stop != ptrace.Suspended {
		if t.loaded = false; b.pause() != nil { // lets its own system call finish
			return unix.ESRCH
		}
	}
	mask, err := t.id.Blocked()
	if err = cmp.Or(err, t.load()); err != nil {
		return err
	}
	b.scratch = (t.regs.SP() - redZone - scratchSize) &^ 15
	below := sp.read(make([]byte, scratchSize), b.scratch)
	saved := abi.Regsets{}
	for _, set := range []abi.Regset{abi.Float, abi.S390HighGPRs, abi.S390SystemCall} {
		if data, err := t.id.Regset(uint32(set)); err == nil {
			saved[set] = data
		}
	}
	if err = t.id.SetBlocked(^ptrace.SignalSet(0)); err == nil {
		// The kernel restarts an interrupted call only on its way through signal delivery.
		err = cmp.Or(use(b), b.pause())
	}
	t.changed = true
	err = cmp.Or(err, t.store(), t.id.SetBlocked(mask), sp.write(below, b.scratch))
	for set, data := range saved {
		if now, _ := t.id.Regset(uint32(set)); !bytes.Equal(now, data) {
			err = cmp.Or(err, t.id.SetRegset(uint32(set), data))
		}
	}
	return err
}

// pause stops the thread again before its next instruction.
func (b *borrowed) pause() error {
	if err := cmp.Or(b.id.Interrupt(), b.id.Continue()); err != nil {
		return err
	}
	stop, err := b.tracer.WaitFor(b.id)
	b.stop = stop.Kind
	return err
}

// start returns a copy of the thread's registers that will run the code at pc.
func (b *borrowed) start(pc uint64) *isa.Regs {
	regs := &isa.Regs{Target: b.regs.Target, Raw: slices.Clone(b.regs.Raw)}
	regs.Divert(pc)
	return regs
}

// run resumes the thread with regs until it has passed so many stops at system
// calls, or gets a signal that it has caused. It leaves the new state in regs.
func (b *borrowed) run(regs *isa.Regs, syscallStops int) (raised unix.Signal, err error) {
	if err := b.id.SetRegset(uint32(abi.General), regs.Raw); err != nil {
		return 0, err
	}
	for pass := unix.Signal(0); syscallStops > 0 && raised == 0; {
		if err := b.id.ResumeUntilSyscall(pass); err != nil {
			return 0, err
		}
		stop, err := b.tracer.WaitFor(b.id)
		if pass = 0; err != nil {
			return 0, err
		}
		var info ptrace.Siginfo
		switch {
		case stop.Kind == ptrace.Syscall:
			syscallStops--
		case stop.Kind != ptrace.Signal || b.id.ReadSiginfo(&info) != nil || isBrake(&info):
		case stop.Signal == unix.SIGSTOP:
			pass = stop.Signal
		case info.Sent():
			defer func() { _ = unix.Kill(b.task.pid, stop.Signal) }()
		default:
			raised = stop.Signal
		}
	}
	regs.Raw, err = b.id.Regset(uint32(abi.General))
	return raised, err
}

// syscall makes a system call. If that fails, the error is its unix.Errno.
func (b *borrowed) syscall(number uint64, args ...uint64) (uint64, error) {
	site, err := b.task.space.findSyscall(b.id)
	if err != nil {
		return 0, err
	}
	regs := b.start(site)
	regs.SetSyscall(number, args...)
	if raised, err := b.run(regs, 2); err != nil {
		return 0, err
	} else if raised != 0 {
		return 0, fmt.Errorf("system call %d raised %s", number, unix.SignalName(raised))
	}
	const maxErrno = 4095
	if result := regs.Signed(regs.Target.Result); result < 0 && result >= -maxErrno {
		return 0, unix.Errno(-result)
	}
	return regs.Get(regs.Target.Result), nil
}

// call runs a function of one argument, which is to return to a breakpoint. It
// gives 0 if the function doesn't.
func (b *borrowed) call(function, arg, back uint64) (uint64, error) {
	// A fault would reset the handler of a signal that is blocked.
	faults := ptrace.SetOf(unix.SIGTRAP) | ptrace.SetOf(unix.SIGSEGV) | ptrace.SetOf(unix.SIGBUS) | ptrace.SetOf(unix.SIGILL)
	if err := b.id.SetBlocked(^faults); err != nil {
		return 0, err
	}
	regs, target := b.start(function), b.regs.Target
	regs.Set(target.Result, arg) // where the targets that pass one expect it
	if target.Link != isa.None {
		const saveArea = 160
		regs.SetSP(b.scratch - saveArea)
		regs.SetLink(back)
	} else {
		regs.SetSP(b.scratch + 16 - uint64(target.Arch.WordSize()))
		if err := b.task.space.writeWords(regs.SP(), back); err != nil {
			return 0, err
		}
	}
	raised, err := b.run(regs, 1<<10)
	if err = cmp.Or(err, b.id.SetBlocked(^ptrace.SignalSet(0))); err != nil || raised != unix.SIGTRAP || regs.PC() != back+target.Overshoot {
		return 0, err
	}
	return regs.Address(target.Result), nil
}

// findSyscall looks for bytes that make a system call, so that no code need change.
func (sp *space) findSyscall(id ptrace.Thread) (uint64, error) {
	want := sp.target.Syscall
	if sp.syscallSite != 0 && sp.holds(want, sp.syscallSite) {
		return sp.syscallSite, nil
	}
	maps, err := id.CodeMappings()
	buf := make([]byte, 64<<10)
	for _, m := range slices.Backward(maps) { // the vDSO and the dynamic linker come last
		for addr := m.Start; addr < m.End && m.Perms == "r-xp" && m.Name != "" && m.Name != "[uprobes]"; addr += uint64(len(buf)) {
			code := sp.read(buf[:min(uint64(len(buf)), m.End-addr)], addr)
			for i := 0; i < len(code); i += int(sp.target.Align) {
				if bytes.HasPrefix(code[i:], want) {
					sp.syscallSite = addr + uint64(i)
					return sp.syscallSite, nil
				}
			}
		}
	}
	return 0, cmp.Or(err, errors.New("the program has no instruction that makes a system call"))
}
