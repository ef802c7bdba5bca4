package tracee

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/internal/linux/launch"
	"github.com/backtrail/backtrail/internal/linux/ptrace"
	"github.com/backtrail/backtrail/internal/linux/signals"
)

const following = unix.PTRACE_O_TRACESYSGOOD |
	unix.PTRACE_O_TRACECLONE | unix.PTRACE_O_TRACEFORK | unix.PTRACE_O_TRACEVFORK |
	unix.PTRACE_O_TRACEEXEC | unix.PTRACE_O_TRACEEXIT

// We stand in for a program that we started, so what kills us kills that too.
const options = following | unix.PTRACE_O_EXITKILL

// Start runs the program at path. Its thread is [Born], and then [Paused] before its
// first instruction, unless the tree is Untraced.
func Start(path string, argv []string, stdio [3]*os.File) (*Tree, error) {
	if err := ptrace.CheckProc(); err != nil {
		return nil, err
	}
	untraced := needsRights(ptrace.Thread(unix.Gettid()), path)
	pid, err := launch.Start(path, argv, stdio, untraced == nil)
	if errors.Is(err, unix.EPERM) {
		return nil, fmt.Errorf("%w (ptrace may be forbidden by kernel.yama.ptrace_scope or a seccomp profile, or backtrail is itself being traced)", err)
	} else if err != nil {
		return nil, err
	}
	t := newTree(pid, os.Getpid())
	if t.Untraced = untraced; untraced == nil {
		if err := t.seizeFirst(); err != nil {
			t.Kill()
			return nil, fmt.Errorf("attaching to it: %w", err)
		}
	}
	t.startAlarm()
	return t, nil
}

// Kill ends a program that has run none of its own code.
func (t *Tree) Kill() {
	if !t.reaped {
		_ = unix.Kill(t.root, unix.SIGKILL)
	}
	for !t.reaped {
		if s, err := t.wait(ptrace.Thread(t.root), unix.WALL); err == nil {
			_ = s.id.Continue()
		} else if !errors.Is(err, unix.EINTR) {
			break
		}
	}
	t.events, t.queue = nil, nil
}

// seizeFirst trades PTRACE_TRACEME, which is all that Go offers, for PTRACE_SEIZE,
// without which job control cannot work. SIGSTOP holds the program meanwhile,
// and other signals stay pending.
func (t *Tree) seizeFirst() error {
	id := ptrace.Thread(t.root)
	if err := t.runUntil(unix.SIGTRAP); err != nil {
		return err
	}
	blocked, err := id.Blocked()
	if err != nil {
		return err
	}
	if err := id.SetBlocked(^signals.SetOf(unix.SIGCONT)); err != nil {
		return err
	}
	if err := id.Detach(unix.SIGSTOP); err != nil {
		return err
	}
	if _, err := t.nextStartupStop(); err != nil {
		return err
	}
	if err := id.Seize(options); errors.Is(err, unix.EPERM) {
		return fmt.Errorf("%w (tracing needs permission to read the program's file)", unix.EPERM)
	} else if err != nil {
		return err
	}
	if err := unix.Kill(t.root, unix.SIGCONT); err != nil {
		return err
	}
	if err := t.runUntil(unix.SIGCONT); err != nil {
		return err
	}
	t.Root.program = openProgram(id)
	t.add(id, t.Root, nil)
	t.enqueue(stop{id: id, kind: Paused})
	return id.SetBlocked(blocked)
}

// runUntil resumes the program until it stops for a signal that is already due.
func (t *Tree) runUntil(due unix.Signal) error {
	for {
		s, err := t.nextStartupStop()
		if err != nil || s.kind == Signal && s.signal == due {
			return err
		}
		if err := s.id.Continue(); err != nil {
			return err
		}
	}
}

func (t *Tree) nextStartupStop() (stop, error) {
	for {
		s, err := t.wait(ptrace.Thread(t.root), unix.WALL|unix.WUNTRACED)
		if s.kind == Gone {
			return s, errors.New("it ended before its first instruction")
		} else if !errors.Is(err, unix.EINTR) {
			return s, err
		}
	}
}
