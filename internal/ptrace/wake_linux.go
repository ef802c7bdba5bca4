package ptrace

import (
	"errors"
	"os"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// ErrWoken is what [Tracer.Wait] returns after a call of a [Tracer.Waker].
var ErrWoken = errors.New("the wait was interrupted")

// wakeSignal is a real-time signal that Go catches and ignores.
const wakeSignal = 61

// Go has the kernel restart every system call that a signal interrupts.
var stopRestarting = sync.OnceFunc(func() {
	const restart = 0x10000000
	var action struct{ handler, flags, restorer, mask uint64 }
	const maskSize = unsafe.Sizeof(action.mask)
	_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, wakeSignal, 0, uintptr(unsafe.Pointer(&action)), maskSize, 0, 0)
	action.flags &^= restart
	_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, wakeSignal, uintptr(unsafe.Pointer(&action)), 0, maskSize, 0, 0)
})

// Waker returns a function by which any goroutine can end the current
// [Tracer.Wait]. It has no effect on a later one, so call it until it works.
func (t *Tracer) Waker() func() {
	stopRestarting()
	_ = unix.PthreadSigmask(unix.SIG_UNBLOCK, &unix.Sigset_t{Val: [16]uint64{uint64(SetOf(wakeSignal))}}, nil)
	t.wakeable = true
	pid, tid := os.Getpid(), unix.Gettid()
	return func() { _ = unix.Tgkill(pid, tid, wakeSignal) }
}

// WaitFor returns the next stop of one thread, which has just been resumed. If that
// is its end, the error is one that [IsGone] recognises and [Tracer.Wait] reports the stop.
func (t *Tracer) WaitFor(thread Thread) (Stop, error) {
	tid, status, err := wait(int(thread), unix.WALL)
	if err != nil {
		return Stop{}, errors.Join(err, unix.ESRCH)
	}
	stop := classify(tid, status)
	if stop.Kind == Gone || stop.Kind == Exiting || stop.Kind == Exec {
		t.enqueue(stop, status)
		return stop, unix.ESRCH
	}
	return stop, nil
}

// Backlog says whether [Tracer.Wait] has a stop ready.
func (t *Tracer) Backlog() bool { return len(t.queue) > 0 }

// Ended returns the status of the first process, if its end has been seen.
func (t *Tracer) Ended() (unix.WaitStatus, bool) { return t.status, t.reaped }

// SyscallInfo describes a [Syscall] stop.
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

// ResumeUntilSyscall is [Thread.Resume] and [Thread.UntilSyscall] in one.
func (t Thread) ResumeUntilSyscall(signal unix.Signal) error {
	return t.request(unix.PTRACE_SYSCALL, uintptr(signal))
}
