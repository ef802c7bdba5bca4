package cli

import (
	"runtime"

	"golang.org/x/sys/unix"
)

// useHugePages asks for them for the start of the heap. In a virtual machine, faulting
// in small pages takes a fifth of the time of reading a short trace.
func useHugePages() {
	// A large block starts on a page, and stays untouched until it is collected and used again.
	_ = unix.Madvise(make([]byte, 24<<20), unix.MADV_HUGEPAGE) // the kernel may have none
	runtime.GC()
}
