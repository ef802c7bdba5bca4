package ptrace

import (
	"errors"
	"io"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// StopKind says why a thread stopped.
type StopKind uint8

// The kinds of stop.
const (
	Signal    StopKind = iota // a signal is about to be delivered
	Syscall                   // entering or leaving a system call
	Clone                     // it has made a thread or process, which is traced too
	Exec                      // it has loaded a program, and now has the process's ID
	Paused                    // it is new, was interrupted, or was continued
	Suspended                 // job control has stopped its process
	Exiting                   // it is about to end; not every thread reports this
	Gone                      // it has ended
)

// A Stop is a thread's change of state.
type Stop struct {
	Thread Thread
	Kind   StopKind
	// Signal is set for [Signal] and [Suspended].
	Signal unix.Signal
}

// A Tracer traces a program and its descendants.
type Tracer struct {
	root   int
	status unix.WaitStatus
	reaped bool
	queue  []Stop

	wakeable bool
	polling  polling
}

// PID returns the ID of the program's first process.
func (t *Tracer) PID() int { return t.root }

// Tracees are always eligible for these flags, and the children of the rest of
// our process never are.
const waitTracees = unix.WCLONE | unix.WNOTHREAD

// Wait returns the next stop, or io.EOF when nothing is traced any more. With
// several threads running, pass fair: the kernel always looks at them in the
// same order, and would starve the last.
func (t *Tracer) Wait(fair bool) (Stop, error) {
	if len(t.queue) == 0 {
		if !t.poll() {
			if _, err := t.collect(0); errors.Is(err, unix.ECHILD) {
				return Stop{}, io.EOF
			} else if err != nil {
				return Stop{}, err
			}
		}
		for fair {
			fair, _ = t.collect(unix.WNOHANG) // the next blocking call reports an error
		}
	}
	stop := t.queue[0]
	t.queue = slices.Delete(t.queue, 0, 1)
	return stop, nil
}

func (t *Tracer) collect(flags int) (bool, error) {
	await := wait
	if t.wakeable {
		await = waitUnlessWoken
	}
	tid, status, err := await(-1, waitTracees|flags)
	if err != nil || tid == 0 {
		return false, err
	}
	t.enqueue(classify(tid, status), status)
	return true, nil
}

func (t *Tracer) enqueue(stop Stop, status unix.WaitStatus) {
	if stop.Kind == Gone && int(stop.Thread) == t.root && !t.reaped {
		t.status, t.reaped = status, true
	}
	// A second stop means that the thread was killed out of the first.
	t.queue = slices.DeleteFunc(t.queue, func(old Stop) bool { return old.Thread == stop.Thread && old.Kind != Gone })
	t.queue = append(t.queue, stop)
}

func classify(tid int, status unix.WaitStatus) Stop {
	const syscallSignal = unix.SIGTRAP | 0x80
	stop, signal := Stop{Thread: Thread(tid)}, unix.Signal(status>>8&0xff)
	switch event := int(status >> 16); {
	case status.Exited() || status.Signaled():
		stop.Kind = Gone
	case event == 0 && signal == syscallSignal:
		stop.Kind = Syscall
	case event == 0:
		stop.Kind, stop.Signal = Signal, signal
	case event == unix.PTRACE_EVENT_EXEC:
		stop.Kind = Exec
	case event == unix.PTRACE_EVENT_EXIT:
		stop.Kind = Exiting
	case event != unix.PTRACE_EVENT_STOP:
		stop.Kind = Clone
	case signal == unix.SIGTRAP:
		stop.Kind = Paused
	default:
		stop.Kind, stop.Signal = Suspended, signal
	}
	return stop
}

// ExitStatus waits for the first process to end. Call it after [Tracer.Wait]
// has returned io.EOF.
func (t *Tracer) ExitStatus() (unix.WaitStatus, error) {
	var err error
	if !t.reaped {
		_, t.status, err = wait(t.root, unix.WALL)
		t.reaped = err == nil
	}
	return t.status, err
}

func wait(pid, flags int) (int, unix.WaitStatus, error) {
	for {
		if tid, status, err := waitUnlessWoken(pid, flags); !errors.Is(err, ErrWoken) {
			return tid, status, err
		}
	}
}

func waitUnlessWoken(pid, flags int) (int, unix.WaitStatus, error) {
	var status unix.WaitStatus
	tid, err := unix.Wait4(pid, &status, flags, nil)
	if errors.Is(err, unix.EINTR) {
		return 0, 0, ErrWoken
	}
	return tid, status, os.NewSyscallError("wait4", err)
}
