//go:build linux && amd64

package e2e

import (
	"debug/elf"
	"fmt"
	"testing"

	"github.com/backtrail/backtrail/pt"
	"github.com/backtrail/backtrail/trace"
)

// decode reads a recording, which must be sound and have no gaps.
func decode(t *testing.T, path string, detail pt.Detail, visit func(*trace.Trace, *trace.Stretch)) *trace.Summary {
	t.Helper()
	recording := must(trace.Open(path, trace.Options{}))(t)
	defer recording.Close()
	summary := must(recording.Read(detail, func(s *trace.Stretch) error {
		visit(recording, s)
		return nil
	}))(t)
	for _, warning := range recording.Warnings {
		t.Errorf("opening the recording: %s", warning)
	}
	for _, gap := range summary.Gaps {
		t.Errorf("%d gaps (%v), first in %v at offset %#x, address %#x: %v", gap.Count, gap.Cause, gap.Buffer, gap.Offset, gap.Addr, gap.Err)
	}
	if t.Failed() {
		t.FailNow()
	}
	return summary
}

func countInstructions(t *testing.T, path string) uint64 {
	t.Helper()
	return decode(t, path, pt.Counts, func(*trace.Trace, *trace.Stretch) {}).Totals.Instructions
}

// eachBlock visits the blocks that ran, one thread after another.
func eachBlock(t *testing.T, path string, visit func(*pt.Block)) {
	t.Helper()
	decode(t, path, pt.Flow, func(_ *trace.Trace, s *trace.Stretch) {
		for _, run := range s.Runs {
			for _, id := range s.Graph.Path(run) {
				visit(s.Graph.Block(id))
			}
		}
	})
}

// A place names an instruction wherever its module was loaded.
type place struct {
	module string
	addr   uint64 // as linked; in generated code, within the page
}

func (p place) String() string { return fmt.Sprintf("%s+%#x", p.module, p.addr) }

func symbol(t *testing.T, program, name string) place {
	t.Helper()
	file := must(elf.Open(program))(t)
	defer file.Close()
	for _, s := range must(file.Symbols())(t) {
		if s.Name == name {
			return place{program, s.Value}
		}
	}
	t.Fatalf("%s has no symbol %s", program, name)
	return place{}
}

// expectSame reports the first difference between two sequences.
func expectSame[T comparable](t *testing.T, what string, got, want []T) {
	t.Helper()
	same := 0
	for same < min(len(got), len(want)) && got[same] == want[same] {
		same++
	}
	if same != len(got) || same != len(want) {
		from := max(0, same-3)
		t.Fatalf("%s: got %d, want %d; they differ at number %d. From number %d on:\ngot  %v\nwant %v",
			what, len(got), len(want), same, from, got[from:min(len(got), same+3)], want[from:min(len(want), same+3)])
	}
}
