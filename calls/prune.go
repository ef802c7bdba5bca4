package calls

import (
	"cmp"
	"slices"
	"time"

	"github.com/backtrail/backtrail/pt"
	"github.com/backtrail/backtrail/trace"
)

// Build reads a trace and returns the part of its call tree that passes the filter.
// If timed, and the trace has time, so has the tree, which takes longer to build.
// What the filter misses is added to the trace's warnings.
func (f Filter) Build(t *trace.Trace, timed bool) (*Tree, *trace.Summary, error) {
	follower, err := NewFollower(t, f)
	if err != nil {
		return nil, nil, err
	}
	follower.Timed, timed = timed, timed && t.HasTime()
	if s := t.Selection(); f.measures() || timed && (len(s.Windows) > 0 || s.WholeStacks) {
		summary, err := follower.Read()
		if err != nil {
			return nil, nil, err
		}
		return follower.Tree(), summary, nil
	}
	build := func() (*Tree, *trace.Summary, error) { return Build(t) }
	if timed {
		build = follower.buildTimed
	}
	tree, summary, err := build()
	if err != nil {
		return nil, nil, err
	}
	tree, warnings := follower.matcher.Prune(tree)
	t.Warnings = append(t.Warnings, warnings...)
	return tree, summary, nil
}

// Prune returns the part of a tree that passes the filter, and warnings of what
// that misses. The filter's least duration plays no part: a tree has no single calls.
func (m *Matcher) Prune(tree *Tree) (*Tree, []string) {
	if m.filter.IsZero() {
		return tree, nil
	}
	type level struct {
		standing
		node *Node // the nearest that shows
	}
	g := newGrower()
	levels := []level{{node: g.root}}
	var unknown uint64
	tree.Walk(func(chain []*Node) bool {
		node, at := chain[len(chain)-1], levels[len(chain)-1]
		if len(chain) == 1 && node.Function.Module == nil && node.Function.Symbol == IncompleteName {
			// It stands for any number of levels, and so is none.
			if unknown = node.Total; len(m.patterns) == 0 {
				at.node = g.child(at.node, node.Function)
				at.counts = len(m.filter.Modules) == 0
			}
		} else if node.Function == hidden {
			at.counts = at.within || len(m.patterns) == 0 // what is in other modules has been dropped
		} else if at.standing = at.above(m.judge(node.Function)); at.shows(m.filter.Depth) && !at.continues {
			at.node = g.child(at.node, node.Function)
			at.node.Calls += node.Calls
		}
		switch owner := at.node; {
		case !at.counts:
		case node.Function == hidden || !at.shows(m.filter.Depth):
			owner.Hidden, owner.HiddenTime = owner.Hidden+node.Self+node.Hidden, owner.HiddenTime+node.SelfTime+node.HiddenTime
		default:
			owner.Self, owner.SelfTime = owner.Self+node.Self, owner.SelfTime+node.SelfTime
			owner.Hidden, owner.HiddenTime = owner.Hidden+node.Hidden, owner.HiddenTime+node.HiddenTime
		}
		levels = append(levels[:len(chain)], at)
		return true
	})
	pruned := *tree
	pruned.Root = g.finish()
	if tree.Sampling != nil {
		sampling := *tree.Sampling
		sampling.Unfiltered = tree.Root.Total
		pruned.Sampling = &sampling
	}
	warnings := m.explain(pruned.Root.Total == 0)
	if unknown > 0 && tree.Sampling == nil {
		warnings = append(warnings, m.doubts()...)
	}
	return &pruned, warnings
}

// doubts says what a filter can't know where outer frames are unknown.
func (m *Matcher) doubts() []string {
	if len(m.patterns) == 0 && m.filter.Depth == 0 {
		return nil
	}
	return []string{"calls that began before the selected time may be unknown, and are then neither matched nor counted as levels; " +
		"--whole-stacks reads from the start to find them"}
}

// grower builds a tree from the top.
type grower struct {
	root     *Node
	children map[link]*Node
	links    []link // each parent's before its children's
}

type link struct {
	parent   *Node
	function *Function
}

func newGrower() *grower { return &grower{root: &Node{}, children: map[link]*Node{}} }

func (g *grower) child(parent *Node, function *Function) *Node {
	l := link{parent, function}
	node := g.children[l]
	if node == nil {
		node = &Node{Function: function}
		g.children[l], g.links = node, append(g.links, l)
	}
	return node
}

// finish adds up the totals, and leaves out the nodes in which nothing happened.
func (g *grower) finish() *Node {
	order := func(node *Node) {
		slices.SortStableFunc(node.Children, func(a, b *Node) int {
			return cmp.Or(cmp.Compare(b.Total, a.Total), compareFunctions(a.Function, b.Function))
		})
	}
	for _, l := range slices.Backward(g.links) {
		node := g.children[l]
		node.Total, node.TotalTime = node.Total+node.Self+node.Hidden, node.TotalTime+node.SelfTime+node.HiddenTime
		if node.Total+node.Calls > 0 || node.TotalTime > 0 || len(node.Children) > 0 {
			order(node)
			l.parent.Total, l.parent.TotalTime = l.parent.Total+node.Total, l.parent.TotalTime+node.TotalTime
			l.parent.Children = append(l.parent.Children, node)
		}
	}
	order(g.root)
	g.root.Self, g.root.SelfTime = 0, 0
	g.root.Total, g.root.TotalTime = g.root.Total+g.root.Hidden, g.root.TotalTime+g.root.HiddenTime
	return g.root
}

// weight is what happened at the end of a path.
type weight struct {
	calls, self uint64
	time        time.Duration
}

func (w *weight) add(more weight) {
	w.calls, w.self, w.time = w.calls+more.calls, w.self+more.self, w.time+more.time
}

var incomplete = &Function{Symbol: IncompleteName}

// hidden stands for the calls that were too short, until the tree is pruned.
var hidden = &Function{}

// account holds what a tracker has seen inside the selection.
type account struct {
	*Tracker
	weights []weight // by path
	threads map[*trace.Thread]bool

	midway bool     // some thread's beginning was left out
	sound  []pathID // the first roots of the others
}

func newAccount() *account { return &account{Tracker: NewTracker(), threads: map[*trace.Thread]bool{}} }

func (a *account) weightOf(path pathID) *weight {
	if n := int(path) + 1 - len(a.weights); n > 0 {
		a.weights = append(a.weights, make([]weight, n)...)
	}
	return &a.weights[path]
}

// meet returns the stack of a stretch's thread, and notes whether that is seen from its beginning.
func (a *account) meet(s *trace.Stretch) *stack {
	if a.stacks[s.Thread] == nil && !s.Midway {
		a.sound = append(a.sound, a.stackOf(s.Thread).frames[0].path)
	}
	a.midway = a.midway || s.Midway
	return a.stackOf(s.Thread)
}

func (a *account) add(s *trace.Stretch) {
	a.meet(s)
	if a.Add(s); !s.Outside && len(s.Runs) > 0 {
		a.threads[s.Thread] = true
	}
}

// settle empties the tracker's own counts, into the weights if they are to be kept.
func (a *account) settle(keep bool) {
	a.catchUp()
	for id := range a.paths.all {
		p := &a.paths.all[id]
		if keep && p.calls+p.self > 0 {
			a.weightOf(pathID(id)).add(weight{p.calls, p.self, time.Duration((p.time + 1<<(paceBits-1)) >> paceBits)})
		}
		p.calls, p.self, p.time = 0, 0, 0
	}
}

func (a *account) tree(t *trace.Trace) *Tree {
	a.catalog.nameLate()
	g, all := newGrower(), a.paths.all
	nodes := make([]*Node, len(all))
	for _, id := range append(a.sound, a.sharedRoot) {
		for all[id].parent != 0 {
			id = all[id].parent
		}
		nodes[id] = g.root
	}
	unsound := g.root
	if a.midway {
		unsound = g.child(g.root, incomplete)
	}
	var chain []pathID
	for id, w := range a.weights {
		if p := all[id]; w == (weight{}) || p.function == hiddenFunction && all[p.parent].parent == 0 {
			continue
		}
		up := pathID(id)
		for chain = chain[:0]; nodes[up] == nil && all[up].parent != 0; up = all[up].parent {
			chain = append(chain, up)
		}
		node := cmp.Or(nodes[up], unsound)
		for _, down := range slices.Backward(chain) {
			node = g.child(node, a.catalog.functions[all[down].function])
			nodes[down] = node
		}
		if all[id].parent != 0 {
			node.Calls, node.Self, node.SelfTime = node.Calls+w.calls, node.Self+w.self, node.SelfTime+w.time
		}
	}
	tree := &Tree{Root: g.finish()}
	ran := map[*trace.Thread]bool{}
	for _, s := range a.order {
		if a.threads[s.thread] {
			ran[s.thread.Original()] = true
		}
	}
	tree.Threads = len(ran)
	if tree.Crashes = a.crashes(t); t.StretchesTime() {
		tree.Stretched = t.Duration
	}
	return tree
}

// buildAround is Build for a selection whose stacks depend on what lies outside it.
func buildAround(t *trace.Trace) (*Tree, *trace.Summary, error) {
	a, inside := newAccount(), true
	summary, err := t.ReadAround(pt.Flow, true, func(s *trace.Stretch) error {
		if s.Outside == inside {
			a.settle(inside)
			inside = !inside
		}
		a.add(s)
		return nil
	})
	if err != nil {
		return nil, nil, err
	}
	a.settle(inside)
	return a.tree(t), summary, nil
}
