//go:build linux && amd64

package bench

import (
	"path/filepath"
	"testing"

	"github.com/backtrail/backtrail/internal/testenv"
)

// BenchmarkCodeAnalysis finds the functions and the unwind rules of a binary
// that has no tables. The peer, objdump, only disassembles it.
func BenchmarkCodeAnalysis(b *testing.B) {
	backtrail, bare := buildBacktrail(b), filepath.Join(b.TempDir(), "python")
	testenv.Output(b, "objcopy", "--strip-all", "-R", ".eh_frame", "-R", ".eh_frame_hdr", testenv.File(b, "/usr/bin/python3.11"), bare)
	var bounds, rules, peer fastest
	for b.Loop() {
		bounds.add(measure(b, 1, backtrail, "funcs", bare))
		rules.add(measure(b, 1, backtrail, "intervals", bare))
		peer.add(measure(b, 1, testenv.Tool(b, "objdump"), "-d", "--no-show-raw-insn", bare))
	}
	b.ReportMetric(bounds.cpu.Seconds()*1000, "funcs-ms")
	b.ReportMetric(rules.cpu.Seconds()*1000, "intervals-ms")
	b.ReportMetric(rules.peakMB, "peak-MB")
	b.ReportMetric(ratio(peer.cpu, rules.cpu), "x-objdump")
}
