package ptrace

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// Refusal returns EPERM with the likely reason that a process may not be traced.
func Refusal(status Status) error {
	return fmt.Errorf("%w %s", unix.EPERM, whyForbidden(status))
}
