package listing_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/backtrail/backtrail/calls"
)

// call is a pair of lines in the whole listing of calls.
type call struct {
	function      string
	caller        *call
	start, length uint64 // in its thread's instructions
	level         int    // under a filter; 0 if that drops it
	within        bool
}

// filterCalls filters the whole listing of a thread that never switches stacks, the plain way.
func filterCalls(lines []string, f calls.Filter) (kept []string, instructions uint64) {
	var top *call
	owners := make([]*call, len(lines))
	for i, line := range lines {
		if member(line, "kind") == "return" {
			owners[i], top.length, top = top, number(line, "instructions")-top.start, top.caller
		} else {
			top = &call{function: member(line, "function"), caller: top, start: number(line, "instructions"), length: 1 << 62}
			owners[i] = top
		}
	}
	shows := func(c *call) bool {
		return c != nil && c.within && (f.Depth == 0 || c.level <= f.Depth) && c.length >= f.MinInstructions
	}
	var last uint64
	for i, line := range lines {
		c, running := owners[i], owners[i]
		if member(line, "kind") != "return" {
			running = c.caller
			c.within = len(f.Functions) == 0 || slices.Contains(f.Functions, c.function) || c.caller != nil && c.caller.within
			if c.level = 1; c.caller != nil && c.caller.within {
				c.level += c.caller.level
			}
		}
		if shows(running) {
			instructions += number(line, "instructions") - last
		}
		if last = number(line, "instructions"); shows(c) {
			kept = append(kept, strings.Replace(line, `"depth":`+member(line, "depth"), fmt.Sprint(`"depth":`, c.level-1), 1))
		}
	}
	return kept, instructions
}

func TestFilteredListingsEqualTheFilteredWhole(t *testing.T) {
	r := recordMixed(t)
	helper := all
	helper.TIDs = []int32{r.open(t, all).Buffers[1].TID}
	whole, random := r.list(t, "calls", helper, none), rand.New(rand.NewPCG(2, 0))
	names := []string{"fib", "work", "compare", "shuffle_and_sort", "helper"}
	for range 12 {
		f := calls.Filter{Functions: []string{names[random.IntN(len(names))]}, Depth: random.IntN(4), MinInstructions: []uint64{0, 5, 100}[random.IntN(3)]}
		if random.IntN(2) == 0 {
			f.Functions = append(f.Functions, names[random.IntN(len(names))])
		}
		what := fmt.Sprintf("%+v", f)
		want, instructions := filterCalls(whole, f)
		expectLines(t, what, r.list(t, "calls", helper, f), want)
		if stats, listed := number(r.list(t, "stats", helper, f)[0], "instructions"), len(r.list(t, "addresses", helper, f)); stats != instructions || listed != int(stats) {
			t.Errorf("%s: stats counts %d instructions and %d are listed, want %d", what, stats, listed, instructions)
		}
		// Hidden calls stay in the tree's totals, but in no function's self.
		outermost := f
		outermost.Depth = 1
		var total uint64
		for _, span := range r.spans(t, helper, outermost) {
			total += span.Instructions
		}
		tree, called := r.tree(t, helper, f, false), 0
		var self uint64
		for _, w := range weightsOf(tree) {
			called, self = called+int(w.calls), self+w.self
		}
		if self != instructions {
			t.Errorf("%s: the functions ran %d instructions themselves, want %d", what, self, instructions)
		}
		// On some CPUs, memcpy joins another variant in its middle.
		listed := len(keep(want, func(line string) bool { return member(line, "kind") == "call" }))
		if tree.Root.Total != total || called != listed || len(r.spans(t, helper, f)) != len(want)/2 {
			t.Errorf("%s: the tree has %d instructions in %d calls, want %d in %d", what, tree.Root.Total, called, total, listed)
		}
	}
}

func TestFilteredBranchesAndInstructions(t *testing.T) {
	r := recordMixed(t)
	helper := all
	helper.TIDs = []int32{r.open(t, all).Buffers[1].TID}
	for _, name := range []string{"compare", "work"} {
		f := calls.Filter{Functions: []string{name}, Depth: 1}
		expectLines(t, name, r.list(t, "branches", helper, f), keep(r.list(t, "branches", helper, none), func(line string) bool {
			return member(line, "from_function") == name || member(line, "to_function") == name
		}))
	}
	expectLines(t, "instructions", r.list(t, "instructions", helper, calls.Filter{Functions: []string{"f?b"}}),
		keep(r.list(t, "instructions", helper, none), func(line string) bool { return member(line, "function") == "fib" }))
}

func TestModulesAddUp(t *testing.T) {
	recordMixed(t) // or skip
	r := recordProgram(t, "sh", "-c", "true")
	whole, parts := r.tree(t, all, none, false), map[string]weight{}
	modules := map[string]bool{}
	for _, cost := range whole.Costs() {
		modules[cost.Function.Module.Name()] = true
	}
	listed := r.list(t, "instructions", all, none)
	for module := range modules {
		f := calls.Filter{Modules: []string{module}}
		tree := r.tree(t, all, f, false)
		addWeights(parts, tree, true)
		expectWeights(t, module, weightsOf(r.tree(t, all, f, true)), weightsOf(tree))
		expectLines(t, module, r.list(t, "instructions", all, f), keep(listed, func(line string) bool { return member(line, "module") == module }))
	}
	expectWeights(t, "all modules", parts, addWeights(map[string]weight{}, whole, true))
}

func TestDurations(t *testing.T) {
	const nap = 20 * time.Millisecond
	r := recordMixed(t)
	tree := r.tree(t, all, none, true)
	expectWeights(t, "timed", weightsOf(tree), weightsOf(r.tree(t, all, none, false)))
	var naps, parks int
	var napped, inTree time.Duration
	for _, s := range r.spans(t, all, none) {
		if s.Start.Stamp > s.Start.Time || s.End.Stamp > s.End.Time {
			t.Fatalf("%s: %+v", s.Function.Name(), s)
		}
		switch name := s.Function.Name(); {
		case name == "nap":
			// The sleep is the system call's, and is not spread over the work before it.
			if naps, napped = naps+1, napped+s.Duration(); s.Duration() < nap*9/10 {
				t.Errorf("a nap took %v", s.Duration())
			}
			w := during(t, "%dns,%dns", s.Start.Stamp, s.End.Stamp)
			if again := r.spans(t, w, calls.Filter{Functions: []string{"nap"}, Depth: 1}); len(again) != 1 || again[0].Joined || again[0].Instructions != s.Instructions {
				t.Errorf("the window of a nap has %+v", again)
			}
		case name == "parked" && !s.Unfinished:
			if parks++; s.Duration() < nap*9/10 || s.Instructions > 200 {
				t.Errorf("a parked call took %v and %d instructions", s.Duration(), s.Instructions)
			}
		}
	}
	tree.Walk(func(chain []*calls.Node) bool {
		if node := chain[len(chain)-1]; node.Function.Name() == "nap" {
			inTree += node.TotalTime
		}
		return true
	})
	if naps != 3 || parks != 2 || (inTree-napped).Abs() > time.Microsecond { // they round differently
		t.Errorf("%d naps of %v, which are %v in the tree, and %d parked calls", naps, napped, inTree, parks)
	}
	slow := calls.Filter{Functions: []string{"nap", "parked"}, Depth: 1, MinDuration: nap * 9 / 10}
	if returns := keep(r.list(t, "calls", all, slow), func(line string) bool { return member(line, "kind") == "return" }); len(returns) != 5 {
		t.Errorf("the slow calls return as %q", returns)
	}
}
