package launch

import (
	"errors"
	"os"
	"runtime"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/internal/linux/signals"
)

// Fork makes a copy of this process that blocks all signals and takes the steps, the
// last of which must exec or exit. The copy has no Go runtime, so they and all that they
// call must be nosplit and norace, and may not allocate or write a pointer. Each must be
// small, or a build without optimization fails to link.
//
//go:norace
func Fork[T any](task *T, steps ...func(*T)) (pid int, err error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	defer signals.SetBlocked(signals.SetBlocked(signals.Catchable))
	flags, stack := uintptr(unix.SIGCHLD), uintptr(0)
	if runtime.GOARCH == "s390x" {
		flags, stack = stack, flags
	}
	id, _, errno := syscall.RawSyscall6(unix.SYS_CLONE, flags, stack, 0, 0, 0, 0)
	if errno != 0 {
		return 0, errno
	} else if id == 0 {
		for _, step := range steps {
			step(task)
		}
	}
	return int(id), nil
}

// An execution is a program with all that its child needs made ready.
type execution struct {
	program
	path      *byte
	argv, env []*byte
	fileLimit *unix.Rlimit // nil to keep ours
	errno     syscall.Errno
	failures  uintptr // a pipe for that
}

// forkExec does what syscall.ForkExec can't: its child resets each signal that Go
// handles, and we can't ignore those here for a while without missing some.
func (p *program) forkExec(path string, argv []string) (pid int, err error) {
	e := &execution{program: *p, fileLimit: inheritedFileLimit()}
	if e.path, err = syscall.BytePtrFromString(path); err != nil {
		return 0, err
	}
	if e.argv, err = syscall.SlicePtrFromStrings(argv); err != nil {
		return 0, err
	}
	if e.env, err = syscall.SlicePtrFromStrings(os.Environ()); err != nil {
		return 0, err
	}
	for i, fd := range e.stdio {
		if fd < uintptr(len(e.stdio)) { // or the child might overwrite it before its turn
			duplicate, err := unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, len(e.stdio))
			if err != nil {
				return 0, err
			}
			defer unix.Close(duplicate)
			e.stdio[i] = uintptr(duplicate)
		}
	}
	failures, failing, err := os.Pipe()
	if err != nil {
		return 0, err
	}
	defer failures.Close()
	e.failures = failing.Fd()
	pid, err = Fork(e, (*execution).setSignals, (*execution).setUp, (*execution).exec)
	if _ = failing.Close(); err != nil {
		return 0, err
	}
	var errno [1]byte
	if n, _ := failures.Read(errno[:]); n > 0 {
		Reap(pid)
		return 0, syscall.Errno(errno[0])
	}
	return pid, nil
}

// Reap waits for a child to end.
func Reap(pid int) {
	for {
		if _, err := unix.Wait4(pid, nil, 0, nil); !errors.Is(err, unix.EINTR) {
			return
		}
	}
}

//go:nosplit
//go:norace
func (e *execution) setSignals() {
	for signal := unix.Signal(1); signal <= signals.Last; signal++ {
		if e.signals.Ignored.Has(signal) {
			signals.SetAction(signal, signals.Action{Handler: signals.Ignore})
		} else if signals.ActionOf(signal).Handler != signals.Ignore {
			signals.SetAction(signal, signals.Action{})
		}
	}
	signals.SetBlocked(e.signals.Blocked)
}

//go:nosplit
//go:norace
func (e *execution) setUp() {
	for i := 0; i < len(e.stdio) && e.errno == 0; i++ {
		if e.stdio[i] == ^uintptr(0) {
			_, _, _ = syscall.RawSyscall6(unix.SYS_CLOSE, uintptr(i), 0, 0, 0, 0, 0)
		} else {
			_, _, e.errno = syscall.RawSyscall6(unix.SYS_DUP3, e.stdio[i], uintptr(i), 0, 0, 0, 0)
		}
	}
	for which := range e.timers {
		_, _, _ = syscall.RawSyscall6(unix.SYS_SETITIMER, uintptr(which), uintptr(unsafe.Pointer(&e.timers[which])), 0, 0, 0, 0)
	}
	_, _, _ = syscall.RawSyscall6(unix.SYS_PRLIMIT64, 0, unix.RLIMIT_NOFILE, uintptr(unsafe.Pointer(e.fileLimit)), 0, 0, 0)
}

//go:nosplit
//go:norace
func (e *execution) exec() {
	if e.errno == 0 && e.traced {
		_, _, e.errno = syscall.RawSyscall6(unix.SYS_PTRACE, unix.PTRACE_TRACEME, 0, 0, 0, 0, 0)
	}
	if e.errno == 0 {
		_, _, e.errno = syscall.RawSyscall6(unix.SYS_EXECVE,
			uintptr(unsafe.Pointer(e.path)), uintptr(unsafe.Pointer(&e.argv[0])), uintptr(unsafe.Pointer(&e.env[0])), 0, 0, 0)
	}
	number := byte(e.errno)
	_, _, _ = syscall.RawSyscall6(unix.SYS_WRITE, e.failures, uintptr(unsafe.Pointer(&number)), 1, 0, 0, 0)
	_, _, _ = syscall.RawSyscall6(unix.SYS_EXIT_GROUP, 1, 0, 0, 0, 0, 0)
}

// inheritedFileLimit returns the limit on open files from before Go raised it, or nil.
// Go tells it only by setting it again for an exec, even one that fails.
func inheritedFileLimit() *unix.Rlimit {
	syscall.ForkLock.Lock()
	defer syscall.ForkLock.Unlock()
	var raised, inherited unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &raised) != nil || raised.Cur != raised.Max-1 {
		return nil
	}
	_ = syscall.Exec("", nil, nil)
	_, _, _ = syscall.RawSyscall6(unix.SYS_PRLIMIT64, 0, unix.RLIMIT_NOFILE, uintptr(unsafe.Pointer(&raised)), uintptr(unsafe.Pointer(&inherited)), 0, 0)
	return &inherited
}
