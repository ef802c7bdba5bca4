//go:build unix

package spool

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// isWritable waits until a small write to file would not, or until the time is up.
func isWritable(file *os.File, timeout time.Duration) bool {
	ready := 1 // the write will tell what is wrong
	if conn, err := file.SyscallConn(); err == nil {
		_ = conn.Control(func(fd uintptr) {
			ready, _ = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLOUT}}, int(timeout.Milliseconds()))
		})
	}
	return ready > 0
}
