//go:build linux && amd64

package bench

import (
	"runtime"
	"testing"
	"time"

	"github.com/backtrail/backtrail/machine"
)

// BenchmarkCapture compares a lazy capture with runtime.Callers, 20 frames deep.
func BenchmarkCapture(b *testing.B) {
	const frames = 20
	var (
		context                 machine.Context
		pcs                     [2 * frames]uintptr
		capture, stack, callers fastest
	)
	each := func(count int, body func(count int)) cost {
		start := time.Now()
		body(count)
		return cost{wall: time.Since(start) * 1000 / time.Duration(count)} // picoseconds
	}
	captures := func(count int) {
		for range count {
			machine.Capture(&context)
		}
	}
	stacks := func(count int) {
		machine.Capture(&context)
		for range count {
			if _, _, err := context.Stack(); err != nil {
				b.Fatal(err)
			}
		}
	}
	walks := func(count int) {
		for range count {
			if n := runtime.Callers(1, pcs[:]); n != frames {
				b.Fatalf("%d frames deep, want %d", n, frames)
			}
		}
	}
	var descend func()
	descend = func() {
		// each and its body are two more frames.
		if runtime.Callers(1, pcs[:])+2 < frames {
			descend()
			return
		}
		capture.add(each(200_000, captures))
		stack.add(each(1000, stacks))
		callers.add(each(1000, walks))
	}
	for b.Loop() {
		for range 50 {
			descend()
		}
	}
	b.ReportMetric(float64(capture.wall)/1000, "ns/capture")
	b.ReportMetric(float64(stack.wall)/1000, "ns/Stack")
	b.ReportMetric(float64(callers.wall)/1000, "ns/Callers")
	b.ReportMetric(ratio(callers.wall, capture.wall), "x-Callers")
}
