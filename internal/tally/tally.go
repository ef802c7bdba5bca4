// Package tally counts the instructions in runs.
package tally

import "github.com/backtrail/backtrail/pt"

// Counter remembers the totals of the runs of one decoder. Its zero value is ready.
type Counter struct{ slots []slot }

type slot struct {
	generation int
	runs       []totals
}

// totals is a run's, or zero if they are not known yet.
type totals struct{ instructions, conditionals, calls, returns uint32 }

// Table counts the runs of one graph, until its counter is asked about another.
type Table struct {
	graph *pt.Graph
	runs  []totals
}

// Of returns the table for a graph.
func (c *Counter) Of(g *pt.Graph) Table {
	for len(c.slots) <= g.Slot {
		c.slots = append(c.slots, slot{})
	}
	s := &c.slots[g.Slot]
	if s.generation != g.Generation {
		*s = slot{generation: g.Generation}
	}
	s.runs = append(s.runs, make([]totals, max(g.NumRuns()-len(s.runs), 0))...)
	return Table{g, s.runs}
}

func (t Table) learn(run pt.RunID) {
	var sum pt.Totals
	for _, id := range t.graph.Path(run) {
		sum.Add(Block(t.graph.Block(id)))
	}
	t.runs[run] = totals{uint32(sum.Instructions), uint32(sum.Conditionals), uint32(sum.Calls), uint32(sum.Returns)}
}

// Instructions adds up the instructions of runs.
func (t Table) Instructions(runs ...pt.RunID) (n uint64) {
	for _, run := range runs {
		if t.runs[run].instructions == 0 {
			t.learn(run)
		}
		n += uint64(t.runs[run].instructions)
	}
	return n
}

// Totals adds up runs.
func (t Table) Totals(runs []pt.RunID) (sum pt.Totals) {
	for _, run := range runs {
		r := &t.runs[run]
		if r.instructions == 0 {
			t.learn(run)
		}
		sum.Instructions += uint64(r.instructions)
		sum.Conditionals += uint64(r.conditionals)
		sum.Calls += uint64(r.calls)
		sum.Returns += uint64(r.returns)
	}
	return sum
}

// Block returns a block's totals.
func Block(b *pt.Block) pt.Totals {
	t := pt.Totals{Instructions: uint64(b.Count)}
	switch b.Exit {
	case pt.ExitCall, pt.ExitIndirectCall:
		t.Calls = 1
	case pt.ExitConditional:
		t.Conditionals = 1
	case pt.ExitReturn:
		t.Returns = 1
	}
	return t
}
