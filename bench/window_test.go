//go:build linux && amd64

package bench

import (
	"os"
	"testing"
)

// BenchmarkWindow compares a window of 1% of a recording's time with the whole, as
// whole processes. It reports the costliest of three windows.
func BenchmarkWindow(b *testing.B) {
	backtrail, w := buildBacktrail(b), newWorkloads(b)
	path := w.file("sqlite.data")
	measure(b, 0, w.script, w.dir, "sqlite", backtrail, "record", "--engine", "soft", "-o", path, "--")
	info, err := os.Stat(path)
	if err != nil {
		b.Fatal(err)
	}
	for _, command := range []string{"decode", "report"} {
		b.Run(command, func(b *testing.B) {
			var whole fastest
			var windows [3]fastest
			for b.Loop() {
				whole.add(measure(b, 0, backtrail, command, path))
				for range 3 {
					for i, window := range []string{"1%/25", "1%/50", "1%/75"} {
						windows[i].add(measure(b, 0, backtrail, command, path, "--time", window))
					}
				}
			}
			var worst cost
			for _, window := range windows {
				worst.wall, worst.cpu = max(worst.wall, window.wall), max(worst.cpu, window.cpu)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(info.Size())/1e9, "GB")
			b.ReportMetric(1000*worst.wall.Seconds(), "window-ms")
			b.ReportMetric(100*ratio(worst.wall, whole.wall), "%-of-whole")
			b.ReportMetric(100*ratio(worst.cpu, whole.cpu), "%-of-whole-cpu")
		})
	}
}
