package listing_test

import (
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/backtrail/backtrail/calls"
	"github.com/backtrail/backtrail/internal/testenv"
	"github.com/backtrail/backtrail/trace"
)

var all, none = trace.Selection{}, calls.Filter{}

// stampsOf returns the distinct times in a listing, in order.
func stampsOf(lines []string, key string) (stamps []uint64) {
	for _, line := range lines {
		if stamp := number(line, key); stamp != 0 {
			stamps = append(stamps, stamp)
		}
	}
	slices.Sort(stamps)
	return slices.Compact(stamps)
}

// tiles cuts all time into windows, right at timestamps and just after them.
func tiles(t *testing.T, random *rand.Rand, stamps []uint64, form string, n int) (windows []trace.Selection) {
	var cuts []uint64
	for range n - 1 {
		cuts = append(cuts, stamps[random.IntN(len(stamps))]+random.Uint64N(2))
	}
	slices.Sort(cuts)
	from := ""
	for _, cut := range slices.Compact(cuts) {
		windows = append(windows, during(t, "%s,"+form, from, cut-1))
		from = fmt.Sprintf(form, cut)
	}
	return append(windows, during(t, "%s,", from))
}

func percentTiles(t *testing.T) (windows []trace.Selection) {
	for _, text := range []string{"12.5%", "12.5%/2", "25%-40%", "20%/3", "60%,77%", "77%-99%", "99%,"} {
		windows = append(windows, during(t, "%s", text))
	}
	return windows
}

func expectStatsAddUp(t *testing.T, r *recording, parts []trace.Selection) {
	t.Helper()
	whole := r.list(t, "stats", all, none)[0]
	sums := map[string]uint64{"instructions": 0, "conditionals": 0, "calls": 0, "returns": 0, "errors": 0, "gaps": 0, "bytes": 0}
	for _, part := range parts {
		line := r.list(t, "stats", part, none)[0]
		for key := range sums {
			sums[key] += number(line, key)
		}
	}
	for key, sum := range sums {
		if sum != number(whole, key) {
			t.Errorf("the parts have %d %s, and the whole is %s", sum, key, whole)
		}
	}
}

func TestWindowsThatTileARecordingAddUp(t *testing.T) {
	r := recordMixed(t)
	stamps := stampsOf(r.list(t, "calls", all, calls.Filter{Depth: 8}), "time")
	whole := r.tree(t, all, none, false)
	tilings := [][]trace.Selection{percentTiles(t)}
	for seed := range uint64(3) {
		tilings = append(tilings, tiles(t, rand.New(rand.NewPCG(seed, 0)), stamps, "%dns", 6))
	}
	known, incomplete := weightsOf(whole), false
	for i, windows := range tilings {
		expectStatsAddUp(t, r, windows)
		flat, stacks := map[string]weight{}, map[string]weight{}
		for _, w := range windows {
			tree := r.tree(t, w, none, i%2 == 0)
			addWeights(flat, tree, true)
			for _, root := range tree.Root.Children {
				incomplete = incomplete || root.Function.Name() == calls.IncompleteName
			}
			// Whatever does not say that it is incomplete is a stack of the whole.
			for stack := range weightsOf(tree) {
				if _, ok := known[stack]; !ok && !strings.HasPrefix(stack, calls.IncompleteName) {
					t.Fatalf("a window has the stack %s", stack)
				}
			}
			w.WholeStacks = true
			addWeights(stacks, r.tree(t, w, none, i%2 == 1), false)
		}
		expectWeights(t, "functions", flat, addWeights(map[string]weight{}, whole, true))
		expectWeights(t, "whole stacks", stacks, known)
	}
	if !incomplete {
		t.Error("every window was decoded from the start")
	}
}

func TestWindowsListWhatTheWholeListsThen(t *testing.T) {
	r := recordMixed(t)
	branches, changes := r.list(t, "branches", all, none), r.list(t, "calls", all, none)
	stamps, random := stampsOf(changes, "time"), rand.New(rand.NewPCG(1, 0))
	isCall := func(line string) bool { return member(line, "kind") == "call" || member(line, "kind") == "return" }
	brief := func(lines []string) (calls []string) {
		for _, line := range lines {
			if member(line, "kind") == "call" {
				calls = append(calls, member(line, "tid")+" "+member(line, "time")+" "+member(line, "function"))
			}
		}
		slices.Sort(calls)
		return calls
	}
	for range 6 {
		i := random.IntN(len(stamps))
		from, to := stamps[i], stamps[min(i+random.IntN(12), len(stamps)-1)]
		inside := func(line string) bool { time := number(line, "time"); return from <= time && time <= to }
		w := during(t, "%d.%09d,%dns", from/1e9, from%1e9, to)
		expectLines(t, "branches", r.list(t, "branches", w, none), keep(branches, inside))
		want := keep(changes, inside)
		expectLines(t, "calls", brief(r.list(t, "calls", w, none)), brief(want))
		w.WholeStacks = true
		expectLines(t, "calls with whole stacks", keep(r.list(t, "calls", w, none), isCall), keep(want, isCall))
	}
}

func TestOneThreadsWindowsFollowEachOther(t *testing.T) {
	r := recordMixed(t)
	tr := r.open(t, all)
	var threads []trace.Selection
	for _, buffer := range tr.Buffers {
		threads = append(threads, trace.Selection{TIDs: []int32{buffer.TID}})
	}
	expectStatsAddUp(t, r, threads)
	var addresses []string
	var packets uint64
	for _, w := range percentTiles(t) {
		w.TIDs = threads[0].TIDs
		addresses = append(addresses, strings.Join(r.list(t, "addresses", w, none), ""))
		for _, line := range r.list(t, "packet-counts", w, none) {
			packets += number(line, "bytes")
		}
	}
	if strings.Join(addresses, "") != strings.Join(r.list(t, "addresses", threads[0], none), "") {
		t.Error("the windows' addresses are not those of the whole")
	}
	if packets != tr.Buffers[0].Size() {
		t.Errorf("the windows have %d bytes of packets, of %d", packets, tr.Buffers[0].Size())
	}
}

func TestSeveralWindowsAtOnce(t *testing.T) {
	r := recordMixed(t)
	want := addWeights(addWeights(map[string]weight{}, r.tree(t, during(t, "0%%-20%%"), none, false), true), r.tree(t, during(t, "50%%-80%%"), none, false), true)
	for _, timed := range []bool{false, true} {
		expectWeights(t, "two windows", addWeights(map[string]weight{}, r.tree(t, during(t, "20%%/1,50%%-80%%"), none, timed), true), want)
	}
}

func TestWindowsOfHardwareTraces(t *testing.T) {
	cycles := readRecording(t, testenv.Traces(t, "cycles", "trace.pt"))
	cycles.options.Images = []trace.Image{{Path: testenv.Traces(t, "cycles", "401000.bin"), Addr: 0x401000}}
	perCPU := readRecording(t, testenv.Traces(t, "perf-4.14", "perf.data"))
	for key, r := range map[string]*recording{"tsc": cycles, "time": perCPU} {
		form := map[string]string{"tsc": "tsc%d", "time": "%dns"}[key]
		branches := r.list(t, "branches", all, none)
		for seed := range uint64(3) {
			windows := tiles(t, rand.New(rand.NewPCG(seed, 0)), stampsOf(branches, key), form, 4)
			expectStatsAddUp(t, r, windows)
			var joined []string
			for _, w := range windows {
				joined = append(joined, r.list(t, "branches", w, none)...)
			}
			expectLines(t, key, slices.Sorted(slices.Values(joined)), slices.Sorted(slices.Values(branches)))
		}
		expectStatsAddUp(t, r, percentTiles(t))
	}
}

func TestGoroutinesUnderFilters(t *testing.T) {
	testenv.LinuxAMD64(t)
	program := filepath.Join(t.TempDir(), "relay")
	testenv.Output(t, "go", "build", "-o", program, "./testdata/relay")
	r := recordProgram(t, program)
	whole := weightsOf(r.tree(t, all, none, false))
	expectWeights(t, "timed", weightsOf(r.tree(t, all, none, true)), whole)
	flat := map[string]weight{}
	for _, w := range percentTiles(t) {
		w.WholeStacks = true
		addWeights(flat, r.tree(t, w, none, false), true)
	}
	if flat["main.pass"].calls != 400 {
		t.Errorf("the windows have %+v of main.pass", flat["main.pass"])
	}
	spans := r.spans(t, all, calls.Filter{Functions: []string{"main.pass"}, Depth: 1})
	if n := len(slices.DeleteFunc(spans, func(s calls.Span) bool { return s.Joined || s.Unfinished })); n != 400 {
		t.Errorf("%d whole calls of main.pass", n)
	}
}
