package coretest

import (
	"os/exec"
	"sync"
	"syscall"
)

var limitMu sync.Mutex

// startWithCores raises our own limit for as long as the child takes to inherit
// it. A shell could do it, but a guest kernel's tests have none.
func startWithCores(cmd *exec.Cmd) error {
	limitMu.Lock()
	defer limitMu.Unlock()
	var limit syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_CORE, &limit) == nil {
		_ = syscall.Setrlimit(syscall.RLIMIT_CORE, &syscall.Rlimit{Cur: limit.Max, Max: limit.Max})
		defer func() { _ = syscall.Setrlimit(syscall.RLIMIT_CORE, &limit) }()
	}
	return cmd.Start()
}
