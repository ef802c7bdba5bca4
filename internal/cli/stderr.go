package cli

import (
	"context"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/backtrail/backtrail/internal/base/spool"
)

// stderrPatience is how long our last messages wait for a reader that takes none.
const stderrPatience = time.Second

// spoolStderr keeps a reader of our messages, or a terminal stopped by Ctrl-S, from
// holding up a command that attaches to a process.
func spoolStderr(cmd *cobra.Command) { cmd.Root().SetErr(spool.New(cmd.ErrOrStderr())) }

func flushStderr(root *cobra.Command) {
	if s, ok := root.ErrOrStderr().(*spool.Spool); ok {
		_, _ = s.Close(context.Background(), stderrPatience)
	}
}

// unspooled returns the writer behind w.
func unspooled(w io.Writer) io.Writer {
	if s, ok := w.(*spool.Spool); ok {
		return s.Target()
	}
	return w
}
