//go:build linux && amd64

package bench

import (
	"fmt"
	"os/exec"
	"runtime"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/internal/testenv"
	"github.com/backtrail/backtrail/process"
	"github.com/backtrail/backtrail/unwind"
)

// BenchmarkUnwind walks the very stack that libunwind has just walked from inside
// the program, both warm and by CPU time.
func BenchmarkUnwind(b *testing.B) {
	testenv.Header(b, "libunwind.h", "libunwind-dev")
	program := testenv.Compile(b, "gcc", "deep", "-O2", "testdata/unwind_libunwind.c", "-lunwind")
	testenv.Output(b, "objcopy", "--strip-all", "-R", ".eh_frame", "-R", ".eh_frame_hdr", program, program+".bare")
	for _, c := range []struct{ name, exe string }{{"tables", program}, {"no-tables", program + ".bare"}} {
		b.Run(c.name, func(b *testing.B) {
			snapshot, frames, theirs := runUntilDeep(b, program, c.exe)
			state := &snapshot.Threads[0].State
			span := &abi.Span{Addr: state.SP(), Bytes: make([]byte, 32<<10)}
			n, _ := snapshot.ReadMemory(span.Bytes, span.Addr)
			span.Bytes = span.Bytes[:n]

			var unwinder unwind.Unwinder
			var stack unwind.Stack
			var rounds []float64
			const walks = 2000
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			for range 20 * b.N {
				start := threadCPUTime(b)
				for range walks {
					unwinder.Walk(&stack, snapshot.Space, state, span)
				}
				rounds = append(rounds, float64(threadCPUTime(b)-start)/walks/float64(len(stack.Frames)))
			}
			if !stack.Complete() || len(stack.Frames) < frames {
				b.Fatalf("%d frames, and libunwind found %d: %v", len(stack.Frames), frames, stack.End)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(slices.Min(rounds), "ns/frame")
			b.ReportMetric(theirs, "unw_step-ns/frame")
			b.ReportMetric(theirs/slices.Min(rounds), "x-unw_step")
		})
	}
}

func runUntilDeep(b *testing.B, program, exe string) (snapshot *process.Snapshot, frames int, nanoseconds float64) {
	must := func(err error) {
		if err != nil {
			b.Fatal(err)
		}
	}
	cmd := exec.Command(program)
	out, err := cmd.StdoutPipe()
	must(err)
	must(cmd.Start())
	b.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	_, err = fmt.Fscan(out, &frames, &nanoseconds)
	must(err)
	p, err := process.Open(cmd.Process.Pid, process.Options{Exe: exe})
	must(err)
	b.Cleanup(func() { p.Close() })
	snapshot, err = p.Snapshot()
	must(err)
	return snapshot, frames, nanoseconds
}

func threadCPUTime(b *testing.B) time.Duration {
	var now unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &now); err != nil {
		b.Fatal(err)
	}
	return time.Duration(now.Nano())
}
