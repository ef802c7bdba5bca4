package ptrace

import (
	"cmp"
	"errors"
	"fmt"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A Caller makes system calls in a stopped thread.
type Caller struct {
	leads     bool // it is the first of several threads
	tracer    *Tracer
	thread    Thread
	regs      Regs
	site      uint64
	disturbed bool // it has run through a stop that someone is waiting for
}

// Borrow lets use make system calls in a thread, which must not be inside one,
// and then puts the thread back as it was. At a [Signal] stop, the signal is lost.
//
// site is the address of a syscall instruction. If it is 0, the code at the
// thread's position is changed for the while, so no other thread may share it.
func (t *Tracer) Borrow(thread Thread, site uint64, use func(*Caller) error) error {
	c := &Caller{tracer: t, thread: thread, site: site}
	if siblings, _ := thread.Siblings(); len(siblings) > 1 {
		status, _ := thread.Status()
		c.leads = status.PID == int(thread)
	}
	blocked, err := thread.Blocked()
	if err = cmp.Or(err, thread.ReadRegs(&c.regs), thread.SetBlocked(^SignalSet(0))); err != nil {
		return err
	}
	restoreCode := func() error { return nil }
	if site == 0 {
		restoreCode, err = c.makeSite()
	}
	if err == nil {
		err = cmp.Or(use(c), restoreCode())
	}
	err = cmp.Or(err, thread.WriteRegs(&c.regs), thread.SetBlocked(blocked))
	if c.disturbed {
		err = cmp.Or(err, thread.Interrupt())
	}
	return err
}

func (c *Caller) makeSite() (restore func() error, err error) {
	const syscallInstruction = 0x050f
	c.site = c.regs.Rip &^ 7 // so that the word lies in the same page
	var word uint64
	if err := c.thread.transfer(unix.PTRACE_PEEKTEXT, uintptr(c.site), unsafe.Pointer(&word)); err != nil {
		return nil, err
	}
	poke := func(v uint64) error {
		_, _, errno := unix.RawSyscall6(unix.SYS_PTRACE, unix.PTRACE_POKETEXT, uintptr(c.thread), uintptr(c.site), uintptr(v), 0, 0)
		return c.thread.requestError(unix.PTRACE_POKETEXT, errno)
	}
	return func() error { return poke(word) }, poke(syscallInstruction)
}

// Call makes a system call. If that fails, the error is a *CallError.
func (c *Caller) Call(number uint64, args ...uint64) (uint64, error) {
	regs := c.regs
	regs.Rip, regs.Rax, regs.Orig_rax = c.site, number, ^uint64(0)
	for i, arg := range args {
		*[]*uint64{&regs.Rdi, &regs.Rsi, &regs.Rdx, &regs.R10, &regs.R8, &regs.R9}[i] = arg
	}
	if err := c.thread.WriteRegs(&regs); err != nil {
		return 0, err
	}
	for range 2 { // into the call, and out
		if err := c.untilSyscall(); err != nil {
			return 0, err
		}
	}
	if err := c.thread.ReadRegs(&regs); err != nil {
		return 0, err
	}
	if errno := regs.SyscallError(); errno != 0 {
		return regs.Rax, &CallError{number, errno}
	}
	return regs.Rax, nil
}

// A CallError is the failure of a system call made by a [Caller].
type CallError struct {
	Number uint64
	Errno  unix.Errno
}

func (e *CallError) Error() string { return fmt.Sprintf("system call %d: %v", e.Number, e.Errno) }

// wait must not block on a leader. If that was killed, its end is reported only
// after those of the other threads, which wait for us.
func (c *Caller) wait() (int, unix.WaitStatus, error) {
	if !c.leads {
		return wait(int(c.thread), unix.WALL)
	}
	for pause := 5 * time.Microsecond; ; pause = min(2*pause, time.Millisecond) {
		if tid, status, err := wait(int(c.thread), unix.WALL|unix.WNOHANG); tid != 0 || err != nil {
			return tid, status, err
		}
		if pause == time.Millisecond {
			if status, err := c.thread.Status(); err != nil || status.State == 'Z' {
				return 0, 0, unix.ESRCH
			}
		}
		_ = unix.Nanosleep(new(unix.NsecToTimespec(int64(pause))), nil)
	}
}

func (c *Caller) untilSyscall() error {
	for signal := unix.Signal(0); ; {
		if err := c.thread.request(unix.PTRACE_SYSCALL, uintptr(signal)); err != nil {
			return err
		}
		tid, status, err := c.wait()
		if err != nil {
			return errors.Join(err, unix.ESRCH)
		}
		signal = 0
		switch stop := classify(tid, status); stop.Kind {
		case Syscall:
			return nil
		case Paused, Suspended:
			c.disturbed = true
		case Signal:
			var info Siginfo
			if stop.Signal != unix.SIGSTOP {
				return fmt.Errorf("a system call made for the recorder raised %s", unix.SignalName(stop.Signal))
			}
			// Translated code sends one to its own thread, which means nothing by now.
			if c.thread.ReadSiginfo(&info) == nil && info.Code != CodeThreadKill {
				signal = stop.Signal
			}
		default:
			c.tracer.enqueue(stop, status)
			return unix.ESRCH
		}
	}
}
