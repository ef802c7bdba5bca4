package calls_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/backtrail/backtrail/calls"
	"github.com/backtrail/backtrail/internal/pttest"
	"github.com/backtrail/backtrail/internal/testenv"
	"github.com/backtrail/backtrail/pt"
	"github.com/backtrail/backtrail/record"
	"github.com/backtrail/backtrail/trace"
)

func rawTrace(t *testing.T, code, packets []byte, base uint64) *trace.Trace {
	t.Helper()
	path := filepath.Join(t.TempDir(), "m")
	if err := os.WriteFile(path, code, 0o600); err != nil {
		t.Fatal(err)
	}
	tr, err := trace.New(bytes.NewReader(packets), int64(len(packets)), trace.Options{Images: []trace.Image{{Path: path, Addr: base}}})
	if err != nil {
		t.Fatal(err)
	}
	return tr
}

func build(t *testing.T, tr *trace.Trace) *calls.Tree {
	t.Helper()
	tree, _, err := calls.Build(tr)
	if err != nil {
		t.Fatal(err)
	}
	return tree
}

func stackOf(chain []*calls.Node) string {
	var names []string
	for _, node := range chain {
		names = append(names, node.Function.Name())
	}
	return strings.Join(names, ";")
}

// Each case's code is at 0x1000, and each line of the tree is "stack calls self".
func TestStacksWithoutSymbols(t *testing.T) {
	for _, c := range []struct{ name, code, packets, want string }{
		{"call and return", "e802000000 0f05 90 c3", "start:1000 tnt:T tip_pgd",
			"0 0 2, 0;7 1 2"},
		{"reading the instruction pointer", "e800000000 58 0f05", "start:1000 tip_pgd",
			"0 0 3"},
		{"the trace begins in a callee", "e801000000 c3 c3 0f05", "start:1000 tnt:T tip:1007 tip_pgd",
			"7 0 1, 7;0 0 2, 7;0;6 1 1"},
		{"a return skips a frame", "e802000000 0f05 e800010000 c3", "start:1000 tip_pgd:110c tip_pge:100c tip:1005 tip_pgd",
			"0 0 2, 0;7 1 2"},
		{"a retpoline", "e802000000 0f05 e801000000 cc c3 c3", "start:1000 tip:100e tip:1005 tip_pgd",
			"0 0 2, 0;7 1 1, 0;7;d 1 1, 0;7;e 0 1"},
		{"callbacks from untraced code", "ffd0 0f05 ffe0", "start:1000 tip_pgd:9000 tip_pge:1004 tip_pgd:9000 tip_pge:1004 tip_pgd:9000 tip_pge:1002 tip_pgd",
			"0 0 2, 0;4 2 2"},
		{"a signal handler", "90 90 0f05 0f05", "start:1000 fup:1001 tip_pgd tip_pge:1004 tip_pgd tip_pge:1001 tip_pgd",
			"0 0 3, 0;4 1 1"},
		{"a restarted system call", "0f05 0f05 0f05", "start:1000 tip_pgd tip_pge:1004 tip_pgd tip_pge:1000 tip_pgd tip_pge:1002 tip_pgd",
			"0 0 3, 0;4 1 1"},
		{"a traced kernel", "0f05 0f05 0f07", "start:1000 tip:1004 tip:1002 tip_pgd",
			"0 0 2, 0;4 1 1"},
		{"a fault before the callee's first instruction", "e802000000 0f05 c3 48cf", "start:1000 fup:1007 tip:1008 tip:1007 tnt:T tip_pgd",
			"0 0 2, 0;7 1 1, 0;7;8 1 1"},
		{"an abort undoes calls", "90 e802000000 0f05 90 90", "start:1000 tsx:1 fup:1001 tsx:2 fup:1009 tip:1006 tip_pgd",
			"0 0 3, 0;8 1 1"},
		{"a call into missing code", "ffd0 0f05", "start:1000 tip:9000 tip:1002 tip_pgd",
			"0 0 2, 0;[unknown]+0x9000 1 0"},
		{"a gap hides calls", "ffd0 0f05 90 c3", "start:1000 tip:1004 ovf fup:1005 tip:1002 tip_pgd",
			"0 0 2, 0;4 1 0, 0;4;[gap] 0 0, 0;4;[gap];5 0 1"},
	} {
		var lines []string
		build(t, rawTrace(t, pttest.Hex(c.code), pttest.Script(c.packets), 0x1000)).Walk(func(chain []*calls.Node) bool {
			node := chain[len(chain)-1]
			lines = append(lines, fmt.Sprint(strings.ReplaceAll(stackOf(chain), "m+0x", ""), " ", node.Calls, " ", node.Self))
			return true
		})
		if got := strings.Join(lines, ", "); got != c.want {
			t.Errorf("%s:\ngot  %s\nwant %s", c.name, got, c.want)
		}
	}
}

func TestGapsDoNotNestWithoutEnd(t *testing.T) {
	packets := pttest.Script("start:1000" + strings.Repeat(" tnt:T ovf fup:1000", 500))
	deepest := 0
	build(t, rawTrace(t, pttest.Hex("74fe"), packets, 0x1000)).Walk(func(chain []*calls.Node) bool {
		deepest = max(deepest, len(chain))
		return true
	})
	if deepest > 10 {
		t.Errorf("the tree is %d deep", deepest)
	}
}

// However wild the flow, each instruction is counted once and changes pair up.
func TestRandomFlowAddsUp(t *testing.T) {
	for seed := range uint64(20) {
		run := pttest.Random(seed, 20000)
		tracker := calls.NewTracker()
		var open []*calls.Function
		tracker.OnChange = func(c *calls.Change) {
			if c.Kind != calls.Return {
				open = append(open, c.Function)
			} else if open[len(open)-1] == c.Function {
				open = open[:len(open)-1]
			}
			if want := c.Depth + 1 - int(c.Kind/calls.Return); len(open) != want {
				t.Fatalf("seed %d: %v at depth %d with %d open", seed, c.Kind, c.Depth, len(open))
			}
		}
		_, err := rawTrace(t, run.Code, run.Trace, run.Base).Read(pt.Flow, func(s *trace.Stretch) error {
			tracker.Add(s)
			return nil
		})
		tree := tracker.Tree()
		var self uint64
		for _, cost := range tree.Costs() {
			if self += cost.Self; cost.Total > tree.Root.Total || cost.Total < cost.Self {
				t.Errorf("seed %d: %+v of %d", seed, cost, tree.Root.Total)
			}
		}
		if want := uint64(len(run.Addresses)); err != nil || self != want || tree.Root.Total != want {
			t.Errorf("seed %d: self %d and total %d, want %d (%v)", seed, self, tree.Root.Total, want, err)
		}
	}
}

func TestStacksOfARealProgram(t *testing.T) {
	program := testenv.Compile(t, "g++", "stacks", "-O2", "-static-pie", "-pthread", "-fno-reorder-blocks-and-partition", "testdata/stacks.cc")
	output := filepath.Join(t.TempDir(), "recording")
	result, err := record.Run(record.Options{Command: []string{program}, Output: output, Engine: record.EngineStep})
	if err != nil || result.Status != 0 {
		t.Fatal(result, err)
	}
	tr, err := trace.Open(output, trace.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer tr.Close()
	tree := build(t, tr)
	if tree.Root.Total != result.Instructions || tree.Threads != 2 {
		t.Errorf("%d instructions in %d threads; %d were stepped", tree.Root.Total, tree.Threads, result.Instructions)
	}
	var got []string
	tree.Walk(func(chain []*calls.Node) bool {
		last, stack := chain[len(chain)-1], stackOf(chain)
		if name := last.Function.Name(); name == "mark" || name == "handler" {
			// How libc gets to main, a thread or a signal differs between versions.
			for _, top := range []string{"main;", "in_thread;"} {
				if i := strings.LastIndex(stack, ";"+top); i >= 0 {
					stack = stack[i+1:]
				}
			}
			if before, _, ok := strings.Cut(stack, "with_signal;"); ok && name == "handler" {
				stack = before + "with_signal;…;handler"
			}
			got = append(got, fmt.Sprint(stack, " ", last.Calls))
		}
		return true
	})
	slices.Sort(got)
	want := []string{
		"in_thread;mark 1", "main;mark 1", "main;recurse;recurse;recurse;mark 3", "main;tail_caller;tail_callee;mark 3",
		"main;with_exception;mark 1", "main;with_longjmp;mark 3", "main;with_signal;mark 3", "main;with_signal;…;handler 3",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
	for _, cost := range tree.Costs() {
		// Recursion is counted once: all beyond the function itself is three calls of mark.
		if cost.Function.Name() == "recurse" && (cost.Calls != 9 || cost.Total != cost.Self+3*4) {
			t.Errorf("recurse: %+v", cost)
		}
	}
}
