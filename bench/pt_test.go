//go:build linux && amd64

package bench

import (
	"encoding/json"
	"flag"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/testenv"
	"github.com/backtrail/backtrail/pt"
)

// hardwareTraces gives the address of each large trace's code.
var hardwareTraces = []struct{ name, addr string }{{"mruby", "400000"}, {"libxml2", "7ffff7819000"}, {"unzip", "400000"}}

// repeated writes a hardware trace over and over, up to at least size bytes.
func repeated(b *testing.B, name string, size int) string {
	once := must(os.ReadFile(testenv.Traces(b, name, "trace.pt")))
	file := must(os.Create(filepath.Join(b.TempDir(), "trace.pt")))
	for written := 0; written < size; written += len(once) {
		must(file.Write(once))
	}
	return must(file.Name(), file.Close())
}

func buildLibipt(b *testing.B) string {
	testenv.Header(b, "intel-pt.h", "libipt-dev")
	return testenv.Compile(b, "gcc", "libipt", "-O2", "../internal/pttest/testdata/libipt.c", "-lipt")
}

func instructionsOf(b *testing.B, stats cost) float64 {
	var counted struct{ Instructions, Errors float64 }
	if err := json.Unmarshal(stats.stdout, &counted); err != nil || counted.Errors > 0 {
		b.Fatalf("decoding gave %s", stats.stdout)
	}
	return counted.Instructions
}

func libiptInstructions(count cost) float64 {
	return must(strconv.ParseFloat(strings.TrimSpace(string(count.stdout)), 64))
}

// BenchmarkDecode decodes 40 MB of each hardware trace in turns with libipt's block decoder.
// The ratios to libipt are of CPU time on one core; that of two cores to one is of wall time.
func BenchmarkDecode(b *testing.B) {
	libipt, backtrail := buildLibipt(b), buildBacktrail(b)
	for _, t := range hardwareTraces {
		b.Run(t.name, func(b *testing.B) {
			trace, code := repeated(b, t.name, 40e6), testenv.Traces(b, t.name, t.addr+".bin")
			count := []string{backtrail, "decode", trace, "--image", code + "@0x" + t.addr, "--show", "stats", "--json"}
			tree := []string{backtrail, "report", trace, "--image", code + "@0x" + t.addr, "--format", "tree"}
			var theirs, count1, count2, tree1, tree2 fastest
			for b.Loop() {
				theirs.add(measure(b, 1, libipt, "count", trace, code, t.addr))
				for range 3 {
					count1.add(measure(b, 1, count...))
					count2.add(measure(b, 2, count...))
					tree1.add(measure(b, 1, tree...))
					tree2.add(measure(b, 2, tree...))
				}
			}
			if instructionsOf(b, count1.cost) != libiptInstructions(theirs.cost) {
				b.Fatalf("we count %s, libipt %s", count1.stdout, theirs.stdout)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(ratio(theirs.cpu, count1.cpu), "count-x-libipt")
			b.ReportMetric(ratio(theirs.cpu, tree1.cpu), "tree-x-libipt")
			b.ReportMetric(ratio(count1.wall, count2.wall), "count-2cores-x")
			b.ReportMetric(ratio(tree1.wall, tree2.wall), "tree-2cores-x")
		})
	}
}

// BenchmarkDecodeCold counts each hardware trace once, with nothing known of its code. Most
// take less time than starting a process does, so a new decoder runs in this one, and
// libipt's time is without what it needs for an empty trace.
func BenchmarkDecodeCold(b *testing.B) {
	libipt := buildLibipt(b)
	for _, t := range hardwareTraces {
		b.Run(t.name, func(b *testing.B) {
			trace, code := testenv.Traces(b, t.name, "trace.pt"), testenv.Traces(b, t.name, t.addr+".bin")
			packets, text, addr := must(os.ReadFile(trace)), must(os.ReadFile(code)), must(strconv.ParseUint(t.addr, 16, 64))
			space := (*image.Space)(nil).With(&image.Mapping{Start: addr, End: addr + uint64(len(text)), Bytes: text})
			empty := filepath.Join(b.TempDir(), "empty")
			must(0, os.WriteFile(empty, make([]byte, 16), 0o600))
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			var theirs, start, ours cost
			var totals pt.Totals
			for b.Loop() {
				for range 10 {
					theirs.keepCheaper(measure(b, 0, libipt, "count", trace, code, t.addr))
					start.keepCheaper(measure(b, 0, libipt, "count", empty, code, t.addr))
					totals = pt.Totals{}
					before := threadCPUTime(b)
					pt.NewSerialDecoder(pt.Config{}, func(batch *pt.Batch) { totals.Add(batch.Totals) }).Decode(packets, space)
					ours.keepCheaper(cost{cpu: threadCPUTime(b) - before})
				}
			}
			if float64(totals.Instructions) != libiptInstructions(theirs) {
				b.Fatalf("we count %d, libipt %s", totals.Instructions, theirs.stdout)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(ours.cpu.Seconds()*1000, "cpu-ms")
			b.ReportMetric(ratio(theirs.cpu-start.cpu, ours.cpu), "x-libipt")
		})
	}
}

var recordedMillions = flag.Float64("millions", 300, "how many million instructions of each workload DecodeRecordings takes")

// BenchmarkDecodeRecordings is BenchmarkDecode for the start of each workload's recording,
// in which nothing is repeated. That is decoded as the soft engine wrote it, and as
// hardware would have: with compressed returns and MTC packets, and with CYC packets too.
func BenchmarkDecodeRecordings(b *testing.B) {
	w, libipt, backtrail, all := newWorkloads(b), buildLibipt(b), buildBacktrail(b), ratios{}
	for _, name := range workloadNames {
		b.Run(name, func(b *testing.B) {
			path := w.file("whole.data")
			defer os.Remove(path)
			w.measure(b, new(cost), name, backtrail, "record", "--engine", "soft", "-o", path, "--")
			var count1, count2 fastest
			for range 3 {
				count1.add(measure(b, 1, backtrail, "decode", path, "--json"))
				count2.add(measure(b, 2, backtrail, "decode", path, "--json"))
			}
			twoCores := ratio(count1.wall, count2.wall)
			share := *recordedMillions * 1e6 / instructionsOf(b, count1.cost)
			must(0, os.Truncate(path, int64(float64(must(os.Stat(path)).Size())*min(share, 1))))
			forms := reencode(b, path)
			for b.Loop() {
				for i, form := range []string{"soft", "mtc", "cyc"} {
					forms[i].compare(b, backtrail, libipt, func(unit string, value float64) { all.report(b, form+"-"+unit, value) })
				}
			}
			all.report(b, "whole-2cores-x", twoCores)
		})
	}
	all.reportMeans(b)
}

func (r recording) compare(b *testing.B, backtrail, libipt string, report func(unit string, value float64)) {
	var theirs time.Duration
	var instructions float64
	for _, trace := range r.traces {
		count := measure(b, 1, append([]string{libipt, "count", trace}, r.code...)...)
		theirs, instructions = theirs+count.cpu, instructions+libiptInstructions(count)
	}
	count := append([]string{backtrail, "decode", r.path, "--show", "stats", "--json"}, hardwareClock...)
	timed := append([]string{backtrail, "report", r.path, "--format", "pprof", "-o", r.path + ".pprof"}, hardwareClock...)
	var count1, timed1 fastest
	for range 3 {
		count1.add(measure(b, 1, count...))
		timed1.add(measure(b, 1, timed...))
	}
	// Where the recording was cut, libipt goes on to the next branch.
	if ours := instructionsOf(b, count1.cost); math.Abs(ours-instructions) > 1000 {
		b.Fatalf("we count %.0f, libipt %.0f", ours, instructions)
	}
	report("count-x-libipt", ratio(theirs, count1.cpu))
	report("timed-tree-x-libipt", ratio(theirs, timed1.cpu))
}

// BenchmarkDecodeMemory counts 1 GB of trace. The peak resident size bounds the heap.
func BenchmarkDecodeMemory(b *testing.B) {
	backtrail := buildBacktrail(b)
	trace, code := repeated(b, "mruby", 1<<30), testenv.Traces(b, "mruby", "400000.bin")
	var peak float64
	for b.Loop() {
		peak = max(peak, measure(b, 0, backtrail, "decode", trace, "--image", code+"@0x400000").peakMB)
	}
	b.ReportMetric(peak, "peak-MB")
}
