package ptrace

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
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

// Attach traces every thread of a running process, and the threads and processes
// that it makes from now on. It stops none of them. Unlike those of [Start], they
// outlive the tracer.
func Attach(pid int) (*Tracer, []Thread, error) {
	threads, err := seizeAll(pid, following)
	return &Tracer{root: pid}, threads, err
}

// Add traces one more thread as [Attach] does, and reports whether it could.
func (t *Tracer) Add(thread Thread) bool { return thread.request(unix.PTRACE_SEIZE, following) == nil }

// seizeAll goes on until a round finds no new thread.
func seizeAll(pid int, options uintptr) ([]Thread, error) {
	var seized []Thread
	seen := map[Thread]bool{}
	for known := -1; known < len(seen); {
		known = len(seen)
		threads, err := Thread(pid).Siblings()
		if err != nil && !IsGone(err) {
			return seized, fmt.Errorf("attaching to process %d: %w", pid, err)
		}
		for _, thread := range threads {
			if seen[thread] {
				continue
			}
			seen[thread] = true
			if alive, err := thread.seizeRunning(options); err != nil {
				return seized, fmt.Errorf("attaching to process %d: %w", pid, err)
			} else if alive {
				seized = append(seized, thread)
			}
		}
		if options == 0 { // Nothing follows clones, so keep these from making more.
			for _, thread := range seized {
				_ = thread.Interrupt()
			}
		}
	}
	if len(seized) == 0 {
		return nil, fmt.Errorf("attaching to process %d: %w", pid, unix.ESRCH)
	}
	return seized, nil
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

func (t Thread) seizeRunning(options uintptr) (alive bool, err error) {
	err = retryRefused(func() error { return t.request(unix.PTRACE_SEIZE, options) })
	if err == nil || IsGone(err) {
		return err == nil, nil
	}
	status, statusErr := t.Status()
	switch {
	case IsGone(statusErr) || status.State == 'Z' || status.State == 'X':
		return false, nil
	case status.TracerPID == unix.Gettid(): // made by a thread that we had already
		return true, nil
	case status.TracerPID != 0:
		return false, fmt.Errorf("%w (process %d is tracing it already): detach that first", unix.EPERM, status.TracerPID)
	case status.PID == os.Getpid():
		return false, fmt.Errorf("%w (a process cannot trace itself): do it from another process", unix.EPERM)
	case errors.Is(err, unix.EPERM):
		return false, Refusal(status)
	}
	return false, err
}

// whyForbidden gives the cause and the remedy.
func whyForbidden(status Status) string {
	text, _ := os.ReadFile("/proc/sys/kernel/yama/ptrace_scope")
	switch scope, user := strings.TrimSpace(string(text)), os.Geteuid(); {
	case user != 0 && int(status.EffectiveUID) != user:
		return "(it belongs to another user): run as that user or as root"
	case scope == "3":
		return "(kernel.yama.ptrace_scope is 3): only a reboot lowers that, so use a core instead"
	case user != 0 && scope != "" && scope != "0":
		return "(kernel.yama.ptrace_scope is " + scope + "): run as root, or set that to 0"
	}
	return "(it is a kernel thread or not dumpable, or a security policy forbids ptrace): run as root, with CAP_SYS_PTRACE if this is a container"
}

// A Held is a thread that [Hold] has found.
type Held struct {
	Thread Thread
	// Stopped is false if the thread stayed in an uninterruptible sleep. Its
	// registers cannot be read then.
	Stopped bool
	// Signal is the signal that it was about to get, or that has suspended it.
	Signal unix.Signal
}

// Hold stops every thread of a running process, calls use, and lets the process
// go on as it was, with no signal lost or added. It waits at most patience for
// the threads to stop. Any goroutine may call it, but requests must come from use.
func Hold(pid int, patience time.Duration, use func([]Held) error) error {
	return OnOwnThread(func() error {
		threads, err := seizeAll(pid, 0)
		stops := awaitStops(threads, time.Now().Add(patience))
		var held []Held
		for _, thread := range threads {
			stop, stopped := stops[thread]
			if stop.Kind == Gone {
				continue
			}
			held = append(held, Held{thread, stopped, stop.Signal})
			if stop.Kind != Signal {
				stop.Signal = 0
			}
			defer func() { _ = thread.Detach(stop.Signal) }()
		}
		if err != nil {
			return err
		} else if len(held) == 0 {
			return fmt.Errorf("attaching to process %d: %w", pid, unix.ESRCH)
		}
		return use(held)
	})
}

func awaitStops(threads []Thread, deadline time.Time) map[Thread]Stop {
	stops := map[Thread]Stop{}
	waiting := slices.Clone(threads)
	for pause := 10 * time.Microsecond; ; pause = min(2*pause, 10*time.Millisecond) {
		waiting = slices.DeleteFunc(waiting, func(thread Thread) bool {
			tid, status, err := wait(int(thread), waitTracees|unix.WNOHANG)
			if err != nil {
				stops[thread] = Stop{Thread: thread, Kind: Gone}
			} else if tid != 0 {
				stops[thread] = classify(tid, status)
			}
			return err != nil || tid != 0
		})
		if len(waiting) == 0 || time.Now().After(deadline) {
			return stops
		}
		_ = unix.Nanosleep(new(unix.NsecToTimespec(int64(pause))), nil)
	}
}
