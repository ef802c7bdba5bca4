//go:build linux && amd64

package bench

import (
	"bytes"
	"testing"

	"github.com/backtrail/backtrail/internal/coretest"
	"github.com/backtrail/backtrail/internal/testenv"
)

// BenchmarkStack gives the time of the whole command as a multiple of eu-stack's,
// so lower is better. Unless asked, eu-stack reads no lines.
func BenchmarkStack(b *testing.B) {
	b.Setenv("CGO_ENABLED", "0") // as it is released: linking the C library adds to the start
	backtrail, euStack := buildBacktrail(b), testenv.Tool(b, "eu-stack")
	exe := testenv.Compile(b, "gcc", "crash", "-O2", "-g", "-pthread", coretest.Source())
	for _, c := range []struct {
		name, how    string
		ours, theirs []string
		runs         int
	}{
		{"one-thread", "abort", nil, nil, 50},
		{"five-threads", "threads", nil, nil, 50},
		{"all-source", "threads", []string{"--source", "all"}, []string{"-s", "-i"}, 10},
	} {
		b.Run(c.name, func(b *testing.B) {
			core := coretest.Crash(b, exe, c.how)
			var ours, theirs fastest
			for b.Loop() {
				for range c.runs {
					ours.add(measure(b, 0, append([]string{backtrail, "stack", core}, c.ours...)...))
					theirs.add(measure(b, 0, append([]string{euStack, "--core", core}, c.theirs...)...))
				}
			}
			if !bytes.Contains(ours.stdout, []byte(" main ")) || bytes.Contains(ours.stdout, []byte("incomplete")) {
				b.Fatalf("the stacks are not complete:\n%s", ours.stdout)
			}
			b.ReportMetric(ours.wall.Seconds()*1e3, "ms")
			b.ReportMetric(ratio(ours.wall, theirs.wall), "wall/eu-stack")
			b.ReportMetric(ratio(ours.cpu, theirs.cpu), "cpu/eu-stack")
		})
	}
}
