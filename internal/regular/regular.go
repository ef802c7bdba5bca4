// Package regular opens the files that a recording names. Such a path may lead
// anywhere, and opening or reading a device, a pipe or one of the kernel's own
// files can block for ever or have side effects.
package regular

import (
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"
)

// Open opens a file for reading if it holds stored bytes. It looks before it
// opens, and looks again in case the path was swapped meanwhile.
func Open(path string) (*os.File, fs.FileInfo, error) {
	if info, err := os.Stat(path); err == nil {
		if err := check(path, info, isKernelPath(path)); err != nil {
			return nil, nil, err
		}
	}
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK|noTerminal, 0)
	if err != nil {
		return nil, nil, err
	}
	info, err := file.Stat()
	if err == nil {
		err = check(path, info, isKernelFile(file))
	}
	if err != nil {
		file.Close()
		return nil, nil, err
	}
	return file, info, nil
}

// ReadFile returns the contents of a file that [Open] accepts and that has at
// most limit bytes.
func ReadFile(path string, limit int64) ([]byte, error) {
	file, info, err := Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if info.Size() > limit {
		return nil, fmt.Errorf("%s has %d bytes, and at most %d are read", path, info.Size(), limit)
	}
	data := make([]byte, info.Size())
	if _, err := io.ReadFull(file, data); err != nil {
		return nil, fmt.Errorf("reading %s: %w", path, err)
	}
	return data, nil
}

func check(path string, info fs.FileInfo, ofKernel bool) error {
	kind := "a device"
	switch mode := info.Mode(); {
	case mode.IsRegular() && !ofKernel:
		return nil
	case mode.IsRegular():
		kind = "made up by the kernel"
	case mode.IsDir():
		kind = "a directory"
	case mode&fs.ModeNamedPipe != 0:
		kind = "a pipe"
	case mode&fs.ModeSocket != 0:
		kind = "a socket"
	}
	return fmt.Errorf("%s is %s, not a regular file", path, kind)
}
