package standin

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/internal/linux/launch"
	"github.com/backtrail/backtrail/internal/ptrace"
)

// StartUntraced runs the program at path as a child of the calling thread, with
// our environment and descriptors, and stands in for it.
func (r *Relay) StartUntraced(path string, argv []string) (pid int, err error) {
	return r.StandInFor(func() (int, error) { return Spawn(path, argv, [3]*os.File{os.Stdin, os.Stdout, os.Stderr}) })
}

// Spawn runs the program at path as a child of the calling thread, with our
// environment and the given standard descriptors.
func Spawn(path string, argv []string, stdio [3]*os.File) (pid int, err error) {
	if pid, err = launch.Start(path, argv, stdio, false); err != nil {
		return 0, StartError(path, err)
	}
	return pid, nil
}

// Prepare begins in the background what StandInFor would otherwise wait for.
func (r *Relay) Prepare() {
	if r.incoming != nil && r.witness == nil {
		r.witness = newWitness()
	}
}

// StandInFor stands in for the child that start leaves running untraced.
func (r *Relay) StandInFor(start func() (pid int, err error)) (pid int, err error) {
	if r.Prepare(); r.witness != nil {
		r.witness.take() // waits for it, and forgets what the program cannot have got
	}
	if pid, err = start(); err != nil {
		return 0, err
	}
	r.Start(pid)
	return pid, nil
}

// Wait returns how the program that StartUntraced started has ended.
func (r *Relay) Wait(pid int) (status unix.WaitStatus, err error) {
	for {
		switch _, err = unix.Wait4(pid, &status, unix.WUNTRACED|unix.WCONTINUED, nil); {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return 0, fmt.Errorf("waiting for the program: %w", err)
		case status.Exited() || status.Signaled():
			r.mutex.Lock()
			defer r.mutex.Unlock()
			r.pid = 0 // the ID may be another's from now on
			return status, nil
		default:
			r.ProgramSuspended(status.Stopped())
		}
	}
}

func (r *Relay) askWitness() {
	if r.witness == nil {
		return
	}
	sent := r.witness.take()
	for _, s := range relayedSignals {
		if sent.Has(s) {
			r.lastSeen[s] = time.Now()
		}
	}
}

// A witness tells which signals were sent to our whole process group, and so to
// an untraced program too. It is a process in the group that is stopped before
// its first instruction, so that its signals stay pending.
type witness struct {
	asked   chan bool
	answers chan ptrace.SignalSet
}

func newWitness() *witness {
	w := &witness{make(chan bool), make(chan ptrace.SignalSet)}
	go func() {
		runtime.LockOSThread() // the process lives no longer than this thread
		defer close(w.answers)
		pid := startWitness()
		for range w.asked {
			status, _ := ptrace.Thread(pid).Status()
			if status.Pending != 0 { // only a new process has none
				seen := pid
				pid = startWitness()
				endWitness(seen)
			}
			w.answers <- status.Pending
		}
		endWitness(pid)
	}()
	return w
}

// take returns the signals that came since the last call.
func (w *witness) take() ptrace.SignalSet {
	w.asked <- true
	return <-w.answers
}

func (w *witness) close() {
	close(w.asked)
	<-w.answers
}

// startWitness returns 0 where ptrace is forbidden. All signals are passed on then.
func startWitness() int {
	pid, err := syscall.ForkExec("/proc/self/exe", []string{"(signal witness)"},
		&syscall.ProcAttr{Sys: &syscall.SysProcAttr{Ptrace: true, Pdeathsig: unix.SIGKILL}})
	if err != nil {
		return 0
	}
	if !reap(pid).Stopped() {
		return 0
	}
	_ = unix.PtraceSetOptions(pid, unix.PTRACE_O_EXITKILL) // file capabilities cancel Pdeathsig
	return pid
}

func endWitness(pid int) {
	if pid != 0 {
		_ = unix.Kill(pid, unix.SIGKILL)
		reap(pid)
	}
}

func reap(pid int) (status unix.WaitStatus) {
	for {
		if _, err := unix.Wait4(pid, &status, 0, nil); !errors.Is(err, unix.EINTR) {
			return status
		}
	}
}
