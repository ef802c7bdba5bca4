package trial

import (
	"errors"
	"fmt"
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

// Install makes the program runnable: from memory, or from a temporary
// file where vm.memfd_noexec forbids that.
func Install() (path string, remove func(), err error) {
	if runtime.GOARCH != "amd64" {
		return "", nil, fmt.Errorf("%w: recording needs x86-64, and this is %s", errors.ErrUnsupported, runtime.GOARCH)
	}
	if fd, err := unix.MemfdCreate("trial", unix.MFD_CLOEXEC); err == nil {
		path = fmt.Sprintf("/proc/self/fd/%d", fd)
		if _, err := unix.Write(fd, Program()); err == nil && unix.Access(path, unix.X_OK) == nil {
			return path, func() { _ = unix.Close(fd) }, nil
		}
		_ = unix.Close(fd)
	}
	dir, err := os.MkdirTemp("", "backtrail-")
	if err != nil {
		return "", nil, err
	}
	remove = func() { _ = os.RemoveAll(dir) }
	if err := os.WriteFile(dir+"/trial", Program(), 0o700); err != nil {
		remove()
		return "", nil, err
	}
	return dir + "/trial", remove, nil
}
