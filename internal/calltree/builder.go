package calltree

import (
	"cmp"
	"slices"

	"github.com/backtrail/backtrail/calls"
)

// A builder makes a tree out of what the nodes of others did themselves.
type builder struct {
	root     *calls.Node
	children map[edge]*calls.Node // those after a node's first few
	order    []*calls.Node        // parents before children
	spare    []calls.Node
}

type edge struct {
	parent   *calls.Node
	function *calls.Function
}

func newBuilder() *builder {
	root := &calls.Node{}
	return &builder{root: root, children: map[edge]*calls.Node{}, order: []*calls.Node{root}}
}

// fewChildren is how many are found sooner by a search than in a map.
const fewChildren = 8

func (b *builder) child(parent *calls.Node, function *calls.Function) *calls.Node {
	for _, node := range parent.Children[:min(len(parent.Children), fewChildren)] {
		if node.Function == function {
			return node
		}
	}
	many := len(parent.Children) >= fewChildren
	if many {
		if node := b.children[edge{parent, function}]; node != nil {
			return node
		}
	}
	if len(b.spare) == 0 {
		b.spare = make([]calls.Node, min(len(b.order), 1024))
	}
	node := &b.spare[0]
	node.Function, b.spare = function, b.spare[1:]
	if many {
		b.children[edge{parent, function}] = node
	}
	parent.Children, b.order = append(parent.Children, node), append(b.order, node)
	return node
}

func addOwn(sum, node *calls.Node) {
	sum.Calls += node.Calls
	sum.Self += node.Self
	sum.SelfTime += node.SelfTime
}

// finish works out the totals, and returns the root. No node may be added after that.
func (b *builder) finish() *calls.Node {
	for _, node := range slices.Backward(b.order) {
		node.Total, node.TotalTime = node.Self, node.SelfTime
		for _, child := range node.Children {
			node.Total += child.Total
			node.TotalTime += child.TotalTime
		}
		slices.SortStableFunc(node.Children, func(a, b *calls.Node) int { return cmp.Compare(b.Total, a.Total) })
	}
	return b.root
}
