package calltree

import "github.com/backtrail/backtrail/calls"

// MaxDepth is how many frames of a stack [Shallow] leaves as they are.
const MaxDepth = 1000

// IsDeep reports whether a tree has a stack of more than [MaxDepth] frames.
func IsDeep(tree *calls.Tree) (deep bool) {
	tree.Walk(func(chain []*calls.Node) bool {
		deep = deep || len(chain) > MaxDepth
		return !deep
	})
	return deep
}

// Shallow serves formats that spell each stack out, whose size would be quadratic in
// the depth of a recursion. Beyond [MaxDepth], it leaves out each caller that is further
// out on the stack too. Every function keeps its calls, its own cost and its total.
func Shallow(tree *calls.Tree) *calls.Tree {
	if !IsDeep(tree) {
		return tree
	}
	type level struct {
		function *calls.Function
		callees  *calls.Node // where its callees go
	}
	b := newBuilder()
	addOwn(b.root, tree.Root)
	levels, active := []level{{callees: b.root}}, map[*calls.Function]int{}
	tree.Walk(func(chain []*calls.Node) bool {
		for ; len(levels) > len(chain); levels = levels[:len(levels)-1] {
			active[levels[len(levels)-1].function]--
		}
		node, parent := chain[len(chain)-1], levels[len(levels)-1].callees
		twin := b.child(parent, node.Function)
		addOwn(twin, node)
		if active[node.Function]++; len(chain) > MaxDepth && active[node.Function] > 1 {
			twin = parent
		}
		levels = append(levels, level{node.Function, twin})
		return true
	})
	shallow := *tree
	shallow.Root = b.finish()
	return &shallow
}
