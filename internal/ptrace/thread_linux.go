package ptrace

import (
	"errors"
	"fmt"
	"io/fs"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A Thread is the ID of a traced thread. Its requests, apart from Interrupt,
// need it to be stopped.
type Thread int

// IsGone reports whether err means that the thread was killed.
func IsGone(err error) bool { return errors.Is(err, unix.ESRCH) || errors.Is(err, fs.ErrNotExist) }

// Requests never block, so they can bypass Go's scheduler.
func (t Thread) request(op int, data uintptr) error {
	_, _, errno := unix.RawSyscall6(unix.SYS_PTRACE, uintptr(op), uintptr(t), 0, data, 0, 0)
	return t.requestError(op, errno)
}

func (t Thread) transfer(op int, addr uintptr, data unsafe.Pointer) error {
	_, _, errno := unix.RawSyscall6(unix.SYS_PTRACE, uintptr(op), uintptr(t), addr, uintptr(data), 0, 0)
	return t.requestError(op, errno)
}

func (t Thread) requestError(op int, errno unix.Errno) error {
	if errno == 0 {
		return nil
	}
	return fmt.Errorf("ptrace request %#x on thread %d: %w", op, t, errno)
}

// Continue resumes the thread. At a [Signal] stop it discards the signal, as
// Step and UntilSyscall do.
func (t Thread) Continue() error { return t.request(unix.PTRACE_CONT, 0) }

// Step runs one instruction, or one round of a rep instruction.
func (t Thread) Step() error { return t.request(unix.PTRACE_SINGLESTEP, 0) }

// UntilSyscall runs until the thread enters or leaves a system call.
func (t Thread) UntilSyscall() error { return t.request(unix.PTRACE_SYSCALL, 0) }

// Deliver passes on the signal of a [Signal] stop. The thread stops again before
// it runs any instruction: at the handler's first, if there is a handler.
func (t Thread) Deliver(signal unix.Signal) error {
	if err := t.Interrupt(); err != nil {
		return err
	}
	return t.request(unix.PTRACE_CONT, uintptr(signal))
}

// Resume lets the thread run. At a [Signal] stop it gets signal, unless that is 0.
func (t Thread) Resume(signal unix.Signal) error { return t.request(unix.PTRACE_CONT, uintptr(signal)) }

// Interrupt makes sure that the thread stops before its next instruction.
func (t Thread) Interrupt() error { return t.request(unix.PTRACE_INTERRUPT, 0) }

// Listen leaves a [Suspended] thread so until it gets SIGCONT.
func (t Thread) Listen() error { return t.request(unix.PTRACE_LISTEN, 0) }

// Detach lets the thread run on untraced. At a [Signal] stop it gets signal,
// unless that is 0.
func (t Thread) Detach(signal unix.Signal) error {
	return t.request(unix.PTRACE_DETACH, uintptr(signal))
}

// Related returns the new thread at a [Clone] stop, and the thread's former ID
// at an [Exec] stop.
func (t Thread) Related() (Thread, error) {
	var message uint64
	err := t.transfer(unix.PTRACE_GETEVENTMSG, 0, unsafe.Pointer(&message))
	return Thread(message), err
}

// Siginfo is the kernel's siginfo_t.
type Siginfo struct {
	Signal, Errno, Code int32
	// Addr is the address at fault, if [Siginfo.HasAddr].
	Addr uint64
	_    [104]byte
}

// Values of [Siginfo.Code].
const (
	CodeThreadKill    = -6   // sent by tgkill
	CodeBreakpoint    = 1    // of SIGTRAP: int1, or a step over a system call
	CodeStep          = 2    // of SIGTRAP: the trap flag
	CodeProtectionKey = 4    // of SIGSEGV
	CodeKernel        = 0x80 // raised by the kernel with no details
)

// Sent reports whether a process sent the signal, as opposed to the kernel.
func (s *Siginfo) Sent() bool { return s.Code <= 0 }

// HasAddr reports whether the signal is a fault at a known address.
func (s *Siginfo) HasAddr() bool {
	switch unix.Signal(s.Signal) {
	case unix.SIGSEGV, unix.SIGBUS, unix.SIGILL, unix.SIGFPE:
		return !s.Sent() && s.Code != CodeKernel
	}
	return false
}

// ReadSiginfo reads the details of a [Signal] stop into info.
func (t Thread) ReadSiginfo(info *Siginfo) error {
	return t.transfer(unix.PTRACE_GETSIGINFO, 0, unsafe.Pointer(info))
}

// WriteSiginfo changes the details of a [Signal] stop.
func (t Thread) WriteSiginfo(info *Siginfo) error {
	return t.transfer(unix.PTRACE_SETSIGINFO, 0, unsafe.Pointer(info))
}

// A SignalSet has bit N-1 set for signal N.
type SignalSet uint64

// SetOf returns the set that holds only signal.
func SetOf(signal unix.Signal) SignalSet { return 1 << (signal - 1) }

// Has reports whether signal is in the set.
func (s SignalSet) Has(signal unix.Signal) bool { return s&SetOf(signal) != 0 }

// Blocked returns the thread's signal mask. While a call such as sigsuspend has
// a temporary mask in force, it returns the one that will be restored.
func (t Thread) Blocked() (SignalSet, error) {
	var set SignalSet
	err := t.transfer(unix.PTRACE_GETSIGMASK, unsafe.Sizeof(set), unsafe.Pointer(&set))
	return set, err
}

// SetBlocked sets the thread's signal mask, and ends any temporary one.
func (t Thread) SetBlocked(set SignalSet) error {
	return t.transfer(unix.PTRACE_SETSIGMASK, unsafe.Sizeof(set), unsafe.Pointer(&set))
}
