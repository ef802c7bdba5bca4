//go:build linux && amd64

package bench

import (
	"bytes"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/backtrail/backtrail/coverage"
	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/testenv"
)

func ownCPU() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // it fails only for a wrong argument
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// BenchmarkCoverage takes each large hardware trace as often as makes 40 MB, on one
// core. The bitmap is filled for each copy, as a fuzzer would, by a decoder that
// has seen the first. The commands get all copies in one file, as libipt does.
func BenchmarkCoverage(b *testing.B) {
	testenv.Header(b, "intel-pt.h", "libipt-dev")
	libipt := testenv.Compile(b, "gcc", "libipt", "-O2", "../internal/pttest/testdata/libipt.c", "-lipt")
	backtrail := buildBacktrail(b)
	for _, test := range []struct{ name, base string }{{"mruby", "400000"}, {"libxml2", "7ffff7819000"}, {"unzip", "400000"}} {
		b.Run(test.name, func(b *testing.B) {
			code, path := testenv.Traces(b, test.name, test.base+".bin"), filepath.Join(b.TempDir(), "trace.pt")
			once, err := os.ReadFile(testenv.Traces(b, test.name, "trace.pt"))
			if err != nil {
				b.Fatal(err)
			}
			copies := 40e6/len(once) + 1
			if err := os.WriteFile(path, bytes.Repeat(once, copies), 0o600); err != nil {
				b.Fatal(err)
			}
			space, placed := flatSpace(b, code, test.base), code+"@0x"+test.base
			var theirs, count, drcov, cold, warm fastest
			for b.Loop() {
				theirs.add(measure(b, 1, libipt, "count", path, code, test.base))
				for range 3 {
					count.add(measure(b, 1, backtrail, "decode", path, "--image", placed))
					drcov.add(measure(b, 1, backtrail, "report", path, "--image", placed, "--format", "drcov"))
					decoder := coverage.NewDecoder(coverage.Options{})
					cold.add(fill(decoder, once, space, 1))
					warm.add(fill(decoder, once, space, copies))
				}
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(copies*len(once))/warm.cpu.Seconds()/1e6, "bitmap-MB/s")
			b.ReportMetric(ratio(theirs.cpu, warm.cpu), "bitmap-x-libipt")
			b.ReportMetric(ratio(theirs.cpu, cold.cpu)/float64(copies), "cold-bitmap-x-libipt")
			b.ReportMetric(ratio(theirs.cpu, drcov.cpu), "drcov-x-libipt")
			b.ReportMetric(ratio(theirs.cpu, count.cpu), "count-x-libipt")
		})
	}
}

func flatSpace(b *testing.B, path, hexBase string) *image.Space {
	base, _ := strconv.ParseUint(hexBase, 16, 64)
	file, err := image.Open(path)
	if err != nil {
		b.Fatal(err)
	}
	mappings, err := image.Load(file, base)
	if err != nil {
		b.Fatal(err)
	}
	return (*image.Space)(nil).With(mappings[0])
}

func fill(decoder *coverage.Decoder, packets []byte, space *image.Space, times int) cost {
	bitmap, start := make([]byte, 1<<16), ownCPU()
	for range times {
		decoder.Fill(bitmap, packets, space)
	}
	took := ownCPU() - start
	return cost{cpu: took, wall: took}
}
