package tracee

import (
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// A file is what matters of a descriptor to a call that has blocked on it.
type file struct {
	known       bool
	nonblocking bool
	pipe        bool // or a terminal
	endless     bool // such as /dev/zero
	stream      bool // a socket of that type
	local       bool // a Unix socket
	broken      bool // the call would end with an error, which is the next one's to report
	timeout     time.Duration
	least       uint64 // how many bytes a read waits for
	queued      uint64 // in a pipe
}

// describe looks at a copy of one of the thread's descriptors, which needs Linux 5.6.
// events says whether it is being read or written.
func (t *Thread) describe(number int, events int16) (f file) {
	process, err := unix.PidfdOpen(t.Process.PID, 0)
	if err != nil {
		return f
	}
	defer unix.Close(process)
	// Closing a copy of any other file may flush it.
	var stat unix.Stat_t
	if f.known = unix.Stat(t.ID.Path("fd/"+strconv.Itoa(number)), &stat) == nil; f.known && stat.Mode&unix.S_IFMT == unix.S_IFREG {
		return f
	}
	fd, err := unix.PidfdGetfd(process, number, 0)
	if f.known = err == nil; !f.known {
		return f
	}
	defer unix.Close(fd)
	flags, _ := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)
	f.nonblocking = flags&unix.O_NONBLOCK != 0
	switch stat.Mode & unix.S_IFMT {
	case unix.S_IFIFO:
		queued, _ := unix.IoctlGetUint32(fd, unix.TIOCINQ)
		f.pipe, f.queued = true, uint64(queued)
	case unix.S_IFCHR:
		const memoryDevices, zero, random, urandom = 1, 5, 8, 9
		device := uint64(stat.Rdev) //nolint:unconvert // not on every CPU
		if mode, err := unix.IoctlGetTermios(fd, unix.TCGETS); err == nil {
			f.pipe, f.least = true, leastOfTerminal(device, mode)
		}
		f.endless = unix.Major(device) == memoryDevices && slices.Contains([]uint32{zero, random, urandom}, unix.Minor(device))
	case unix.S_IFSOCK:
		kind, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_TYPE)
		domain, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_DOMAIN)
		f.stream, f.local = kind == unix.SOCK_STREAM, domain == unix.AF_UNIX
		if least, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVLOWAT); f.stream {
			f.least = uint64(least)
		}
		option := unix.SO_RCVTIMEO
		if events == unix.POLLOUT {
			option = unix.SO_SNDTIMEO
		}
		if timeout, err := unix.GetsockoptTimeval(fd, unix.SOL_SOCKET, option); err == nil {
			f.timeout = time.Duration(timeout.Nano())
		}
	}
	polled := []unix.PollFd{{Fd: int32(fd)}}
	if f.pipe || f.stream {
		_, _ = unix.Poll(polled, 0)
	}
	f.broken = polled[0].Revents&unix.POLLERR != 0 || polled[0].Revents&unix.POLLHUP != 0 && events == unix.POLLOUT
	return f
}

func leastOfTerminal(device uint64, mode *unix.Termios) uint64 {
	// A master shows the mode of its other end, and the kernel waits for one chunk at most.
	const chunk = 64
	if isMaster := device == unix.Mkdev(5, 2); isMaster || mode.Lflag&unix.ICANON != 0 || mode.Cc[unix.VTIME] != 0 {
		return 0
	}
	return min(uint64(mode.Cc[unix.VMIN]), chunk)
}
