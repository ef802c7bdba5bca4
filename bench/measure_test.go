//go:build linux && amd64

package bench

import (
	"bytes"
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
	b.Setenv("CGO_ENABLED", "0")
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

// fastest keeps the quickest of several runs: on a shared machine, noise only adds time.
type fastest struct{ cost }

func (f *fastest) add(c cost) {
	if f.wall == 0 || c.wall < f.wall {
		f.cost = c
	}
}

func ratio(a, b time.Duration) float64 { return a.Seconds() / b.Seconds() }
