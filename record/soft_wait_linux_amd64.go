package record

import (
	"encoding/binary"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/internal/ptrace"
)

// A timeout says which argument limits a system call's wait.
type timeout struct {
	register     func(*ptrace.Regs) *uint64 // nil if none does
	milliseconds bool                       // or else it points to a timespec
}

func inRDX(r *ptrace.Regs) *uint64 { return &r.Rdx }
func inR10(r *ptrace.Regs) *uint64 { return &r.R10 }
func inR8(r *ptrace.Regs) *uint64  { return &r.R8 }

// waits lists the calls that fail with EINTR even if no handler runs, and have
// done nothing if they do.
var waits = map[uint64]timeout{
	unix.SYS_EPOLL_WAIT: {inR10, true}, unix.SYS_EPOLL_PWAIT: {inR10, true}, unix.SYS_EPOLL_PWAIT2: {inR10, false},
	unix.SYS_RT_SIGTIMEDWAIT: {inRDX, false}, unix.SYS_SEMTIMEDOP: {inR10, false}, unix.SYS_IO_GETEVENTS: {inR8, false},
	unix.SYS_SEMOP: {}, unix.SYS_IO_URING_ENTER: {},
	// These do on a socket that has a timeout.
	unix.SYS_ACCEPT: {}, unix.SYS_ACCEPT4: {}, unix.SYS_CONNECT: {}, unix.SYS_SENDFILE: {}, unix.SYS_SPLICE: {},
	unix.SYS_READ: {}, unix.SYS_READV: {}, unix.SYS_PREADV2: {}, unix.SYS_RECVFROM: {}, unix.SYS_RECVMSG: {}, unix.SYS_RECVMMSG: {},
	unix.SYS_WRITE: {}, unix.SYS_WRITEV: {}, unix.SYS_PWRITEV2: {}, unix.SYS_SENDTO: {}, unix.SYS_SENDMSG: {}, unix.SYS_SENDMMSG: {},
}

// retryInterrupted makes the kernel restart such a call unless a handler runs.
// Natively nothing else would have woken it: an ignored signal is dropped, unless
// a tracer wants to see it. It reports whether the thread was in such a call.
func (s *translator) retryInterrupted(t *softThread) bool {
	if t.log == nil || !t.restartWait() {
		return false
	}
	now := s.out.ticks()
	t.waited += time.Duration(s.out.conversion.Time(now) - s.out.conversion.Time(now-t.log.SinceDisable(now)))
	return true
}

func (t *softThread) restartWait() bool {
	const restartUnlessHandled = 514
	_, waiting := waits[t.regs.Orig_rax]
	if waiting = waiting && t.regs.SyscallError() == unix.EINTR; waiting {
		t.regs.Rax = ^uint64(restartUnlessHandled - 1)
	}
	return waiting
}

// shortenWait takes the time that a restarted call has waited off its timeout.
// The thread is entering the call.
func (t *softThread) shortenWait() error {
	limit := waits[t.regs.Orig_rax]
	if t.waited == 0 || limit.register == nil {
		return nil
	}
	argument := limit.register(&t.regs)
	if limit.milliseconds && int32(*argument) > 0 {
		*argument = uint64(max(int64(int32(*argument))-t.waited.Milliseconds(), 0))
	}
	if seconds, ok := t.memory.readWord(*argument); ok && !limit.milliseconds {
		nanoseconds, _ := t.memory.readWord(*argument + 8)
		left := time.Unix(int64(seconds), int64(nanoseconds)).Add(-t.waited)
		if left.Unix() < 0 {
			left = time.Unix(0, 0)
		}
		var timespec []byte
		*argument, timespec = t.log.Scratch()
		binary.LittleEndian.PutUint64(timespec, uint64(left.Unix()))
		binary.LittleEndian.PutUint64(timespec[8:], uint64(left.Nanosecond()))
	}
	return t.id.WriteRegs(&t.regs)
}

// afterWait undoes shortenWait, as the thread leaves the call.
func (s *translator) afterWait(t *softThread, limit timeout) error {
	if limit.register != nil {
		*limit.register(&t.regs) = *limit.register(&t.callRegs)
	}
	if s.retryInterrupted(t) {
		// The kernel restarts calls only on its way through signal delivery.
		if err := t.id.Interrupt(); err != nil {
			return err
		}
	}
	return s.goOn(t)
}
