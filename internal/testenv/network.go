package testenv

import (
	"os"
	"strings"
)

// A user's debuginfod settings would send tests, and the tools that they run, to
// the network, and give names to programs that tests have stripped.
func init() {
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "DEBUGINFOD_") {
			_ = os.Unsetenv(name)
		}
	}
}
