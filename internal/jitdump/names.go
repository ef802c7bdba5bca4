package jitdump

import (
	"path"
	"strings"

	"github.com/backtrail/backtrail/internal/regular"
)

// IsLog reports whether a recorded path is that of a log: jit-PID.dump. A
// compiler maps its log as code, so that the recording names it.
func IsLog(recorded string) bool {
	return isNumbered(regular.Undeleted(recorded), "jit-", ".dump")
}

// IsInjected reports whether a recorded path is that of a file which perf inject
// --jit has made of one function in a log: jitted-PID-INDEX.so.
func IsInjected(recorded string) bool { return isNumbered(recorded, "jitted-", ".so") }

func isNumbered(recorded, prefix, suffix string) bool {
	if !strings.HasSuffix(recorded, suffix) {
		return false
	}
	rest, ok := strings.CutPrefix(path.Base(recorded), prefix)
	return ok && '0' <= rest[0] && rest[0] <= '9'
}
