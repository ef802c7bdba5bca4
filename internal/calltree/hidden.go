package calltree

import "github.com/backtrail/backtrail/calls"

var hidden = &calls.Function{Symbol: "[hidden]"}

// IsHidden reports whether a node is one that [WithHidden] has added.
func IsHidden(n *calls.Node) bool { return n.Function == hidden }

// WithHidden returns a tree in which the calls that a filter has hidden are one callee
// of their caller. Most formats know a function's total only as the sum of its parts.
func WithHidden(tree *calls.Tree) *calls.Tree {
	hides := func(n *calls.Node) bool { return n.Hidden > 0 || n.HiddenTime > 0 }
	found := hides(tree.Root)
	tree.Walk(func(chain []*calls.Node) bool {
		found = found || hides(chain[len(chain)-1])
		return !found
	})
	if !found {
		return tree
	}
	b := newBuilder()
	add := func(twin, node *calls.Node) {
		if addOwn(twin, node); hides(node) {
			addOwn(b.child(twin, hidden), &calls.Node{Self: node.Hidden, SelfTime: node.HiddenTime})
		}
	}
	add(b.root, tree.Root)
	parents := []*calls.Node{b.root}
	tree.Walk(func(chain []*calls.Node) bool {
		node := chain[len(chain)-1]
		twin := b.child(parents[len(chain)-1], node.Function)
		add(twin, node)
		parents = append(parents[:len(chain)], twin)
		return true
	})
	whole := *tree
	whole.Root = b.finish()
	return &whole
}
