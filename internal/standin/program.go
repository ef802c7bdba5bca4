// Package standin holds what the commands that run a program have in common:
// finding it, passing signals on to it, and creating the file about it.
package standin

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"strings"
	"syscall"
)

// defaultPath is where the C library looks when PATH is not set.
const defaultPath = "/bin:/usr/bin"

// FindProgram looks a program up as execvp does.
func FindProgram(name string) (string, error) {
	path, err := name, exec.ErrNotFound
	if strings.Contains(name, "/") {
		err = checkProgram(name)
	} else if name != "" {
		path, err = searchPath(name)
	}
	if err != nil {
		return "", fmt.Errorf("cannot run %s: %w", name, err)
	}
	return path, nil
}

func searchPath(name string) (string, error) {
	folders, isSet := os.LookupEnv("PATH")
	if !isSet {
		folders = defaultPath
	}
	failure := exec.ErrNotFound
	for folder := range strings.SplitSeq(folders, ":") {
		if folder == "" {
			folder = "."
		}
		path := folder + "/" + name
		if err := checkProgram(path); err == nil {
			return path, nil
		} else if _, statErr := os.Stat(path); statErr == nil && errors.Is(err, fs.ErrPermission) {
			failure = err
		}
	}
	return "", failure
}

func checkProgram(path string) error {
	_, err := exec.LookPath(path)
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err) // the wrappers only repeat the name
	}
	return err
}

// StartError explains why the program at path did not start.
func StartError(path string, err error) error {
	var hint string
	switch {
	case errors.Is(err, fs.ErrNotExist):
		hint = " (the file exists, so its #! interpreter or dynamic loader is missing)"
	case errors.Is(err, syscall.ENOEXEC):
		hint = " (it is neither a Linux program for this machine nor a script)"
	}
	return fmt.Errorf("cannot run %s: %w%s", path, err, hint)
}
