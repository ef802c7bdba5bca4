package tracee

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/internal/linux/ptrace"
)

// OnOwnThread calls trace on an OS thread that ends afterwards, at which the
// kernel lets go of whatever is still traced.
func OnOwnThread(trace func() error) error {
	done := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() != os.Getpid() {
			done <- trace()
			return
		}
		// Go never ends the first thread. Holding it makes the next try get another.
		defer runtime.UnlockOSThread()
		done <- OnOwnThread(trace)
	}()
	return <-done
}

// Attach traces every thread of the process that has the thread id, and the threads and
// processes that it makes from now on. Threads that are asleep are not stopped. Unlike
// those of [Start], they all outlive the tracer.
func Attach(id int) (*Tree, error) {
	t, err := attach(id, following, false, time.Second)
	if err == nil {
		t.startAlarm()
	}
	return t, err
}

// attach goes on until a round finds no new thread. One that is awake may be in a call
// to clone that began too early to be followed, so each round waits for those to stop.
func attach(id int, options uintptr, stopAll bool, limit time.Duration) (*Tree, error) {
	if err := ptrace.CheckProc(); err != nil {
		return nil, err
	}
	first, err := ptrace.Thread(id).Status()
	if err != nil || id <= 0 {
		return nil, fmt.Errorf("attaching to process %d: %w", id, unix.ESRCH)
	}
	t := newTree(first.PID, first.ParentPID)
	t.outlived = true
	seen := map[ptrace.Thread]bool{}
	for known := -1; known < len(seen) && err == nil; {
		known = len(seen)
		var awake []ptrace.Thread
		threads, _ := ptrace.Thread(first.PID).Siblings()
		for _, id := range threads {
			if seen[id] || err != nil {
				continue
			}
			var thread *Thread
			seen[id] = true
			if thread, err = t.seize(id, options); thread != nil && (!thread.noteSleep(true) || stopAll && !thread.sleepsInWrite()) {
				awake = append(awake, id)
			}
		}
		for _, id := range awake {
			_ = id.Interrupt() // it fails only if the thread was killed
		}
		t.awaitAll(awake, limit)
	}
	if err == nil && len(t.threads) == 0 {
		err = unix.ESRCH
	}
	if err != nil {
		t.Leave()
		return nil, fmt.Errorf("attaching to process %d: %w", first.PID, err)
	}
	t.Root.program = openProgram(t.events[0].Thread.ID)
	for _, s := range t.queue {
		if thread := t.threads[s.id]; thread != nil && s.kind != Gone {
			thread.finishWayBack()
		}
	}
	return t, nil
}

// retryRefused tries once more if seize is refused: a leader is dead for a moment
// while another thread's exec replaces it.
func retryRefused(seize func() error) error {
	if err := seize(); !errors.Is(err, unix.EPERM) {
		return err
	}
	time.Sleep(time.Millisecond)
	return seize()
}

// seize returns nil if the thread has ended, or was made by one that we had already.
func (t *Tree) seize(id ptrace.Thread, options uintptr) (*Thread, error) {
	err := retryRefused(func() error { return id.Seize(options) })
	if err == nil {
		thread := t.add(id, t.Root, nil)
		thread.Attached, thread.mayBeInStub = true, true
		return thread, nil
	}
	switch status, _ := id.Status(); {
	case ptrace.IsGone(err), id.HasEnded(), status.TracerPID == unix.Gettid():
		return nil, nil
	case status.TracerPID != 0:
		return nil, fmt.Errorf("%w (process %d is tracing it already): detach that first", unix.EPERM, status.TracerPID)
	case status.PID == os.Getpid():
		return nil, fmt.Errorf("%w (a process cannot trace itself): do it from another process", unix.EPERM)
	case errors.Is(err, unix.EPERM):
		return nil, ptrace.Refusal(status)
	}
	return nil, err
}

// followQueued follows the stops that have been collected.
func (t *Tree) followQueued() {
	queue := t.queue
	t.queue = nil
	for _, s := range queue {
		t.follow(s)
	}
}

// Leave ends the tracing. The kernel lets go of the threads that have not stopped.
func (t *Tree) Leave() {
	t.followQueued()
	for _, thread := range t.threads {
		switch thread.stop.kind {
		case Woken:
		case Signal:
			_ = thread.Release(thread.stop.signal) // it fails only if the thread was killed
		default:
			_ = thread.Release(0)
		}
	}
	t.Close()
}

// A Held is a thread that [Hold] has found.
type Held struct {
	*Thread
	// Stopped is false if the thread stayed in an uninterruptible sleep, or was left in
	// a write that could not be finished. Its registers cannot be read then.
	Stopped bool
	// Signal is the signal that it was about to get, or that has suspended it.
	Signal unix.Signal
}

// CanLend reports whether the thread can be borrowed with no signal lost.
func (h Held) CanLend() bool { return h.Stopped && h.stop.kind != Signal }

// Hold stops every thread of a running process, calls use, and lets the process
// go on as it was, with no signal lost or added and no system call cut short. It waits
// at most limit for the threads to stop. Any goroutine may call it, but requests must
// come from use.
func Hold(pid int, limit time.Duration, use func([]Held) error) error {
	var late []ptrace.Thread
	err := OnOwnThread(func() error {
		t, err := attach(pid, unix.PTRACE_O_TRACESYSGOOD, true, limit)
		if err != nil {
			return err
		}
		defer t.Leave()
		t.followQueued()
		var held []Held
		for _, event := range t.events {
			if thread := event.Thread; event.Kind == Born && thread.stop.kind != Gone && !thread.ID.HasEnded() {
				held = append(held, Held{thread, thread.stop.kind != Woken, thread.stop.signal})
				if thread.stop.kind == Woken {
					late = append(late, thread.ID)
				}
			}
		}
		if len(held) == 0 {
			return fmt.Errorf("attaching to process %d: %w", pid, unix.ESRCH)
		}
		return use(held)
	})
	AwaitUntraced(late...)
	return err
}

// AwaitUntraced waits a while for the kernel to let go of threads whose tracer is ending.
func AwaitUntraced(threads ...ptrace.Thread) {
	deadline := time.Now().Add(5 * time.Second)
	for _, id := range threads {
		for status, _ := id.Status(); status.TracerPID != 0 && time.Now().Before(deadline); status, _ = id.Status() {
			time.Sleep(time.Millisecond)
		}
	}
}
