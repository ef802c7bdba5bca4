//go:build linux && amd64

package bench

import (
	"bytes"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/backtrail/backtrail/internal/testenv"
)

var profiledWorkloads = []string{"sqlite", "lua"}

// countStacks returns what report says of a profile.
func countStacks(b *testing.B, backtrail, path string) (samples, complete float64) {
	out := testenv.Output(b, backtrail, "report", path, "--limit", "1")
	found := regexp.MustCompile(`^([\d,]+) samples.*\n([\d,]+) stacks? complete`).FindStringSubmatch(string(out))
	if found == nil {
		b.Fatalf("report printed %s", out)
	}
	samples, _ = strconv.ParseFloat(strings.ReplaceAll(found[1], ",", ""), 64)
	complete, _ = strconv.ParseFloat(strings.ReplaceAll(found[2], ",", ""), 64)
	return samples, complete
}

// BenchmarkProfile gives what profile adds with its default flags, from its start to
// its exit: to the elapsed time, and to the CPU time of profiler plus program.
func BenchmarkProfile(b *testing.B) {
	w, backtrail := newWorkloads(b), buildBacktrail(b)
	for _, name := range profiledWorkloads {
		b.Run(name, func(b *testing.B) {
			var native, ours fastest
			var samples, complete float64
			path := w.file("profile.data")
			for b.Loop() {
				for range 10 {
					native.add(measure(b, 0, w.script, w.dir, name))
					ours.add(measure(b, 0, w.script, w.dir, name, backtrail, "profile", "-o", path, "--"))
					all, whole := countStacks(b, backtrail, path)
					samples, complete = samples+all, complete+whole
				}
			}
			expectSameOutput(b, ours.cost, native.cost)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(100*(ratio(ours.wall, native.wall)-1), "%-more-time")
			b.ReportMetric(100*(ratio(ours.cpu, native.cpu)-1), "%-more-cpu")
			b.ReportMetric(100*complete/samples, "%-complete")
		})
	}
}

// BenchmarkUnwindPerfFile says how many times less CPU time report takes than perf
// script, start-up included, for a file from perf record --call-graph dwarf. Lean
// perf prints only addresses and symbols, and looks for no inlined functions.
func BenchmarkUnwindPerfFile(b *testing.B) {
	w, backtrail, perf := newWorkloads(b), buildBacktrail(b), testenv.Tool(b, "perf")
	b.Setenv("PERF_BUILDID_DIR", b.TempDir())
	for _, name := range profiledWorkloads {
		b.Run(name, func(b *testing.B) {
			path := w.file("dwarf.data")
			measure(b, 0, w.script, w.dir, name, perf, "record", "-q", "-N", "-e", "cpu-clock:u", "-F", "10000", "--call-graph", "dwarf,32768", "-o", path, "--")
			var ours, theirs, plain fastest
			for b.Loop() {
				for range 3 {
					ours.add(measure(b, 1, backtrail, "report", path, "--format", "folded"))
					theirs.add(measure(b, 1, perf, "script", "-i", path, "--no-inline", "-F", "ip,sym"))
				}
				plain.add(measure(b, 1, perf, "script", "-i", path))
			}
			samples, complete := countStacks(b, backtrail, path)
			if printed := bytes.Count(theirs.stdout, []byte("\n\n")); float64(printed) < 0.99*samples {
				b.Fatalf("perf printed %d stacks of %v", printed, samples)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(ratio(plain.cpu, ours.cpu), "x-faster-than-perf")
			b.ReportMetric(ratio(theirs.cpu, ours.cpu), "x-faster-than-lean-perf")
			b.ReportMetric(ours.cpu.Seconds()*1e6/samples, "µs/sample")
			b.ReportMetric(100*complete/samples, "%-complete")
			b.ReportMetric(samples, "samples")
		})
	}
}
