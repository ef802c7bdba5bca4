//go:build !linux

package standin

import (
	"errors"
	"io/fs"
	"os"
)

// Nameless fails on this system.
func Nameless() (*os.File, string, error) { return nil, "", errors.New("recording needs Linux") }

func openNameless(string, fs.FileInfo) (*os.File, error) { return nil, nil }

// Undisturbed calls work.
func Undisturbed(work func()) { work() }
