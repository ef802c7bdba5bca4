package signals

import (
	"iter"
	"math/bits"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The real-time signals are those that queue. The C library keeps the two below them.
const (
	FirstRealTime unix.Signal = 34
	Last          unix.Signal = 64
)

// A Set is a set of signals, as the kernel lays it out.
type Set uint64

// Catchable holds all signals but SIGKILL and SIGSTOP.
const Catchable = ^Set(1<<(unix.SIGKILL-1) | 1<<(unix.SIGSTOP-1))

const realTime = ^Set(1<<(FirstRealTime-1) - 1)

const setSize = unsafe.Sizeof(Set(0))

// SetOf returns the set that holds these signals.
func SetOf(signals ...unix.Signal) (set Set) {
	for _, signal := range signals {
		set |= 1 << (signal - 1)
	}
	return set
}

// Has reports whether signal is in the set.
//
//go:nosplit
func (s Set) Has(signal unix.Signal) bool { return s>>uint(signal-1)&1 != 0 }

// All yields the signals in ascending order.
func (s Set) All() iter.Seq[unix.Signal] {
	return func(yield func(unix.Signal) bool) {
		for rest := uint64(s); rest != 0 && yield(unix.Signal(bits.TrailingZeros64(rest)+1)); {
			rest &= rest - 1
		}
	}
}

// SetBlocked sets the calling thread's mask, and returns the former one.
//
//go:nosplit
//go:norace
func SetBlocked(set Set) (former Set) {
	_, _, _ = syscall.RawSyscall6(unix.SYS_RT_SIGPROCMASK, unix.SIG_SETMASK, uintptr(unsafe.Pointer(&set)), uintptr(unsafe.Pointer(&former)), setSize, 0, 0)
	return former
}

// Blocked returns the calling thread's mask.
func Blocked() (set Set) {
	_, _, _ = syscall.RawSyscall6(unix.SYS_RT_SIGPROCMASK, unix.SIG_BLOCK, 0, uintptr(unsafe.Pointer(&set)), setSize, 0, 0)
	return set
}

// An Action is the kernel's struct sigaction.
type Action struct {
	Handler, Flags, restorer uintptr
	mask                     Set
}

// Values of [Action.Handler] that are no function.
const (
	Default = 0
	Ignore  = 1
)

// ActionOf returns what a signal does now.
//
//go:nosplit
//go:norace
func ActionOf(signal unix.Signal) (action Action) {
	_, _, _ = syscall.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(signal), 0, uintptr(unsafe.Pointer(&action)), setSize, 0, 0)
	return action
}

// SetAction sets what a signal does, without the Go runtime's knowledge.
//
//go:nosplit
//go:norace
func SetAction(signal unix.Signal, action Action) {
	_, _, _ = syscall.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(signal), uintptr(unsafe.Pointer(&action)), 0, setSize, 0, 0)
}

// An Info is the kernel's siginfo_t for a signal that a process has sent.
type Info struct {
	Signal, Errno, Code int32
	_                   [0]uintptr
	Sender              int32
	UID                 uint32
	Value               uintptr // from sigqueue
	// Spare travels with a queued signal, and has no meaning to the kernel or the C library.
	Spare int32
	_     [116 - 3*unsafe.Sizeof(uintptr(0))]byte
}

// Values of [Info.Code].
const (
	CodeKill       = 0
	CodeTimer      = -2
	CodeThreadKill = -6
	// CodeUnknown is not the kernel's. It says that only the signal's number is known.
	CodeUnknown = 0x100
)

// Take removes one of these signals from those that are pending, if there is any.
//
//go:nosplit
//go:norace
func Take(set Set, info *Info) bool {
	var now unix.Timespec
	_, _, errno := syscall.RawSyscall6(unix.SYS_RT_SIGTIMEDWAIT,
		uintptr(unsafe.Pointer(&set)), uintptr(unsafe.Pointer(info)), uintptr(unsafe.Pointer(&now)), setSize, 0, 0)
	return errno == 0
}

// Watch returns a descriptor that polls as readable while one of these signals is
// pending for the process that polls it.
func Watch(set Set) (fd int, err error) {
	n, _, errno := syscall.RawSyscall6(unix.SYS_SIGNALFD4, ^uintptr(0), uintptr(unsafe.Pointer(&set)), setSize, unix.SFD_CLOEXEC, 0, 0)
	if errno != 0 {
		return -1, errno
	}
	return int(n), nil
}

// Send sends a signal to a process. Only one from sigqueue can keep its details.
func Send(pid int, info *Info) error {
	if info.Code >= CodeKill || info.Code == CodeThreadKill {
		return unix.Kill(pid, unix.Signal(info.Signal))
	}
	if _, _, errno := syscall.RawSyscall(unix.SYS_RT_SIGQUEUEINFO, uintptr(pid), uintptr(info.Signal), uintptr(unsafe.Pointer(info))); errno != 0 {
		return errno
	}
	return nil
}
