package ptrace

import (
	"os"
	"strconv"
	"strings"
)

// FreeBelow returns the highest address below limit at which size bytes can be
// mapped with some room on both sides, or 0.
func (t Thread) FreeBelow(limit, size uint64) (found uint64) {
	const room = 1 << 20
	text, _ := os.ReadFile(t.Path("maps"))
	var previousEnd uint64
	for line := range strings.Lines(string(text)) {
		bounds, _, _ := strings.Cut(line, " ")
		first, last, _ := strings.Cut(bounds, "-")
		start, _ := strconv.ParseUint(first, 16, 64)
		if start > limit {
			break
		}
		if start >= previousEnd+size+2*room {
			found = start - size - room
		}
		previousEnd, _ = strconv.ParseUint(last, 16, 64)
	}
	return found
}

// SharesIPC reports whether System V IDs mean the same to the thread as to us.
// It assumes so if the kernel won't say.
func (t Thread) SharesIPC() bool {
	ours, ourErr := os.Readlink("/proc/self/ns/ipc")
	theirs, theirErr := os.Readlink(t.Path("ns/ipc"))
	return ourErr != nil || theirErr != nil || ours == theirs
}
