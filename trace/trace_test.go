package trace

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/pttest"
	"github.com/backtrail/backtrail/internal/testenv"
	"github.com/backtrail/backtrail/pt"
)

func writeFile(t testing.TB, name string, data []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, data, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func open(t testing.TB, data []byte, options Options) *Trace {
	t.Helper()
	tr, err := New(bytes.NewReader(data), int64(len(data)), options)
	if err != nil {
		t.Fatal(err)
	}
	return tr
}

// flowOf lists what ran as TID:ADDRESS, and gaps by their cause.
func flowOf(t testing.TB, tr *Trace) (string, *Summary) {
	t.Helper()
	var words []string
	summary, err := tr.Read(pt.Flow, func(s *Stretch) error {
		for runs, event := range s.All() {
			for _, run := range runs {
				for _, id := range s.Graph.Path(run) {
					for addr := range s.Graph.Block(id).Instructions() {
						words = append(words, fmt.Sprintf("%d:%x", s.Thread.TID, addr))
					}
				}
			}
			if event != nil && event.Kind == pt.Gap {
				words = append(words, event.Cause.String())
			}
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return strings.Join(words, " "), summary
}

// visit is a thread's stay in user space at a time, from an address to a system call.
func visit(time, addr uint64) string {
	return fmt.Sprintf(" tsc:%x cbr:%x tip_pge:%x tip_pgd", 2*time, time/10, addr)
}

// twoCPUs has a process that moves between CPUs, forks a child that runs another
// program at the same address, and then maps that program over its own.
func twoCPUs(t testing.TB) (data []byte, want string) {
	first := writeFile(t, "first", append(pttest.Hex("90 0f05"), make([]byte, 4096)...))
	second := writeFile(t, "second", append(pttest.Hex("6690 0f05"), make([]byte, 4096)...))
	var f perfFile
	f.exec(where{10, 10, 100, 0}, "first")
	f.mmap(where{10, 10, 101, 0}, 0x1000, 0, first)
	f.enter(where{10, 10, 102, 0})
	f.fork(where{10, 10, 120, 0}, 20, 20)
	f.leave(where{10, 10, 130, 0})
	f.enter(where{20, 20, 200, 0})
	f.exec(where{20, 20, 250, 0}, "second")
	f.mmap(where{20, 20, 251, 0}, 0x1000, 0, second)
	f.leave(where{20, 20, 300, 0})
	f.enter(where{10, 10, 400, 0})
	f.mmap(where{10, 10, 450, 0}, 0x1000, 0, second)
	// Records come in file order, which is not time order.
	f.enter(where{10, 10, 140, 1})
	f.leave(where{10, 10, 350, 1})
	const start = "psb tsc:d0 exec:64 psbend"
	cpu0 := pttest.Script(start + visit(110, 0x1000) + visit(210, 0x1000) + visit(260, 0x1000) + visit(410, 0x1000) + visit(460, 0x1000))
	f.trace(0, cpu0[:50])
	f.trace(1, pttest.Script(start+visit(150, 0x1001)))
	f.trace(0, cpu0[50:])
	return f.bytes(), "10:1000 10:1001 10:1001 20:1000 20:1001 20:1000 20:1002 10:1000 10:1001 10:1000 10:1002"
}

func TestPerCPUBuffersAreJoinedByThread(t *testing.T) {
	data, want := twoCPUs(t)
	tr := open(t, data, Options{})
	if got, _ := flowOf(t, tr); got != want || len(tr.Warnings) > 0 {
		t.Errorf("got  %s\nwant %s\n%q", got, want, tr.Warnings)
	}
}

// perfFlow is like flowOf, by perf script.
func perfFlow(t *testing.T, path string) string {
	t.Setenv("HOME", t.TempDir())
	var words []string
	for line := range strings.Lines(string(testenv.Output(t, "perf", "script", "-f", "-i", path, "--itrace=i1i", "-F", "tid,ip"))) {
		words = append(words, strings.Join(strings.Fields(line), ":"))
	}
	return strings.Join(words, " ")
}

func TestPerfReadsPerCPUBuffersTheSameWay(t *testing.T) {
	data, want := twoCPUs(t)
	if got := perfFlow(t, writeFile(t, "perf.data", data)); got != want {
		t.Errorf("perf has %s\nwe want  %s", got, want)
	}
}

func TestLateClockStillFindsTheThread(t *testing.T) {
	var f perfFile
	f.mmap(where{10, 10, 100, 0}, 0x1000, 0, writeFile(t, "code", pttest.Hex("0f05")))
	f.fork(where{10, 10, 101, 0}, 10, 11)
	f.enter(where{10, 10, 102, 0})
	f.leave(where{10, 10, 200, 0})
	f.enter(where{10, 11, 300, 0})
	f.trace(0, pttest.Script("psb psbend"+visit(90, 0x1000)+visit(290, 0x1000)))
	if got, _ := flowOf(t, open(t, f.bytes(), Options{})); got != "10:1000 11:1000" {
		t.Errorf("got %s", got)
	}
}

func TestKernelSwitchesThreadsWhileTracing(t *testing.T) {
	f := perfFile{wide: true}
	f.enter(where{10, 10, 100, 0})
	f.handOver(where{10, 10, 200, 0}, 20, 20)
	f.trace(0, pttest.Script("psb tsc:100 fup:ffffffff81000000 psbend tnt:T tsc:18e tnt:T tsc:194 tnt:N tip_pgd"))
	kernel := Image{Path: writeFile(t, "kernel", pttest.Hex("74fe 0f07")), Addr: 0xffffffff81000000}
	got, _ := flowOf(t, open(t, f.bytes(), Options{Images: []Image{kernel}}))
	if got = strings.ReplaceAll(got, "ffffffff8100000", ""); got != "10:0 10:0 20:0 20:2" {
		t.Errorf("got %s", got)
	}
}

func TestLostDataAndPadding(t *testing.T) {
	var f perfFile
	f.mmap(where{10, 10, 100, 0}, 0x1000, 0, writeFile(t, "code", pttest.Hex("0f05")))
	f.enter(where{10, 10, 101, 0})
	whole := pttest.Script("psb psbend" + visit(110, 0x1000))
	f.trace(0, whole[:33]) // in the middle of the TIP.PGE
	f.trace(0, whole[33:])
	f.truncated(where{10, 10, 120, 0})
	f.trace(0, append(pttest.Script("tnt:T"), whole...))
	f.offsets[0] += 100
	f.trace(0, whole)
	got, summary := flowOf(t, open(t, f.bytes(), Options{}))
	if gaps, errs := summary.Count(); got != "10:1000 lost 10:1000 lost 10:1000" || gaps != 2 || errs != 0 {
		t.Errorf("got %s, with %d gaps and %d errors", got, gaps, errs)
	}
}

func TestMissingProgramIsNamedAndCanBeSupplied(t *testing.T) {
	var f perfFile
	f.mmap(where{10, 10, 100, 0}, 0x1000, 0, "/no/such/program")
	f.trace(0, pttest.Script("psb psbend"+visit(110, 0x1000)))
	_, summary := flowOf(t, open(t, f.bytes(), Options{}))
	if len(summary.Gaps) != 1 || summary.Gaps[0].Module.Path != "/no/such/program" || !errors.Is(summary.Gaps[0].Err, os.ErrNotExist) {
		t.Fatalf("got %+v", summary.Gaps)
	}
	dir := filepath.Dir(writeFile(t, "program", pttest.Hex("0f05")))
	if got, _ := flowOf(t, open(t, f.bytes(), Options{Binaries: []string{dir}})); got != "10:1000" {
		t.Errorf("got %s", got)
	}
}

func TestImagesByAddressSpace(t *testing.T) {
	images := []Image{
		{Path: writeFile(t, "all", pttest.Hex("90 0f05")), Addr: 0x1000},
		{Path: writeFile(t, "one", pttest.Hex("6690 0f05")), Addr: 0x1000, CR3: 0xb000},
	}
	data := pttest.Script("psb pip:a000 psbend tip_pge:1000 tip_pgd pip:b000 tip_pge:1000 tip_pgd")
	if got, _ := flowOf(t, open(t, data, Options{Images: images})); got != "-1:1000 -1:1001 -1:1000 -1:1002" {
		t.Errorf("got %s", got)
	}
}

func TestPerfFilters(t *testing.T) {
	traced := parseFilters("filter 0x130/0x20@/bin/a, filter 0xffff0000/0x100,tracestop 0xffff0010/0x1")
	mapping := func(path string) *image.Mapping {
		return &image.Mapping{Start: 0x5000, Offset: 0x100, Module: &image.Module{Path: path}}
	}
	if !traced(0x5030, mapping("/bin/a")) || traced(0x5050, mapping("/bin/a")) || traced(0x5030, mapping("/bin/b")) ||
		!traced(0xffff0000, nil) || traced(0xffff0010, nil) || parseFilters("") != nil {
		t.Error("a filter passes the wrong addresses")
	}
}

func FuzzOpen(f *testing.F) {
	data, _ := twoCPUs(f)
	f.Add(data)
	f.Add(pttest.Script("start:1000 tnt:T tip:1000 tip_pgd"))
	f.Add(ownFile(f, carriedProgram(), 8, pttest.Script(carriedFlow)))
	code := Image{Path: writeFile(f, "code", pttest.Hex("7400 ffd0 c3 0f05")), Addr: 0x1000}
	f.Fuzz(func(t *testing.T, data []byte) {
		tr, err := New(bytes.NewReader(data), int64(len(data)), Options{Images: []Image{code}})
		if err != nil {
			return
		}
		flow, _ := flowOf(t, tr)
		summary, err := tr.Read(pt.Counts, nil)
		if err != nil || summary.Totals.Instructions != uint64(strings.Count(flow, ":")) {
			t.Errorf("counted %+v (%v), but the flow is %s", summary.Totals, err, flow)
		}
	})
}
