package ending

import (
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// dumping holds the signals at which Go lists its goroutines. It passes on a fault only if a process sent it.
var dumping = []os.Signal{
	unix.SIGQUIT, unix.SIGABRT, unix.SIGILL, unix.SIGTRAP, unix.SIGBUS, unix.SIGFPE, unix.SIGSEGV, unix.SIGSTKFLT, unix.SIGSYS,
}

// restoreDefault reports whether the signal will now end the process, with no output and no core file.
func restoreDefault(sig unix.Signal) bool {
	const setSize = 8
	var action [4]uint64
	_, _, errno := unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(sig), uintptr(unsafe.Pointer(&action)), 0, setSize, 0, 0)
	return errno == 0 && unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0) == nil
}
