package calls

import (
	"cmp"
	"slices"
	"time"

	"github.com/backtrail/backtrail/pt"
	"github.com/backtrail/backtrail/trace"
)

// Node is a function, reached by the chain of calls that its ancestors are.
type Node struct {
	Function *Function // nil in the root
	Calls    uint64
	// Self counts the instructions in the function, and Total those in its callees too.
	Self, Total uint64
	// SelfTime and TotalTime are their time, if the tree is Timed.
	SelfTime, TotalTime time.Duration
	// Hidden and HiddenTime are the part of its total that is in calls which a [Filter] hides.
	Hidden     uint64
	HiddenTime time.Duration
	// Children are the callees, the largest Total first.
	Children []*Node
}

// Tree is the call tree of all threads together.
type Tree struct {
	Root *Node
	// Threads is the number of threads that executed anything.
	Threads int
	// Timed says that the nodes have times. See [Filter.Build].
	Timed bool
	// Stretched, unless 0, is how long the program took to run while it was
	// slowed down by recording.
	Stretched time.Duration

	// Crashes holds the threads that a signal killed.
	Crashes []Crash

	// Sampling is nil unless the tree is a profile's. Then Self and Total count
	// samples, and Calls is 0.
	Sampling *Sampling
}

// Build reads a trace and returns its call tree.
func Build(t *trace.Trace) (*Tree, *trace.Summary, error) {
	if s := t.Selection(); len(s.Windows) > 0 || s.WholeStacks {
		return buildAround(t)
	}
	tracker := NewTracker()
	summary, err := t.ReadInterleaved(pt.Flow, func(s *trace.Stretch) error {
		tracker.Add(s)
		return nil
	})
	if err != nil {
		return nil, nil, err
	}
	tree := tracker.Tree()
	tree.Crashes = tracker.crashes(t)
	if t.StretchesTime() {
		tree.Stretched = t.Duration
	}
	return tree, summary, nil
}

// crashes says how the threads that a signal killed got there.
func (t *Tracker) crashes(tr *trace.Trace) (crashes []Crash) {
	for _, record := range tr.Crashes {
		crash := Crash{Crash: record, Ending: &Ending{}}
		if thread := tr.ThreadAt(cmp.Or(record.TID, record.PID), record.Time); thread != nil {
			for _, s := range slices.Backward(t.order) {
				if s.instructions > 0 && s.thread.Original() == thread.Original() {
					crash.Name, crash.Ending = s.thread.Name, s.ending()
					break
				}
			}
		}
		crashes = append(crashes, crash)
	}
	return crashes
}

// Tree returns the call tree of all that has been added.
func (t *Tracker) Tree() *Tree {
	t.catchUp()
	t.catalog.nameLate()
	merged, root := t.mergeThreads()
	ran := map[*trace.Thread]bool{}
	for _, s := range t.order {
		if s.instructions > 0 {
			ran[s.thread.Original()] = true
		}
	}
	return &Tree{Root: merged.nodes(root, t.catalog.functions), Threads: len(ran)}
}

// nodes turns paths into nodes, and returns the root's. Parents must precede their children.
func (p *paths) nodes(root pathID, functions []*Function) *Node {
	nodes := make([]Node, len(p.all))
	children := make([]int, len(nodes))
	// A child comes after its parent, so going backwards adds up totals.
	for id := len(nodes) - 1; id >= int(root); id-- {
		end, node := p.all[id], &nodes[id]
		node.Function, node.Calls, node.Self = functions[end.function], end.calls, end.self
		node.Total += end.self
		nodes[end.parent].Total += node.Total
		children[end.parent]++
	}
	links := make([]*Node, len(nodes))
	for id := int(root); id < len(nodes); id++ {
		nodes[id].Children, links = links[:0:children[id]], links[children[id]:]
		parent := &nodes[p.all[id].parent]
		parent.Children = append(parent.Children, &nodes[id])
	}
	for id := range nodes {
		slices.SortStableFunc(nodes[id].Children, func(a, b *Node) int {
			if a.Total != b.Total {
				return cmp.Compare(b.Total, a.Total)
			}
			return compareFunctions(a.Function, b.Function)
		})
	}
	return &nodes[root]
}

// mergeThreads adds up the threads' trees in one, whose parents precede their children.
func (t *Tracker) mergeThreads() (merged paths, root pathID) {
	merged = newFinalPaths(len(t.paths.all))
	root = merged.newRoot()
	twins := make([]pathID, len(t.paths.all))
	for id := 1; id < len(twins); id++ {
		if t.paths.all[id].parent == 0 {
			twins[id] = root
		}
	}
	var chain []pathID
	for id := 1; id < len(twins); id++ {
		for up := pathID(id); twins[up] == 0; up = t.paths.all[up].parent {
			chain = append(chain, up)
		}
		for _, down := range slices.Backward(chain) {
			p := t.paths.all[down]
			twins[down] = merged.child(twins[p.parent], p.function)
			merged.all[twins[down]].calls += p.calls
			merged.all[twins[down]].self += p.self
		}
		chain = chain[:0]
	}
	merged.table = nil
	return merged, root
}

// Walk visits the nodes below the root, each before its children, which are
// skipped if visit returns false. It passes the chain of nodes that ends in the
// one visited, in a slice that it reuses.
func (t *Tree) Walk(visit func(chain []*Node) bool) {
	var chain []*Node
	todo := [][]*Node{t.Root.Children}
	for len(todo) > 0 {
		depth := len(todo) - 1
		if len(todo[depth]) == 0 {
			todo = todo[:depth]
			continue
		}
		node := todo[depth][0]
		todo[depth] = todo[depth][1:]
		if chain = append(chain[:depth], node); visit(chain) {
			todo = append(todo, node.Children)
		}
	}
}

// Cost is what one function did, wherever it was called from.
type Cost struct {
	Function *Function
	// Total counts a recursive function's instructions once.
	Calls, Self, Total uint64
}

// Costs returns each function's cost, the largest Self first.
func (t *Tree) Costs() []Cost {
	var costs []Cost
	index := map[*Function]int{}
	var open []int   // the costs of the current chain
	var active []int // by cost: how often it is in that chain
	t.Walk(func(chain []*Node) bool {
		for ; len(open) >= len(chain); open = open[:len(open)-1] {
			active[open[len(open)-1]]--
		}
		node := chain[len(chain)-1]
		i, ok := index[node.Function]
		if !ok {
			i, index[node.Function] = len(costs), len(costs)
			costs, active = append(costs, Cost{Function: node.Function}), append(active, 0)
		}
		costs[i].Calls += node.Calls
		costs[i].Self += node.Self
		if active[i] == 0 {
			costs[i].Total += node.Total
		}
		open = append(open, i)
		active[i]++
		return true
	})
	slices.SortStableFunc(costs, func(a, b Cost) int { return cmp.Or(cmp.Compare(b.Self, a.Self), cmp.Compare(b.Total, a.Total)) })
	return costs
}
