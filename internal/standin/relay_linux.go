package standin

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/internal/base/ending"
	"github.com/backtrail/backtrail/internal/linux/launch"
	"github.com/backtrail/backtrail/internal/linux/ptrace"
	"github.com/backtrail/backtrail/internal/linux/signals"
)

// repeatPatience is how long a signal waits for the program to take its last copy,
// with which the kernel would merge it.
const repeatPatience = 100 * time.Millisecond

// deliveryPatience is how long the tracer may take to see a signal that the program has probably got.
const deliveryPatience = 500 * time.Millisecond

// A Relay lets the recorder stand in for the program: a signal sent to both
// arrives once, and one sent to the recorder alone is passed on.
type Relay struct {
	catcher   *signals.Catcher // nil if the relay is off
	self      int32
	witnesses [program]witness
	// Closed when the witnesses exist, when the relay's thread may go on, and when it is done.
	ready, begun, done chan struct{}
	prepare, begin     func()
	relayed            signals.Set

	mutex        sync.Mutex
	held         heldSignals
	pid          int // 0 unless the program is running
	retired      bool
	suspended    bool // the program is
	suspendAsked bool // of the recorder
}

// NewRelay starts catching signals, and holds them until Start. In a process that
// already stands in for a program, it is off.
func NewRelay(on bool) *Relay {
	r := &Relay{self: int32(os.Getpid()), prepare: func() {}}
	if on {
		r.catcher, _ = signals.Catch()
	}
	if r.catcher == nil {
		return r
	}
	launch.PassTimers(true)
	r.ready, r.begun, r.done = make(chan struct{}), make(chan struct{}), make(chan struct{})
	r.begin = sync.OnceFunc(func() { close(r.begun) })
	r.prepare = sync.OnceFunc(func() {
		<-r.ready
		ending.Settle()
		r.catcher.KeepOrder()
		for i := range r.witnesses {
			r.witnesses[i].ask(func(*signals.Info) {}) // the program was not there to get those
		}
	})
	go r.run()
	return r
}

// Start names the program's first process, which has yet to run.
func (r *Relay) Start(pid int) {
	if r.catcher == nil {
		return
	}
	r.prepare()
	r.mutex.Lock()
	r.pid = pid
	r.mutex.Unlock()
	r.begin()
}

// Retire stops passing signals on, and leaves no process behind. They are still caught.
func (r *Relay) Retire() {
	if r.catcher == nil {
		return
	}
	r.mutex.Lock()
	r.pid, r.retired = 0, true
	r.mutex.Unlock()
	r.begin()
	r.catcher.Interrupt()
	<-r.done
}

// Close stops catching signals.
func (r *Relay) Close() {
	if r.Retire(); r.catcher != nil {
		launch.PassTimers(false)
		r.catcher.Close()
		r.catcher = nil
	}
}

func (r *Relay) run() {
	// The witnesses are children of this thread, so that a tracer's waits never see them.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	defer close(r.done)
	r.witnesses = [...]witness{inGroup: startWitness(false), outsideGroup: startWitness(true)}
	close(r.ready)
	<-r.begun
	for timeout, more := time.Duration(0), true; more; timeout, more = r.pass() {
		r.await(timeout)
	}
	for i := range r.witnesses {
		r.witnesses[i].kill()
	}
	for i := range r.witnesses {
		r.witnesses[i].reap()
	}
}

func (r *Relay) await(timeout time.Duration) {
	var fds []unix.PollFd
	for _, fd := range r.catcher.Descriptors() {
		fds = append(fds, unix.PollFd{Fd: int32(fd), Events: unix.POLLIN})
	}
	for _, w := range r.witnesses {
		if w.pid != 0 {
			fds = append(fds, unix.PollFd{Fd: int32(w.socket), Events: unix.POLLIN})
		}
	}
	_, _ = unix.Poll(fds, int(timeout.Milliseconds()))
}

// pass takes in what has come, and passes on what is due. It returns when to call it again.
func (r *Relay) pass() (timeout time.Duration, more bool) {
	r.receive()
	// The kernel signals a group's newest process first, so the witness has all that we have.
	type report struct {
		observer
		signals.Info
	}
	var reports []report
	asked := time.Now()
	for o := range program {
		r.witnesses[o].ask(func(info *signals.Info) { reports = append(reports, report{o, *info}) })
	}
	caughtUp := r.receive() == 0 // and we have all that it may have merged

	r.mutex.Lock()
	defer r.mutex.Unlock()
	if r.retired {
		return 0, false
	}
	for o := range program {
		if caughtUp { // or our copies may still be in the queue
			r.held.forgetEarly(o, asked)
		}
	}
	r.held.round++
	for _, report := range reports {
		r.held.saw(report.observer, &report.Info, time.Now())
	}
	if r.suspended && r.suspendAsked {
		// Only now, since the program's handler cannot run without us.
		r.suspendAsked = false
		r.held.drop(signals.Stops)
		_ = unix.Kill(int(r.self), unix.SIGSTOP)
		return 0, true
	}
	r.release(asked)
	return r.held.untilNext(time.Now()), true
}

// receive holds the signals that we have got. It returns their number.
func (r *Relay) receive() int {
	infos := r.catcher.Read(nil)
	r.mutex.Lock()
	defer r.mutex.Unlock()
	for i := range infos {
		if signal := unix.Signal(infos[i].Signal); signals.Stops.Has(signal) || signal == unix.SIGCONT {
			r.suspendAsked = signal != unix.SIGCONT
		}
		r.held.add(&infos[i], time.Now())
	}
	return len(infos)
}

// hasArrived reports whether the program has been sent its own copy of a signal.
func (r *Relay) hasArrived(h *heldSignal) bool {
	switch {
	case h.seenBy[program]:
		return true
	case h.seenBy[outsideGroup]:
		// It went to each process in turn, or only to those that run our file, as by pidof.
		return mayTakeUnseen(r.pid, h.signal())
	case h.seenBy[inGroup]:
		group, _ := unix.Getpgid(r.pid)
		return group == unix.Getpgrp()
	}
	return false
}

// mayTakeUnseen reports whether a process can have got a signal with no call of ProgramGot.
func mayTakeUnseen(pid int, signal unix.Signal) bool {
	status, _ := ptrace.Thread(pid).Status()
	call, _ := os.ReadFile(fmt.Sprintf("/proc/%d/syscall", pid)) // sigwait unblocks its signals while it waits
	return status.TracerPID == 0 || status.State == 'Z' || (status.Blocked | status.Pending).Has(signal) ||
		bytes.HasPrefix(call, fmt.Appendf(nil, "%d ", unix.SYS_RT_SIGTIMEDWAIT))
}

func (r *Relay) release(now time.Time) {
	pausing := false
	r.held.release(now, r.hasArrived, func(h *heldSignal) bool {
		if r.pid == 0 {
			return true
		} else if h.seenBy[outsideGroup] && now.Sub(h.came) < deliveryPatience {
			return false
		}
		if signal := h.signal(); !pausing && !h.queues() && r.relayed.Has(signal) && now.Sub(h.came) < relayDelay+repeatPatience {
			status, _ := ptrace.Thread(r.pid).Status()
			pausing = status.Pending.Has(signal)
		}
		if pausing {
			return false
		}
		r.relayed |= signals.SetOf(h.signal())
		h.Spare = r.self
		return !errors.Is(signals.Send(r.pid, &h.Info), unix.EAGAIN)
	})
}

// ProgramGot notes that a signal has reached the program.
func (r *Relay) ProgramGot(siginfo *ptrace.Siginfo) {
	info := (*signals.Info)(unsafe.Pointer(siginfo))
	// The kernel's own are either for the program alone, or seen by a witness.
	if r.done == nil || !siginfo.Sent() || info.Code == signals.CodeTimer || info.Sender == r.self || info.Spare == r.self {
		return
	}
	r.mutex.Lock()
	defer r.mutex.Unlock()
	r.held.saw(program, info, time.Now())
}

// ProgramSuspended notes that job control has stopped or resumed the program.
func (r *Relay) ProgramSuspended(suspended bool) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if r.suspended = suspended; suspended && r.suspendAsked && !r.retired {
		r.catcher.Interrupt()
	}
}
