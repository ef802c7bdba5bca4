// Package standin holds what the commands that run a program have in common:
// finding it, passing signals on to it, and creating the file about it.
package standin

import (
	"errors"
	"fmt"
	"io/fs"
	"os/exec"
	"syscall"
)

// FindProgram looks a program up as a shell does.
func FindProgram(name string) (string, error) {
	path, err := exec.LookPath(name)
	if err == nil || errors.Is(err, exec.ErrDot) { // a shell would run that too
		return path, nil
	}
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err) // the wrappers only repeat the name
	}
	return "", fmt.Errorf("cannot run %s: %w", name, err)
}

// StartError explains why the program at path did not start.
func StartError(path string, err error) error {
	var hint string
	switch {
	case errors.Is(err, fs.ErrNotExist):
		hint = " (the file exists, so its #! interpreter or dynamic loader is missing)"
	case errors.Is(err, syscall.ENOEXEC):
		hint = " (it is neither a Linux program for this machine nor a script that starts with #!)"
	}
	return fmt.Errorf("cannot run %s: %w%s", path, err, hint)
}
