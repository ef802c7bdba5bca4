package tracee

import (
	"errors"
	"os"
	"runtime"
	"slices"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/internal/linux/ptrace"
)

// A stop is what the kernel reports of a thread.
type stop struct {
	id     ptrace.Thread
	kind   Kind
	signal unix.Signal
	// peeked says that the kernel would report it again. It then also delivers
	// the signal if we die, which it drops otherwise.
	peeked bool
}

func (s *stop) consume() {
	if s.peeked {
		var info childInfo
		_ = waitid(s.id, unix.WSTOPPED|unix.WALL|unix.WNOHANG, &info)
		s.peeked = false
	}
}

// A waiter collects the stops of all tracees.
type waiter struct {
	root   int
	status unix.WaitStatus
	reaped bool
	queue  []stop

	outlived   bool             // by the tracees, if we die; signal stops are then only peeked at
	recalled   []ptrace.Thread  // they have been interrupted, and are yet to be seen stopping
	recent     [4]ptrace.Thread // those most likely to stop next
	sinceSweep int
	polling    polling
}

// Tracees are always eligible for these flags, and the children of the rest of
// our process never are.
const waitTracees = unix.WCLONE | unix.WNOTHREAD

const anyThread ptrace.Thread = -1

// next returns the next stop, or EINTR if it was woken.
func (w *waiter) next(threads map[ptrace.Thread]*Thread) (stop, error) {
	w.recalled = w.collectEach(w.recalled)
	if len(w.queue) == 0 {
		if !w.pollRecent(len(threads)) && !w.poll() {
			if _, err := w.collect(anyThread, 0); err != nil {
				return stop{}, err
			}
		}
		w.beFair(threads)
	}
	first := w.queue[0]
	w.expect(first.id)
	w.recalled = slices.DeleteFunc(w.recalled, func(id ptrace.Thread) bool { return id == first.id })
	w.queue = slices.Delete(w.queue, 0, 1)
	return first, nil
}

// manyThreads is when it matters that a wait for any thread looks at them all, and a
// wait for one does not.
const manyThreads = 64

// expect notes a thread that is about to run.
func (w *waiter) expect(id ptrace.Thread) {
	if !slices.Contains(w.recent[:], id) {
		copy(w.recent[1:], w.recent[:])
		w.recent[0] = id
	}
}

// pollRecent reports whether it has found a stop, in about the time that looking at all threads takes.
func (w *waiter) pollRecent(threads int) bool {
	const perThread = 50 * time.Nanosecond
	if threads < 4*manyThreads {
		return false
	}
	for began := time.Now(); time.Since(began) < time.Duration(threads)*perThread; {
		for _, id := range w.recent {
			if id == 0 {
				break
			} else if found, _ := w.collect(id, unix.WNOHANG); found {
				return true
			}
		}
		_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0) // it may be waiting for this processor
	}
	return false
}

// beFair collects the stops of other threads. The kernel always looks at them in
// the same order, and would starve the last.
func (w *waiter) beFair(threads map[ptrace.Thread]*Thread) {
	switch w.sinceSweep++; {
	case len(threads) == 1:
	case !w.outlived && w.sinceSweep > len(threads)/manyThreads:
		w.sinceSweep = 0
		for found := true; found; {
			found, _ = w.collect(anyThread, unix.WNOHANG) // the next blocking call reports an error
		}
	case w.outlived && w.sinceSweep >= len(threads): // a stop that was peeked at hides those behind it
		w.sinceSweep = 0
		for id := range threads {
			if id != w.queue[0].id {
				_, _ = w.collect(id, unix.WNOHANG)
			}
		}
	}
}

// hasNews reports whether any stop waits to be followed.
func (w *waiter) hasNews() bool {
	if len(w.queue) == 0 {
		_, _ = w.collect(anyThread, unix.WNOHANG)
	}
	return len(w.queue) > 0
}

func (w *waiter) collect(id ptrace.Thread, flags int) (found bool, err error) {
	s, err := w.wait(id, waitTracees|flags)
	if s.id != 0 {
		if w.enqueue(s); w.outlived && s.kind == Paused {
			secureWait(s.id)
		}
	}
	return s.id != 0, err
}

func (w *waiter) enqueue(s stop) {
	// A second stop means that the thread was killed out of the first.
	w.queue = slices.DeleteFunc(w.queue, func(old stop) bool { return old.id == s.id && old.kind != Gone })
	w.queue = append(w.queue, s)
}

// wait returns a stop, whose id is 0 if there is none.
func (w *waiter) wait(id ptrace.Thread, flags int) (stop, error) {
	if w.outlived {
		var info childInfo
		const trapped, lastSignal = 4, 64
		if err := waitid(id, flags|unix.WEXITED|unix.WNOWAIT, &info); err != nil || info.pid == 0 {
			return stop{}, err
		}
		if id = ptrace.Thread(info.pid); info.code == trapped && info.status <= lastSignal {
			return stop{id, Signal, unix.Signal(info.status), true}, nil
		}
	}
	var status unix.WaitStatus
	tid, err := unix.Wait4(int(id), &status, flags, nil)
	if err != nil || tid == 0 {
		return stop{}, os.NewSyscallError("wait4", err)
	}
	s := classify(tid, status)
	if s.kind == Gone && tid == w.root && !w.reaped {
		w.status, w.reaped = status, true
	}
	return s, nil
}

// childInfo is the kernel's siginfo_t, as waitid fills it.
type childInfo struct {
	_, _, code     int32
	_              [0]uintptr
	pid, _, status int32
	_              [104]byte
}

func waitid(id ptrace.Thread, flags int, info *childInfo) error {
	which := unix.P_PID
	if id == anyThread {
		which = unix.P_ALL
	}
	return os.NewSyscallError("waitid", unix.Waitid(which, int(id), (*unix.Siginfo)(unsafe.Pointer(info)), flags, nil))
}

func classify(tid int, status unix.WaitStatus) stop {
	const syscallSignal = unix.SIGTRAP | 0x80
	s, signal := stop{id: ptrace.Thread(tid)}, unix.Signal(status>>8&0xff)
	switch event := int(status >> 16); {
	case status.Exited() || status.Signaled():
		s.kind = Gone
	case event == 0 && signal == syscallSignal:
		s.kind = Syscall
	case event == 0:
		s.kind, s.signal = Signal, signal
	case event == unix.PTRACE_EVENT_EXEC:
		s.kind = Exec
	case event == unix.PTRACE_EVENT_EXIT:
		s.kind = Exiting
	case event != unix.PTRACE_EVENT_STOP:
		s.kind = Clone
	case signal == unix.SIGTRAP:
		s.kind = Paused
	default:
		s.kind, s.signal = Suspended, signal
	}
	return s
}

// await waits for the next stop of a thread that has just been resumed. If that is its
// end, the error is one that [ptrace.IsGone] recognises, and [Tree.Next] reports it.
func (t *Thread) await() error {
	// If a leader was killed, its end is reported only after those of the other
	// threads, which wait for us. So we must not block on one.
	flags := unix.WALL
	if int(t.ID) == t.Process.PID && t.Process.Len() > 1 {
		flags |= unix.WNOHANG
	}
	for pause := 5 * time.Microsecond; ; pause = min(2*pause, time.Millisecond) {
		s, err := t.tree.wait(t.ID, flags)
		switch {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return errors.Join(err, unix.ESRCH)
		case s.kind == Gone || s.kind == Exiting || s.kind == Exec:
			t.tree.enqueue(s)
			return unix.ESRCH
		case s.id != 0:
			t.stop = s
			return nil
		case pause == time.Millisecond && t.ID.HasEnded():
			return unix.ESRCH
		default:
			nap(pause)
		}
	}
}

// collectEach returns the threads that have not stopped yet.
func (w *waiter) collectEach(threads []ptrace.Thread) []ptrace.Thread {
	return slices.DeleteFunc(threads, func(id ptrace.Thread) bool {
		found, err := w.collect(id, unix.WNOHANG)
		return found || err != nil
	})
}

// awaitAll collects a stop of each thread, but waits no longer than limit.
func (w *waiter) awaitAll(threads []ptrace.Thread, limit time.Duration) {
	deadline := time.Now().Add(limit)
	for pause := 10 * time.Microsecond; ; pause = min(2*pause, 10*time.Millisecond) {
		if threads = w.collectEach(threads); len(threads) == 0 || time.Now().After(deadline) {
			return
		}
		nap(pause)
	}
}

// nap keeps the OS thread, and so is quicker than time.Sleep.
func nap(d time.Duration) { _ = unix.Nanosleep(new(unix.NsecToTimespec(int64(d))), nil) }

// Hurry prepares for very many stops. They no longer send us SIGCHLD, which Go
// would handle each time, and [Tree.Next] polls before it sleeps.
func (t *Tree) Hurry() {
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
func (w *waiter) poll() bool {
	const limit, maxPenalty = 40 * time.Microsecond, 256
	p := &w.polling
	if p.skip--; !p.on || p.skip > 0 {
		return false
	}
	for began := time.Now(); time.Since(began) < limit; {
		if found, err := w.collect(anyThread, unix.WNOHANG); found {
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
