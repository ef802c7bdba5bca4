package standin

import (
	"fmt"
	"io/fs"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// Nameless returns a temporary file that is gone once it is closed, however this
// process ends, and a path by which [Create] and others reach it until then.
func Nameless() (file *os.File, path string, err error) {
	file, err = os.OpenFile(os.TempDir(), os.O_RDWR|unix.O_TMPFILE, 0o600)
	if err != nil { // not every file system has those
		if file, err = os.CreateTemp("", "backtrail-*"); err != nil {
			return nil, "", fmt.Errorf("cannot make a temporary file (TMPDIR says where): %w", err)
		}
		_ = os.Remove(file.Name())
	}
	return file, fmt.Sprintf("/proc/self/fd/%d", file.Fd()), nil
}

// openNameless returns nil, with no error, for a file that has a name.
func openNameless(path string, info fs.FileInfo) (*os.File, error) {
	if stat, ok := info.Sys().(*syscall.Stat_t); !ok || stat.Nlink != 0 || !info.Mode().IsRegular() {
		return nil, nil
	}
	fd, err := unix.Open(path, unix.O_WRONLY|unix.O_TRUNC|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return os.NewFile(uintptr(fd), "a temporary file"), nil
}
