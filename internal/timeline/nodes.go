package timeline

import (
	"slices"

	"github.com/backtrail/backtrail/calls"
	"github.com/backtrail/backtrail/internal/rewind"
)

// nodeID numbers the distinct call stacks. Zero is the empty one, and parents precede their children.
type nodeID int32

type node struct {
	parent nodeID
	// jump is an ancestor, chosen so that any other is a logarithmic number of steps away.
	jump            nodeID
	depth, function int32
}

type nodes struct {
	all    []node
	byPath []nodeID
}

// numberNodes gives equal stacks one number, whichever thread they are from.
func numberNodes(tracker rewind.Tracker) (n nodes, functions []*calls.Function) {
	type key struct {
		parent   nodeID
		function int32
	}
	const unset = -1
	n = nodes{all: []node{{function: unset}}, byPath: slices.Repeat([]nodeID{unset}, tracker.NumPaths())}
	byKey, numbers := make(map[key]nodeID, len(n.byPath)), map[*calls.Function]int32{}
	var chain []rewind.PathID
	for id := range rewind.PathID(len(n.byPath)) {
		up := id
		for chain = chain[:0]; n.byPath[up] == unset; up = tracker.Parent(up) {
			if tracker.Parent(up) == 0 {
				n.byPath[up] = 0
				break
			}
			chain = append(chain, up)
		}
		parent := n.byPath[up]
		for _, down := range slices.Backward(chain) {
			f := tracker.Function(down).(*calls.Function)
			number, ok := numbers[f]
			if !ok {
				number = int32(len(functions))
				numbers[f], functions = number, append(functions, f)
			}
			k := key{parent, number}
			if parent, ok = byKey[k]; !ok {
				parent = n.add(k.parent, number)
				byKey[k] = parent
			}
			n.byPath[down] = parent
		}
	}
	return n, functions
}

func (n *nodes) add(parent nodeID, function int32) nodeID {
	p := n.all[parent]
	child := node{parent: parent, jump: parent, depth: p.depth + 1, function: function}
	if j := n.all[p.jump]; p.depth-j.depth == j.depth-n.all[j.jump].depth {
		child.jump = j.jump
	}
	n.all = append(n.all, child)
	return nodeID(len(n.all) - 1)
}

func (n *nodes) depth(id nodeID) int { return int(n.all[id].depth) }

// ancestor returns the outermost calls of a stack.
func (n *nodes) ancestor(id nodeID, depth int) nodeID {
	for n.depth(id) > depth {
		if jump := n.all[id].jump; n.depth(jump) >= depth {
			id = jump
		} else {
			id = n.all[id].parent
		}
	}
	return id
}

// moment returns that of a step.
func (n *nodes) moment(at uint64, path, kept rewind.PathID, kind rewind.StepKind) moment {
	return moment{at, n.byPath[path], n.all[n.byPath[kept]].depth<<kindBits | int32(kind)}
}
