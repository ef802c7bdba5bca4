package report

import (
	"bufio"
	"fmt"
	"io"

	"github.com/backtrail/backtrail/calls"
	"github.com/backtrail/backtrail/internal/text"
)

// maxStackFrames keeps a stack overflow from filling the screen.
const maxStackFrames = 24

// WriteStack writes a call stack, innermost first.
func WriteStack(w io.Writer, stack []*calls.Function, options Options) error {
	out := bufio.NewWriter(w)
	for i, f := range stack {
		if i == maxStackFrames {
			fmt.Fprintf(out, "  and %s\n", counted(uint64(len(stack)-i), "more frame"))
			break
		}
		module := text.Printable(f.Module.Name())
		room := 0
		if options.Width > 0 {
			room = max(options.Width-len(module)-len("  #10  ()"), minNameWidth)
		}
		fmt.Fprintf(out, "  #%-2d %s (%s)\n", i, fit(f, room), module)
	}
	return out.Flush()
}
