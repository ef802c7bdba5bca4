package launch

import (
	"os"
	"runtime"
	"syscall"
)

// Start runs the program at path as a child of the calling thread, with our
// environment and inheritable descriptors. If traced, the child has called
// PTRACE_TRACEME, and stops with SIGTRAP after its exec.
func Start(path string, argv []string, stdio [3]*os.File, traced bool) (pid int, err error) {
	defer runtime.KeepAlive(stdio)
	return syscall.ForkExec(path, argv, &syscall.ProcAttr{
		Env:   os.Environ(),
		Files: []uintptr{stdio[0].Fd(), stdio[1].Fd(), stdio[2].Fd()},
		Sys:   &syscall.SysProcAttr{Ptrace: traced},
	})
}
