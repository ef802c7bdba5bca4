//go:build linux && amd64

package bench

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/backtrail/backtrail/internal/testenv"
)

// repeatedMruby writes the mruby trace over and over, up to at least size bytes.
func repeatedMruby(b *testing.B, size int) (trace, code string) {
	once, err := os.ReadFile(testenv.Traces(b, "mruby", "trace.pt"))
	if err != nil {
		b.Fatal(err)
	}
	file, err := os.Create(filepath.Join(b.TempDir(), "trace.pt"))
	for written := 0; written < size && err == nil; written += len(once) {
		_, err = file.Write(once)
	}
	if err = errors.Join(err, file.Close()); err != nil {
		b.Fatal(err)
	}
	return file.Name(), testenv.Traces(b, "mruby", "400000.bin")
}

// BenchmarkDecode decodes 40 MB of trace in turns with libipt's block decoder.
// The ratios to libipt are of CPU time on one core; that of two cores to one is of wall time.
func BenchmarkDecode(b *testing.B) {
	testenv.Header(b, "intel-pt.h", "libipt-dev")
	libipt := testenv.Compile(b, "gcc", "libipt", "-O2", "../internal/pttest/testdata/libipt.c", "-lipt")
	backtrail := buildBacktrail(b)
	trace, code := repeatedMruby(b, 40e6)
	count := []string{backtrail, "decode", trace, "--image", code + "@0x400000", "--show", "stats", "--json"}
	tree := []string{backtrail, "report", trace, "--image", code + "@0x400000", "--format", "tree"}

	var theirs, count1, count2, tree1, tree2 fastest
	for b.Loop() {
		theirs.add(measure(b, 1, libipt, "count", trace, code, "400000"))
		for range 3 {
			count1.add(measure(b, 1, count...))
			count2.add(measure(b, 2, count...))
			tree1.add(measure(b, 1, tree...))
			tree2.add(measure(b, 2, tree...))
		}
	}
	var stats struct{ Instructions uint64 }
	if err := json.Unmarshal(count1.stdout, &stats); err != nil || strconv.FormatUint(stats.Instructions, 10)+"\n" != string(theirs.stdout) {
		b.Fatalf("we count %s, libipt %s", count1.stdout, theirs.stdout)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(stats.Instructions)/count1.cpu.Seconds()/1e6, "Minst/s")
	b.ReportMetric(ratio(theirs.cpu, count1.cpu), "count-x-libipt")
	b.ReportMetric(ratio(theirs.cpu, tree1.cpu), "tree-x-libipt")
	b.ReportMetric(ratio(count1.wall, count2.wall), "count-2cores-x")
	b.ReportMetric(ratio(tree1.wall, tree2.wall), "tree-2cores-x")
}

// BenchmarkDecodeMemory counts 1 GB of trace. The peak resident size bounds the heap.
func BenchmarkDecodeMemory(b *testing.B) {
	backtrail := buildBacktrail(b)
	trace, code := repeatedMruby(b, 1<<30)
	var peak float64
	for b.Loop() {
		peak = max(peak, measure(b, 0, backtrail, "decode", trace, "--image", code+"@0x400000").peakMB)
	}
	b.ReportMetric(peak, "peak-MB")
}
