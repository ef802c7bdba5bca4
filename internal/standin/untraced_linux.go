package standin

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/internal/linux/launch"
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

// StandInFor stands in for the child that start leaves running untraced.
func (r *Relay) StandInFor(start func() (pid int, err error)) (pid int, err error) {
	r.prepare()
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
