package calltree

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/backtrail/backtrail/calls"
	"github.com/backtrail/backtrail/internal/text"
)

// A Sum adds up the trees of traces, or those of profiles. The zero value is empty.
type Sum struct {
	tree      *calls.Tree
	nodes     *builder // nil while there is one tree
	functions map[functionID]*calls.Function
}

// Add adds a tree, and may change it.
func (s *Sum) Add(tree *calls.Tree) error {
	if s.tree == nil {
		s.tree = tree
		return nil
	}
	if s.nodes == nil {
		s.nodes, s.functions = newBuilder(), map[functionID]*calls.Function{}
		s.addNodes(s.tree)
	}
	if tree.Sampling != nil {
		if err := addSampling(s.tree.Sampling, tree.Sampling); err != nil {
			return err
		}
	}
	s.addNodes(tree)
	s.tree.Timed = s.tree.Timed && tree.Timed
	s.tree.Threads += tree.Threads
	s.tree.Stretched += tree.Stretched
	s.tree.Crashes = append(s.tree.Crashes, tree.Crashes...)
	return nil
}

// Tree returns the sum of one or more trees.
func (s *Sum) Tree() *calls.Tree {
	if s.nodes != nil {
		s.tree.Root = s.nodes.finish()
	}
	return s.tree
}

func (s *Sum) addNodes(tree *calls.Tree) {
	twins := map[*calls.Function]*calls.Function{}
	parents := []*calls.Node{s.nodes.root}
	addOwn(s.nodes.root, tree.Root)
	tree.Walk(func(chain []*calls.Node) bool {
		node := chain[len(chain)-1]
		function := twins[node.Function]
		if function == nil {
			id := identify(node.Function)
			function = cmp.Or(s.functions[id], node.Function)
			s.functions[id], twins[node.Function] = function, function
		}
		twin := s.nodes.child(parents[len(chain)-1], function)
		addOwn(twin, node)
		parents = append(parents[:len(chain)], twin)
		return true
	})
}

func addSampling(sum, more *calls.Sampling) error {
	if bareEvent(sum.Event) != bareEvent(more.Event) {
		return fmt.Errorf("its samples are of %s and the others of %s, which don't add up", text.Printable(more.Event), text.Printable(sum.Event))
	}
	if sum.Frequency != more.Frequency {
		sum.Frequency = 0
	}
	sum.Lost += more.Lost
	sum.Unfiltered += more.Unfiltered
	sum.Complete += more.Complete
	for _, end := range more.Ends {
		if i := slices.IndexFunc(sum.Ends, func(e calls.End) bool { return e.Reason == end.Reason }); i >= 0 {
			sum.Ends[i].Count += end.Count
		} else {
			sum.Ends = append(sum.Ends, end)
		}
	}
	slices.SortStableFunc(sum.Ends, func(a, b calls.End) int { return cmp.Compare(b.Count, a.Count) })
	return nil
}

// bareEvent names what was counted. The events that measure processor time are one,
// since each machine of a fleet offers what it can, and perf's modifiers don't count.
func bareEvent(name string) string {
	if MeasuresTime(name) {
		return "time"
	}
	if i := strings.LastIndexByte(name, ':'); i >= 0 && strings.Trim(name[i+1:], "ukhIGHpPSDWeb") == "" {
		return name[:i]
	}
	return name
}

// MeasuresTime reports whether an event of perf's ticks for as long as a thread runs.
func MeasuresTime(event string) bool {
	return slices.ContainsFunc(strings.FieldsFunc(event, func(r rune) bool { return strings.ContainsRune(":/,", r) }), func(part string) bool {
		return part == "cpu-clock" || part == "task-clock" || part == "cycles" || part == "cpu-cycles"
	})
}
