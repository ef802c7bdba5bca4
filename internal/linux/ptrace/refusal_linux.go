package ptrace

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// Refusal returns EPERM with the likely reason that a process may not be traced.
func Refusal(status Status) error {
	return fmt.Errorf("%w %s", unix.EPERM, whyForbidden(status))
}

// whyForbidden gives the cause and the remedy.
func whyForbidden(status Status) string {
	text, _ := os.ReadFile("/proc/sys/kernel/yama/ptrace_scope")
	switch scope, user := strings.TrimSpace(string(text)), os.Geteuid(); {
	case user != 0 && int(status.EffectiveUID) != user:
		return "(it belongs to another user): run as that user or as root"
	case scope == "3":
		return "(kernel.yama.ptrace_scope is 3): only a reboot lowers that, so use a core instead"
	case user != 0 && scope != "" && scope != "0":
		return "(kernel.yama.ptrace_scope is " + scope + "): run as root, or set that to 0"
	}
	return "(it is a kernel thread or not dumpable, or a security policy forbids ptrace): run as root, with CAP_SYS_PTRACE if this is a container"
}

// CheckProc makes sure that process IDs mean the same in /proc as in system calls.
func CheckProc() error {
	switch self, err := readStatus("/proc/self/status"); {
	case err == nil && self.Depth == 0:
		return nil
	case exists("/proc/1/status") || exists("/proc/sys"):
		return errors.New("/proc shows another PID namespace than backtrail's: mount one for this namespace, as unshare --mount-proc does")
	}
	return errors.New("/proc is not mounted, and backtrail needs it to look into a process")
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
