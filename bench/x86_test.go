//go:build linux && amd64

package bench

import (
	"debug/elf"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/internal/testenv"
	"github.com/backtrail/backtrail/x86"
)

// BenchmarkX86Decode finds every length and branch target in libc's text, in
// turns with Zydis's minimal mode. Both must arrive at the same answer.
func BenchmarkX86Decode(b *testing.B) {
	testenv.Header(b, "Zydis/Zydis.h", "libzydis-dev")
	zydis := testenv.Compile(b, "gcc", "x86_zydis", "-O2", "testdata/x86_zydis.c", "-lZydis")
	code := x86LibcText(b)
	path := filepath.Join(b.TempDir(), "text")
	if err := os.WriteFile(path, code, 0o600); err != nil {
		b.Fatal(err)
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()

	const passes = 5
	ourTime, zydisTime, instructions := math.Inf(1), math.Inf(1), 0.0
	round := func() {
		var count, targets uint64
		start := x86ThreadTime(b)
		for range passes {
			count, targets = x86Sweep(code)
		}
		ourTime = min(ourTime, x86ThreadTime(b)-start)
		instructions = passes * float64(count)

		var elapsed, wantCount, wantTargets uint64
		out := testenv.Output(b, zydis, path, fmt.Sprint(passes))
		if _, err := fmt.Sscan(string(out), &elapsed, &wantCount, &wantTargets); err != nil {
			b.Fatal(err)
		}
		if count != wantCount || targets != wantTargets {
			b.Fatalf("%d instructions with targets summing to %d; Zydis has %d and %d", count, targets, wantCount, wantTargets)
		}
		zydisTime = min(zydisTime, float64(elapsed))
	}
	for b.Loop() {
		for range 5 {
			round()
		}
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(ourTime/instructions, "ns/inst")
	b.ReportMetric(zydisTime/instructions, "zydis-ns/inst")
	b.ReportMetric(zydisTime/ourTime, "x-zydis")
}

// BenchmarkX86Text decodes and prints libc's text.
func BenchmarkX86Text(b *testing.B) {
	code := x86LibcText(b)
	var inst x86.Inst
	var text []byte
	at := 0
	b.ReportAllocs()
	for b.Loop() {
		if x86.Decode(code[at:], x86.Mode64, &inst) == nil {
			text = inst.AppendText(text[:0], uint64(at), x86.Intel)
		}
		if at += max(int(inst.Len), 1); at >= len(code) {
			at = 0
		}
	}
}

func x86Sweep(code []byte) (count, targets uint64) {
	var inst x86.Inst
	for at := 0; at < len(code); {
		if x86.Decode(code[at:], x86.Mode64, &inst) != nil {
			at++
			continue
		}
		if target, direct := inst.Target(uint64(at)); direct {
			targets += target
		}
		count++
		at += int(inst.Len)
	}
	return count, targets
}

func x86LibcText(b *testing.B) []byte {
	file, err := elf.Open(testenv.File(b, "/usr/lib/x86_64-linux-gnu/libc.so.6", "/usr/lib64/libc.so.6"))
	if err != nil {
		b.Fatal(err)
	}
	defer file.Close()
	code, err := file.Section(".text").Data()
	if err != nil {
		b.Fatal(err)
	}
	return code
}

// x86ThreadTime returns the calling thread's CPU time in nanoseconds.
func x86ThreadTime(b *testing.B) float64 {
	var now unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &now); err != nil {
		b.Fatal(err)
	}
	return float64(now.Nano())
}
