package ptrace

import (
	"errors"
	"io/fs"

	"golang.org/x/sys/unix"
)

// ErrNoProgram means that a process has no thread with an address space.
// [IsGone] is true of it.
var ErrNoProgram error = noProgramError{}

type noProgramError struct{}

func (noProgramError) Error() string { return "it has ended, or is a kernel thread" }

func (noProgramError) Unwrap() error { return unix.ESRCH }

// ThroughLiving calls use with the thread or, if that has ended, with the oldest of
// its process that has not: the files in /proc of an ended thread show nothing.
func (t Thread) ThroughLiving(use func(Thread) error) error {
	if err := use(t); !t.endedWith(err) {
		return err
	}
	for range 8 { // all of a list may end before we get to them
		threads, _ := t.Siblings()
		for _, thread := range threads {
			if err := use(thread); !thread.endedWith(err) {
				return err
			}
		}
	}
	return ErrNoProgram
}

// endedWith reports whether err comes from the end of the thread. The files of a
// zombie belong to root.
func (t Thread) endedWith(err error) bool {
	return IsGone(err) || errors.Is(err, fs.ErrPermission) && t.HasEnded()
}
