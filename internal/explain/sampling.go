package explain

import (
	"fmt"
	"strings"

	"github.com/backtrail/backtrail/calls"
	"github.com/backtrail/backtrail/internal/text"
)

// Sampling says how many of a profile's stacks are complete, and why the others ended.
func Sampling(tree *calls.Tree) string {
	var b strings.Builder
	s, samples := tree.Sampling, tree.Root.Total
	if s.Unfiltered != 0 {
		fmt.Fprintf(&b, "%s of ", text.Count(samples))
		samples = s.Unfiltered
	}
	b.WriteString(text.Counted(samples, "sample"))
	if s.Event != "" {
		fmt.Fprintf(&b, " of %s", text.Printable(s.Event))
	}
	if s.Frequency != 0 {
		fmt.Fprintf(&b, " at %s Hz", text.Count(s.Frequency))
	}
	fmt.Fprintf(&b, " in %s", text.Counted(uint64(tree.Threads), "thread"))
	if s.Lost != 0 {
		fmt.Fprintf(&b, "; %s more lost", text.Count(s.Lost))
	}
	b.WriteByte('\n')
	if samples == 0 {
		return b.String()
	}
	// Rounding down keeps 100.0% for when all are.
	fmt.Fprintf(&b, "%s complete (%.1f%%)\n", text.Counted(s.Complete, "stack"), float64(1000*s.Complete/samples)/10)
	for _, end := range s.Ends {
		fmt.Fprintf(&b, "%s: %s\n", text.Counted(end.Count, "stack"), text.Printable(end.Reason))
	}
	return b.String()
}
