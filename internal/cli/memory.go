package cli

import (
	"fmt"
	"os"
	"sync/atomic"

	"github.com/backtrail/backtrail/internal/outfile"
)

// programs counts the programs that this process has run or attached to, and
// those of them that still depend on it.
var programs struct{ begun, tended atomic.Int32 }

// tend keeps a lack of memory from ending this process until done is called.
// Reading a trace fails then, and so a recorder lets its program go.
func tend() (done func()) {
	programs.begun.Add(1)
	programs.tended.Add(1)
	return func() { programs.tended.Add(-1) }
}

func exitOutOfMemory(err error) {
	if programs.tended.Load() > 0 {
		return
	}
	status := exitFailure
	if programs.begun.Load() > 0 {
		status = exitRecorderFail
	}
	outfile.Abandon()
	fmt.Fprintf(os.Stderr, "backtrail: %v\n", err)
	os.Exit(status)
}
