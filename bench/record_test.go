//go:build linux && amd64

package bench

import (
	"bytes"
	"encoding/json"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"

	"github.com/backtrail/backtrail/internal/testenv"
)

var workloadNames = []string{"gzip", "sqlite", "lua", "python", "sort", "xz"}

// workloads runs the script that BACKTRAIL_WORKLOAD names.
type workloads struct{ script, dir string }

func newWorkloads(b *testing.B) workloads {
	w := workloads{os.Getenv("BACKTRAIL_WORKLOAD"), b.TempDir()}
	if w.script == "" {
		testenv.Missing(b, "the workload script (set BACKTRAIL_WORKLOAD)")
	}
	testenv.Output(b, w.script, w.dir, "make")
	return w
}

func (w workloads) file(name string) string { return filepath.Join(w.dir, name) }

// measure runs a workload under prefix, and keeps the cost if it is the lowest CPU time yet.
func (w workloads) measure(b *testing.B, best *cost, name string, prefix ...string) {
	best.keepCheaper(measure(b, 0, append([]string{w.script, w.dir, name}, prefix...)...))
}

func (c *cost) keepCheaper(other cost) {
	if c.cpu == 0 || other.cpu < c.cpu {
		*c = other
	}
}

func (w workloads) callgrind(b *testing.B) []string {
	return []string{testenv.Tool(b, "valgrind"), "-q", "--tool=callgrind", "--callgrind-out-file=" + w.file("callgrind.out")}
}

// ratios holds each metric's value for each workload.
type ratios map[string][]float64

func (r ratios) report(b *testing.B, unit string, value float64) {
	r[unit] = append(r[unit], value)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(value, unit)
}

// reportMeans adds a row, unless some workloads were left out.
func (r ratios) reportMeans(b *testing.B) {
	b.Run("geomean", func(b *testing.B) {
		b.ReportMetric(0, "ns/op")
		for unit, values := range r {
			if len(values) < len(workloadNames) {
				b.Skip("needs all workloads")
			}
			product := 1.0
			for _, value := range values {
				product *= value
			}
			b.ReportMetric(math.Pow(product, 1/float64(len(values))), unit)
		}
	})
}

func expectSameOutput(b *testing.B, got, want cost) {
	if !bytes.Equal(got.stdout, want.stdout) {
		b.Fatal("recording changed the output")
	}
}

// BenchmarkRecord gives the CPU time of recorder plus program, as a multiple of native.
func BenchmarkRecord(b *testing.B) {
	w, backtrail, valgrind, all := newWorkloads(b), buildBacktrail(b), testenv.Tool(b, "valgrind"), ratios{}
	for _, name := range workloadNames {
		b.Run(name, func(b *testing.B) {
			var native, ours, theirs cost
			for b.Loop() {
				for range 3 {
					w.measure(b, &native, name)
					w.measure(b, &ours, name, backtrail, "record", "--engine", "soft", "--last", "16M", "-o", w.file("last.data"), "--")
				}
				w.measure(b, &theirs, name, valgrind, "-q", "--tool=none")
			}
			expectSameOutput(b, ours, native)
			all.report(b, "record-x-native", ratio(ours.cpu, native.cpu))
			all.report(b, "valgrind-x-native", ratio(theirs.cpu, native.cpu))
		})
	}
	all.reportMeans(b)
}

// BenchmarkRun says how many times less CPU time run takes than callgrind, report
// included, and by how much their totals differ. Callgrind counts each round of a
// rep instruction.
func BenchmarkRun(b *testing.B) {
	w, backtrail, all := newWorkloads(b), buildBacktrail(b), ratios{}
	for _, name := range workloadNames {
		b.Run(name, func(b *testing.B) {
			var ours, theirs cost
			for b.Loop() {
				w.measure(b, &ours, name, backtrail, "run", "--engine", "soft", "--")
				w.measure(b, &theirs, name, w.callgrind(b)...)
				w.measure(b, &ours, name, backtrail, "run", "--engine", "soft", "--")
			}
			expectSameOutput(b, ours, theirs)
			all.report(b, "x-faster-than-callgrind", ratio(theirs.cpu, ours.cpu))
			b.ReportMetric(100*(w.count(b, backtrail, name)/w.callgrindCount(b)-1), "%-more-instructions")
		})
	}
	all.reportMeans(b)
}

// BenchmarkRunStartup is BenchmarkRun for ls, where translating is nearly all the work.
func BenchmarkRunStartup(b *testing.B) {
	w, backtrail := newWorkloads(b), buildBacktrail(b)
	var ours, theirs cost
	for b.Loop() {
		for range 5 {
			w.measure(b, &ours, "ls", backtrail, "run", "--engine", "soft", "--")
			w.measure(b, &theirs, "ls", w.callgrind(b)...)
		}
	}
	expectSameOutput(b, ours, theirs)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(ours.cpu.Seconds()*1000, "cpu-ms")
	b.ReportMetric(ratio(ours.cpu, theirs.cpu), "x-callgrind")
}

// count records a workload whole, and returns its instructions.
func (w workloads) count(b *testing.B, backtrail, name string) float64 {
	path := w.file("whole.data")
	defer os.Remove(path)
	// Valgrind hides AVX-512, so the C library picks other code under it.
	const sameCode = "GLIBC_TUNABLES=glibc.cpu.hwcaps=-AVX512F,-AVX512VL,-AVX512BW"
	w.measure(b, new(cost), name, "env", sameCode, backtrail, "record", "--engine", "soft", "-o", path, "--")
	var stats struct{ Instructions, Errors float64 }
	out := testenv.Output(b, backtrail, "decode", path, "--show", "stats", "--json")
	if err := json.Unmarshal(out, &stats); err != nil || stats.Errors > 0 {
		b.Fatalf("decoding gave %s", out)
	}
	return stats.Instructions
}

// callgrindCount returns the total of callgrind's latest run.
func (w workloads) callgrindCount(b *testing.B) float64 {
	profile, err := os.ReadFile(w.file("callgrind.out"))
	summary := regexp.MustCompile(`(?m)^summary: (\d+)`).FindSubmatch(profile)
	if summary == nil {
		b.Fatalf("callgrind wrote no total: %v", err)
	}
	total, _ := strconv.ParseFloat(string(summary[1]), 64)
	return total
}
