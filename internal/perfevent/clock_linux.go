package perfevent

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// UseClock makes an event stamp its records by the clock of [Now].
func UseClock(attr *unix.PerfEventAttr) {
	attr.Bits |= unix.PerfBitUseClockID
	attr.Clockid = unix.CLOCK_MONOTONIC
}

// Now reads the clock that stamps records: CLOCK_MONOTONIC as it is outside any time namespace.
func Now() uint64 {
	offset := namespaceOffset()
	var now unix.Timespec
	// It cannot fail or block. A call that the runtime knows of would wake its monitor.
	_, _, _ = unix.RawSyscall(unix.SYS_CLOCK_GETTIME, unix.CLOCK_MONOTONIC, uintptr(unsafe.Pointer(&now)), 0)
	return uint64(now.Nano() - offset)
}

// namespaceOffset returns the nanoseconds that our time namespace adds to the clock.
var namespaceOffset = sync.OnceValue(func() int64 {
	// The file is about our children's namespace. Older kernels leave a process out of one that it has made.
	own, _ := os.Readlink("/proc/self/ns/time")
	if theirs, _ := os.Readlink("/proc/self/ns/time_for_children"); own != theirs {
		return 0
	}
	offsets, _ := os.ReadFile("/proc/self/timens_offsets") // a kernel without it has no such namespaces
	for line := range strings.Lines(string(offsets)) {
		var seconds, nanoseconds int64
		if _, err := fmt.Sscanf(line, "monotonic %d %d", &seconds, &nanoseconds); err == nil {
			return seconds*1e9 + nanoseconds
		}
	}
	return 0
})
