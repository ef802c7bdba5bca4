//go:build !linux

package ending

import (
	"os"
	"slices"
	"syscall"
)

// dumping holds the signals at which Go lists its goroutines. It passes on a fault only if a process sent it.
var dumping = []os.Signal{syscall.SIGQUIT, syscall.SIGABRT, syscall.SIGILL, syscall.SIGTRAP, syscall.SIGBUS, syscall.SIGFPE, syscall.SIGSEGV}

// restoreDefault reports whether the signal will now end the process with no output.
func restoreDefault(sig syscall.Signal) bool { return !slices.Contains(dumping, os.Signal(sig)) }
