package viewer

import (
	"slices"

	"github.com/backtrail/backtrail/calls"
	"github.com/backtrail/backtrail/internal/text"
)

// functionTable numbers the functions that the page knows.
type functionTable struct {
	list    []*calls.Function
	numbers map[*calls.Function]uint64
}

type function struct {
	Name    string   `json:"name"`
	Short   string   `json:"short,omitempty"`
	Module  string   `json:"module"`
	Aliases []string `json:"aliases,omitempty"`
}

func (t *functionTable) number(f *calls.Function) uint64 {
	n, ok := t.numbers[f]
	if !ok {
		if t.numbers == nil {
			t.numbers = map[*calls.Function]uint64{}
		}
		n = uint64(len(t.list))
		t.numbers[f], t.list = n, append(t.list, f)
	}
	return n
}

func (t *functionTable) describe() []function {
	described := make([]function, len(t.list))
	for i, f := range t.list {
		d := &described[i]
		if d.Name = text.Printable(f.Name()); f.Module != nil {
			d.Module = text.Printable(f.Module.Name())
		}
		if short := text.Printable(f.ShortName()); short != d.Name {
			d.Short = short
		}
	}
	return described
}

// callProfile is a call tree as the flame graph and the table take it.
type callProfile struct {
	Sampled bool   `json:"sampled"`
	Total   uint64 `json:"total"`
	Calls   uint64 `json:"calls"`
	Threads int    `json:"threads"`
	// Nodes has the depth, function, calls, self and total of each, with callers before their callees.
	Nodes []uint64 `json:"nodes"`
	// Omitted is the largest total of a node that is left out, or 0.
	Omitted uint64 `json:"omitted"`
	// Costs has the function, calls, self and total of each. None is left out.
	Costs []uint64 `json:"costs"`
}

// maxNodes keeps the flame graph quick to load and small enough to attach.
const maxNodes = 50_000

func (t *functionTable) profile(tree *calls.Tree) *callProfile {
	p := &callProfile{Sampled: tree.Sampling != nil, Total: tree.Root.Total, Threads: tree.Threads, Nodes: []uint64{}, Costs: []uint64{}}
	for _, cost := range tree.Costs() {
		p.Costs, p.Calls = append(p.Costs, t.number(cost.Function), cost.Calls, cost.Self, cost.Total), p.Calls+cost.Calls
	}
	var totals []uint64
	tree.Walk(func(chain []*calls.Node) bool {
		totals = append(totals, chain[len(chain)-1].Total)
		return true
	})
	if len(totals) > maxNodes {
		slices.Sort(totals)
		p.Omitted = totals[len(totals)-maxNodes-1]
	}
	tree.Walk(func(chain []*calls.Node) bool {
		n := chain[len(chain)-1]
		// A very deep stack is all of one weight, and should keep its outer part.
		const outer = 1000
		shown := n.Total > p.Omitted || n.Total == p.Total && n.Total > 0 && len(chain) <= outer
		if shown {
			p.Nodes = append(p.Nodes, uint64(len(chain)-1), t.number(n.Function), n.Calls, n.Self, n.Total)
		}
		return shown
	})
	return p
}
