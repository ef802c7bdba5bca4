package ptrace

import (
	"errors"
	"fmt"
	"io/fs"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/internal/linux/signals"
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

// Seize starts to trace the thread, without stopping it.
func (t Thread) Seize(options uintptr) error { return t.request(unix.PTRACE_SEIZE, options) }

// Continue resumes the thread. At a signal stop it discards the signal, as
// Step and UntilSyscall do.
func (t Thread) Continue() error { return t.request(unix.PTRACE_CONT, 0) }

// Step runs one instruction, or one round of a rep instruction.
func (t Thread) Step() error { return t.request(unix.PTRACE_SINGLESTEP, 0) }

// UntilSyscall runs until the thread enters or leaves a system call.
func (t Thread) UntilSyscall() error { return t.request(unix.PTRACE_SYSCALL, 0) }

// Deliver passes on the signal of a signal stop. The thread stops again before
// it runs any instruction: at the handler's first, if there is a handler.
func (t Thread) Deliver(signal unix.Signal) error {
	if err := t.Interrupt(); err != nil {
		return err
	}
	return t.request(unix.PTRACE_CONT, uintptr(signal))
}

// Resume lets the thread run. At a signal stop it gets signal, unless that is 0.
func (t Thread) Resume(signal unix.Signal) error { return t.request(unix.PTRACE_CONT, uintptr(signal)) }

// ResumeUntilSyscall is [Thread.Resume] and [Thread.UntilSyscall] in one.
func (t Thread) ResumeUntilSyscall(signal unix.Signal) error {
	return t.request(unix.PTRACE_SYSCALL, uintptr(signal))
}

// Interrupt makes sure that the thread stops before its next instruction.
func (t Thread) Interrupt() error { return t.request(unix.PTRACE_INTERRUPT, 0) }

// Listen leaves a suspended thread so until it gets SIGCONT.
func (t Thread) Listen() error { return t.request(unix.PTRACE_LISTEN, 0) }

// Detach lets the thread run on untraced. At a signal stop it gets signal,
// unless that is 0.
func (t Thread) Detach(signal unix.Signal) error {
	return t.request(unix.PTRACE_DETACH, uintptr(signal))
}

// Related returns the new thread at a clone stop, and the thread's former ID
// at an exec stop.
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

// ReadSiginfo reads the details of a signal stop into info.
func (t Thread) ReadSiginfo(info *Siginfo) error {
	return t.transfer(unix.PTRACE_GETSIGINFO, 0, unsafe.Pointer(info))
}

// WriteSiginfo changes the details of a signal stop.
func (t Thread) WriteSiginfo(info *Siginfo) error {
	return t.transfer(unix.PTRACE_SETSIGINFO, 0, unsafe.Pointer(info))
}

// Queued returns the details of the signals that wait for the thread or for its process.
func (t Thread) Queued() (queued []Siginfo, err error) {
	for _, queue := range []uint32{0, unix.PTRACE_PEEKSIGINFO_SHARED} {
		var batch [32]Siginfo
		request := struct {
			skip         uint64
			flags, count uint32
		}{0, queue, uint32(len(batch))}
		// A signal to us can cut a batch short.
		for n := uintptr(1); n > 0; request.skip += uint64(n) {
			var errno unix.Errno
			n, _, errno = unix.RawSyscall6(unix.SYS_PTRACE, unix.PTRACE_PEEKSIGINFO, uintptr(t), uintptr(unsafe.Pointer(&request)), uintptr(unsafe.Pointer(&batch)), 0, 0)
			if errno != 0 {
				return nil, t.requestError(unix.PTRACE_PEEKSIGINFO, errno)
			}
			queued = append(queued, batch[:n]...)
		}
	}
	return queued, nil
}

// Blocked returns the thread's signal mask. While a call such as sigsuspend has
// a temporary mask in force, it returns the one that will be restored.
func (t Thread) Blocked() (signals.Set, error) {
	var set signals.Set
	err := t.transfer(unix.PTRACE_GETSIGMASK, unsafe.Sizeof(set), unsafe.Pointer(&set))
	return set, err
}

// SetBlocked sets the thread's signal mask, and ends any temporary one.
func (t Thread) SetBlocked(set signals.Set) error {
	return t.transfer(unix.PTRACE_SETSIGMASK, unsafe.Sizeof(set), unsafe.Pointer(&set))
}

// SyscallInfo describes a stop at a system call.
type SyscallInfo struct {
	op     uint8
	_      [23]byte
	Number uint64 // only if Entering
	Args   [6]uint64
}

// Entering says whether the call has yet to run.
func (s *SyscallInfo) Entering() bool { return s.op == unix.PTRACE_SYSCALL_INFO_ENTRY }

// ReadSyscall fills info. It needs Linux 5.3.
func (t Thread) ReadSyscall(info *SyscallInfo) error {
	return t.transfer(unix.PTRACE_GET_SYSCALL_INFO, unsafe.Sizeof(*info), unsafe.Pointer(info))
}
