package ptrace

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/internal/linux/launch"
)

const following = unix.PTRACE_O_TRACESYSGOOD |
	unix.PTRACE_O_TRACECLONE | unix.PTRACE_O_TRACEFORK | unix.PTRACE_O_TRACEVFORK |
	unix.PTRACE_O_TRACEEXEC | unix.PTRACE_O_TRACEEXIT

// If the tracer dies, so do the programs it started: left in mid-step they would crash.
const options = following | unix.PTRACE_O_EXITKILL

// Start runs the program at path and returns with its thread stopped before the
// first instruction. The program gets our environment and inheritable
// descriptors, and what the Go runtime has left of our signal state.
func Start(path string, argv []string, stdio [3]*os.File) (*Tracer, error) {
	pid, err := launch.Start(path, argv, stdio, true)
	if errors.Is(err, unix.EPERM) {
		return nil, fmt.Errorf("%w (ptrace may be forbidden by kernel.yama.ptrace_scope or a seccomp profile, or backtrail is itself being traced)", err)
	} else if err != nil {
		return nil, err
	}
	t := &Tracer{root: pid}
	if err := t.seize(); err != nil {
		if !t.reaped {
			_ = unix.Kill(pid, unix.SIGKILL)
			for stop, err := t.Wait(false); err == nil; stop, err = t.Wait(false) {
				_ = stop.Thread.Continue()
			}
			_, _ = t.ExitStatus()
		}
		return nil, fmt.Errorf("attaching to it: %w", err)
	}
	return t, nil
}

// seize trades PTRACE_TRACEME, which is all that Go offers, for PTRACE_SEIZE,
// without which job control cannot work. SIGSTOP holds the program meanwhile,
// and other signals stay pending.
func (t *Tracer) seize() error {
	thread := Thread(t.root)
	if err := t.await(unix.SIGTRAP); err != nil {
		return err
	}
	blocked, err := thread.Blocked()
	if err != nil {
		return err
	}
	if err := thread.SetBlocked(^SetOf(unix.SIGCONT)); err != nil {
		return err
	}
	if err := thread.Detach(unix.SIGSTOP); err != nil {
		return err
	}
	if _, err := t.nextStartupStop(); err != nil {
		return err
	}
	if err := thread.request(unix.PTRACE_SEIZE, options); errors.Is(err, unix.EPERM) {
		return fmt.Errorf("%w (tracing needs permission to read the program's file)", unix.EPERM)
	} else if err != nil {
		return err
	}
	if err := unix.Kill(t.root, unix.SIGCONT); err != nil {
		return err
	}
	if err := t.await(unix.SIGCONT); err != nil {
		return err
	}
	return thread.SetBlocked(blocked)
}

// await resumes the program until it stops for a signal that is already due.
func (t *Tracer) await(due unix.Signal) error {
	for {
		stop, err := t.nextStartupStop()
		if err != nil || stop.Kind == Signal && stop.Signal == due {
			return err
		}
		if err := stop.Thread.Continue(); err != nil {
			return err
		}
	}
}

func (t *Tracer) nextStartupStop() (Stop, error) {
	_, status, err := wait(t.root, unix.WALL|unix.WUNTRACED)
	if err != nil {
		return Stop{}, err
	}
	stop := classify(t.root, status)
	if stop.Kind == Gone {
		t.status, t.reaped = status, true
		return stop, errors.New("it ended before its first instruction")
	}
	return stop, nil
}
