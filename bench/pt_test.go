//go:build linux && amd64

package bench

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/internal/testenv"
)

func buildBacktrail(b *testing.B) string {
	path := filepath.Join(b.TempDir(), "backtrail")
	testenv.Output(b, "go", "build", "-o", path, "../cmd/backtrail")
	return path
}

// cost is what a whole process took.
type cost struct {
	cpu, wall time.Duration
	peakMB    float64
	stdout    []byte
}

// measure runs a command, on as many cores as given or on all if that is 0.
func measure(b *testing.B, cores int, command ...string) cost {
	if cores > 0 {
		command = append([]string{testenv.Tool(b, "taskset"), "-c", firstCores(b, cores)}, command...)
	}
	var stdout, stderr bytes.Buffer
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	start := time.Now()
	if err := cmd.Run(); err != nil {
		b.Fatalf("%q: %v\n%s", command, err, &stderr)
	}
	state := cmd.ProcessState
	return cost{state.UserTime() + state.SystemTime(), time.Since(start), float64(state.SysUsage().(*syscall.Rusage).Maxrss) / 1024, stdout.Bytes()}
}

func firstCores(b *testing.B, n int) string {
	var allowed unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil || allowed.Count() < n {
		b.Skipf("needs %d cores", n)
	}
	var cores []string
	for cpu := 0; len(cores) < n; cpu++ {
		if allowed.IsSet(cpu) {
			cores = append(cores, strconv.Itoa(cpu))
		}
	}
	return strings.Join(cores, ",")
}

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

	var theirs, count1, tree1, countWall1, countWall2, treeWall1, treeWall2, instructions float64
	for b.Loop() {
		reference := measure(b, 1, libipt, "count", trace, code, "400000")
		counted, built := measure(b, 1, count...), measure(b, 1, tree...)
		var stats struct{ Instructions uint64 }
		if err := json.Unmarshal(counted.stdout, &stats); err != nil || strconv.FormatUint(stats.Instructions, 10)+"\n" != string(reference.stdout) {
			b.Fatalf("we count %s, libipt %s", counted.stdout, reference.stdout)
		}
		instructions += float64(stats.Instructions)
		theirs += reference.cpu.Seconds()
		count1, countWall1 = count1+counted.cpu.Seconds(), countWall1+counted.wall.Seconds()
		tree1, treeWall1 = tree1+built.cpu.Seconds(), treeWall1+built.wall.Seconds()
		countWall2 += measure(b, 2, count...).wall.Seconds()
		treeWall2 += measure(b, 2, tree...).wall.Seconds()
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(instructions/count1/1e6, "Minst/s")
	b.ReportMetric(theirs/count1, "count-x-libipt")
	b.ReportMetric(theirs/tree1, "tree-x-libipt")
	b.ReportMetric(countWall1/countWall2, "count-2cores-x")
	b.ReportMetric(treeWall1/treeWall2, "tree-2cores-x")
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
