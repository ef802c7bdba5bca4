//go:build linux && amd64

package bench

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/backtrail/backtrail/internal/coretest"
	"github.com/backtrail/backtrail/internal/testenv"
)

type byteCounter int

func (n *byteCounter) Write(p []byte) (int, error) {
	*n += byteCounter(len(p))
	return len(p), nil
}

// capped runs a command with 2 GiB of address space, and returns its cost and how much it wrote.
func capped(b *testing.B, command ...string) (cost, byteCounter) {
	const crashed = 128 + int(syscall.SIGSEGV)
	var written byteCounter
	var stderr bytes.Buffer
	cmd := exec.Command("sh", append([]string{"-c", `ulimit -v 2097152 && exec "$@"`, "sh"}, command...)...)
	cmd.Stdout, cmd.Stderr = &written, &stderr
	if err := cmd.Run(); err != nil && cmd.ProcessState.ExitCode() != crashed {
		b.Fatalf("%q: %v\n%.1000s", command, err, &stderr)
	}
	state := cmd.ProcessState
	return cost{cpu: state.UserTime() + state.SystemTime(), peakMB: float64(state.SysUsage().(*syscall.Rusage).Maxrss) / 1024}, written
}

// compareSizes reports how a command's cost grows from a usual input to a large one.
// The growth is 1 if it is linear.
func compareSizes(b *testing.B, factor float64, usual, large []string) {
	for b.Loop() {
		small, smallOutput := capped(b, usual...)
		big, bigOutput := capped(b, large...)
		b.ReportMetric(big.cpu.Seconds(), "cpu-s")
		b.ReportMetric(ratio(big.cpu, small.cpu)/factor, "cpu-growth")
		b.ReportMetric(small.peakMB, "usual-MB")
		b.ReportMetric(big.peakMB, "large-MB")
		if smallOutput > 0 {
			b.ReportMetric(float64(bigOutput)/float64(smallOutput)/factor, "output-growth")
		}
	}
	b.ReportMetric(0, "ns/op")
}

// BenchmarkScale runs commands at the usual size and at ten times that, under a
// memory cap. It takes a few minutes, and 4 GB of temporary files.
func BenchmarkScale(b *testing.B) {
	backtrail := buildBacktrail(b)
	program := testenv.Compile(b, "gcc", "scale", "-O1", "-pthread", "testdata/scale.c")
	deep := []string{"report", "decode --show calls"}
	for _, format := range []string{"tree", "folded", "pprof", "callgrind", "perfetto", "html"} {
		deep = append(deep, "report --format "+format)
	}
	for _, c := range []struct {
		kind     string
		count    int
		commands []string
	}{
		{"churn", 180_000_000, []string{"report", "decode --show stats"}}, // 3 GB
		{"threads", 500, []string{"report", "report --format perfetto"}},
		{"children", 1000, []string{"report", "report --format drcov"}},
		{"recurse", 1_000_000, deep},
		{"wander", 1_000_000, deep},
		{"overflow", 1_000_000, []string{"report"}},
	} {
		b.Run(c.kind, func(b *testing.B) {
			dir := b.TempDir()
			compare := func(command string) {
				at := func(count int) []string {
					n, path := strconv.Itoa(count), filepath.Join(dir, strconv.Itoa(count))
					args := append([]string{backtrail}, strings.Fields(command)...)
					switch command {
					case "run":
						return append(args, "--engine", "soft", "--", program, c.kind, n)
					case "record":
						return append(args, "--engine", "soft", "-o", path, "--", program, c.kind, n)
					}
					if _, err := os.Stat(path); err != nil { // the record step was not selected
						capped(b, backtrail, "record", "--engine", "soft", "-o", path, "--", program, c.kind, n)
					}
					return append(args, path)
				}
				b.Run(command, func(b *testing.B) { compareSizes(b, 10, at(c.count/10), at(c.count)) })
			}
			for _, command := range append([]string{"run", "record"}, c.commands...) {
				compare(command)
			}
		})
	}
	b.Run("core", func(b *testing.B) {
		usual, large := coretest.Crash(b, program, "overflow", "100000"), coretest.Crash(b, program, "overflow", "1000000")
		for _, flag := range []string{"--json=false", "--json"} {
			b.Run(flag, func(b *testing.B) {
				compareSizes(b, 10, []string{backtrail, "stack", flag, usual}, []string{backtrail, "stack", flag, large})
			})
		}
	})
	b.Run("binary", func(b *testing.B) { compareBinaries(b, backtrail) })
}

// compareBinaries sets node, of 100 MB from its makers, against gdb, of 10 MB.
func compareBinaries(b *testing.B, backtrail string) {
	usual, large := testenv.Tool(b, "gdb"), testenv.Tool(b, "node")
	size := func(path string) float64 {
		info, err := os.Stat(path)
		if err != nil {
			b.Fatal(err)
		}
		return float64(info.Size())
	}
	factor := size(large) / size(usual)
	if factor < 5 {
		b.Skip("this node keeps its code in a library")
	}
	for _, command := range []string{"funcs", "intervals", "disasm"} {
		b.Run(command, func(b *testing.B) {
			compareSizes(b, factor, []string{backtrail, command, usual}, []string{backtrail, command, large})
		})
	}
	b.Run("run", func(b *testing.B) {
		run := func(program string) []string {
			return []string{backtrail, "run", "--engine", "soft", "--", program, "--version"}
		}
		compareSizes(b, factor, run(usual), run(large))
	})
}
