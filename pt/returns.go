package pt

// maxReturns is far deeper than the processor's 64, and leaves the ring some
// room above the top, which an effect may scribble on.
const maxReturns = 240

const ringSize = 256

// returnStack mirrors the processor's stack of return addresses. It is a ring,
// which forgets the oldest. Changing it takes no branch.
type returnStack struct {
	nodes [ringSize + effectNodes]nodeID // what the assembly writes past the ring, it copies to the start
	depth int32
	top   uint8
}

// push does nothing if n is 0.
func (r *returnStack) push(n nodeID) {
	r.nodes[r.top] = n
	one := (uint64(n) + 1<<32 - 1) >> 32
	r.top += uint8(one)
	r.depth = min(r.depth+int32(one), maxReturns)
}

// peek returns the entry that i others lie above, or 0.
func (r *returnStack) peek(i int) nodeID {
	n := r.nodes[r.top-1-uint8(i)]
	if i >= int(r.depth) {
		n = 0
	}
	return n
}

func (r *returnStack) pop() nodeID {
	n := r.peek(0)
	r.top--
	r.depth = max(r.depth-1, 0)
	return n
}

// rebindReturns makes the return stack, whose nodes belong to old, mean the
// same addresses in the current graph and in any address space.
func (f *follower) rebindReturns(old *graph) {
	for i := range uint8(f.returns.depth) {
		n := &f.returns.nodes[f.returns.top-1-i]
		at := old.nodes[*n].place
		*n = f.graph.nodeAt(place{at.addr, nil, at.mode})
	}
}
