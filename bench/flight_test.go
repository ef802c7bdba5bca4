//go:build linux && amd64

package bench

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/backtrail/backtrail/internal/testenv"
)

// BenchmarkProbeInTrace compares a whole recorded call, with its values, to a kernel
// uprobe's hit under bpftrace.
func BenchmarkProbeInTrace(b *testing.B) {
	p := newProbeBench(b)
	uprobe := func(program ...string) []string {
		return []string{testenv.Tool(b, "bpftrace"), "-e", "uprobe:" + p.program + ":add { @a = sum(arg0 + arg1); }", "-c", program[0] + " " + program[1]}
	}
	if trial := uprobe(p.program, "1"); exec.Command(trial[0], trial[1:]...).Run() != nil {
		b.Log("bpftrace can't run here, so the uprobe is our own")
		uprobe = p.ours("uprobe", "add(long, long)")
	}
	for name, signature := range map[string]string{"arguments": "add(long, long)", "and-result": "add(long, long) long"} {
		b.Run(name, func(b *testing.B) {
			p.compare(b, func(program ...string) []string {
				return append([]string{p.backtrail, "record", "--engine", "soft", "--last", "16M", "-o", os.DevNull, "--probe", signature, "--"}, program...)
			}, uprobe, 5_000_000, 100_000)
		})
	}
}

// BenchmarkTrueStacks gives the CPU time of recording as a multiple of that of a
// build which doesn't log switches of stack. The goroutines do little but switch.
func BenchmarkTrueStacks(b *testing.B) {
	w, with, all := newWorkloads(b), buildBacktrail(b), ratios{}
	without, goroutines := filepath.Join(b.TempDir(), "backtrail"), filepath.Join(b.TempDir(), "goroutines")
	testenv.Output(b, "go", "build", "-o", without, "-ldflags=-X=github.com/backtrail/backtrail/internal/translate.omitStacks=1", "../cmd/backtrail")
	testenv.Output(b, "go", "build", "-o", goroutines, "./testdata/goroutines")
	compare := func(b *testing.B, run func(best *cost, prefix ...string)) float64 {
		var logged, plain cost
		for b.Loop() {
			for range 3 {
				run(&logged, with, "record", "--engine", "soft", "--last", "16M", "-o", os.DevNull, "--")
				run(&plain, without, "record", "--engine", "soft", "--last", "16M", "-o", os.DevNull, "--")
			}
		}
		return ratio(logged.cpu, plain.cpu)
	}
	for _, name := range workloadNames {
		b.Run(name, func(b *testing.B) {
			all.report(b, "x-without", compare(b, func(best *cost, prefix ...string) { w.measure(b, best, name, prefix...) }))
		})
	}
	all.reportMeans(b)
	b.Run("goroutines", func(b *testing.B) {
		ratios{}.report(b, "x-without", compare(b, func(best *cost, prefix ...string) {
			best.keepCheaper(measure(b, 1, append(prefix, goroutines)...))
		}))
	})
}
