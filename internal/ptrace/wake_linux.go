package ptrace

import (
	"errors"
	"os"
	"runtime"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/internal/linux/signals"
)

// ErrWoken is what [Tracer.Wait] returns after a call of a [Tracer.Waker].
var ErrWoken = errors.New("the wait was interrupted")

const wakeSignal = signals.Wake

// changeFlags changes the flags with which Go has installed a signal's handler.
func changeFlags(signal unix.Signal, set, unset uint64) {
	var action struct{ handler, flags, restorer, mask uint64 }
	const maskSize = unsafe.Sizeof(action.mask)
	_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(signal), 0, uintptr(unsafe.Pointer(&action)), maskSize, 0, 0)
	action.flags = action.flags&^unset | set
	_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(signal), uintptr(unsafe.Pointer(&action)), 0, maskSize, 0, 0)
}

// Flags of sigaction.
const (
	notForStops  = 1
	restartCalls = 0x10000000
)

// Waker returns a function by which any goroutine can end the current
// [Tracer.Wait]. It has no effect on a later one, so call it until it works.
func (t *Tracer) Waker() func() {
	changeFlags(wakeSignal, 0, restartCalls)
	_ = unix.PthreadSigmask(unix.SIG_UNBLOCK, &unix.Sigset_t{Val: [16]uint64{uint64(SetOf(wakeSignal))}}, nil)
	t.wakeable = true
	pid, tid := os.Getpid(), unix.Gettid()
	return func() { _ = unix.Tgkill(pid, tid, wakeSignal) }
}

// Hurry prepares for very many stops. They no longer send us SIGCHLD, which Go
// would handle each time, and [Tracer.Wait] polls before it sleeps.
func (t *Tracer) Hurry() {
	changeFlags(unix.SIGCHLD, notForStops, 0)
	t.polling.on = runtime.NumCPU() > 1
}

// polling saves waking a processor, which is half of what a stop costs. When it
// doesn't pay, as on a busy machine, it is tried ever more rarely.
type polling struct {
	on            bool
	skip, penalty int
}

// poll reports whether it has found a stop.
func (t *Tracer) poll() bool {
	const limit, maxPenalty = 40 * time.Microsecond, 256
	p := &t.polling
	if p.skip--; !p.on || p.skip > 0 {
		return false
	}
	for began := time.Now(); time.Since(began) < limit; {
		if found, err := t.collect(unix.WNOHANG); found {
			p.penalty /= 2
			return true
		} else if err != nil {
			break
		}
	}
	p.penalty = min(2*p.penalty+1, maxPenalty)
	p.skip = p.penalty
	return false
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
