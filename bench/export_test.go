//go:build linux && amd64

package bench

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/backtrail/backtrail/internal/testenv"
)

// BenchmarkPerfetto writes every call of a recording of sqlite3 to a file, as a timeline
// and as perf's listing, and then what fits the default budget. Ratios are of CPU time.
func BenchmarkPerfetto(b *testing.B) {
	const query = "with recursive n(i) as (values(1) union all select i+1 from n where i < 10000) select sum(length(hex(i))) from n"
	backtrail, dir, perf := buildBacktrail(b), b.TempDir(), testenv.Tool(b, "perf")
	recording, timeline := filepath.Join(dir, "sqlite.data"), filepath.Join(dir, "sqlite.pftrace")
	measure(b, 0, backtrail, "record", "--engine", "soft", "-o", recording, "--", testenv.Tool(b, "sqlite3"), ":memory:", query)

	var theirs, whole, usual cost
	for b.Loop() {
		theirs.keepCheaper(measure(b, 0, "sh", "-c", `exec "$0" script --call-ret-trace -i "$1" >"$1.txt"`, perf, recording))
		for range 3 {
			usual.keepCheaper(measure(b, 0, backtrail, "report", recording, "-o", timeline))
			whole.keepCheaper(measure(b, 0, backtrail, "report", recording, "-o", timeline, "--max-size", "0"))
		}
	}
	info, err := os.Stat(timeline)
	if err != nil {
		b.Fatal(err)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(info.Size())/1e6, "MB")
	b.ReportMetric(whole.peakMB, "peak-MB")
	b.ReportMetric(ratio(theirs.cpu, whole.cpu), "whole-x-perf")
	b.ReportMetric(ratio(theirs.cpu, usual.cpu), "x-perf")
}
