package pt

const effectNodes = 6

// returnEffect is what several runs do to the return stack: they pop, and then push.
type returnEffect struct {
	// The first nodes are those pushed. The rest, from the end, are what must be
	// popped if that is checked; 0 is anything.
	nodes                 [effectNodes]nodeID
	pops, pushes, checked uint8
	maxDepth              uint8 // of the stack afterwards
}

func (e *returnEffect) fits(r *returnStack) bool {
	for i := range int(e.checked) {
		if want := e.nodes[effectNodes-1-i]; want != 0 && want != r.peek(i) {
			return false
		}
	}
	return true
}

func (r *returnStack) apply(e *returnEffect) {
	top := r.top - e.pops
	r.nodes[top], r.nodes[top+1], r.nodes[top+2] = e.nodes[0], e.nodes[1], e.nodes[2]
	r.nodes[top+3], r.nodes[top+4], r.nodes[top+5] = e.nodes[3], e.nodes[4], e.nodes[5]
	r.top = top + e.pushes
	r.depth = min(max(r.depth-int32(e.pops), 0)+int32(e.pushes), int32(e.maxDepth))
}

// learn works out what some runs do to the return stack. It reports false
// if that is more than an effect can hold.
func (e *returnEffect) learn(g *graph, runs []RunID, before *returnStack) bool {
	// What becomes of an empty and of a full stack bounds what becomes of any.
	own, full := returnStack{}, returnStack{depth: maxReturns}
	var popped [effectNodes]nodeID
	for _, run := range runs {
		s := g.memo.find(g.origins[run])
		own.push(s.push)
		full.push(s.push)
		if s.ending() != endsCompressed && s.ending() != endsReturn {
			continue
		}
		full.pop()
		if own.pop() != 0 {
			continue
		}
		if e.pops++; s.ending() == endsCompressed && e.pops <= effectNodes {
			popped[effectNodes-e.pops], e.checked = before.peek(int(e.pops)-1), e.pops
		} else if s.ending() == endsCompressed {
			return false
		}
	}
	if int(own.depth)+int(e.checked) > effectNodes {
		return false
	}
	e.nodes, e.pushes, e.maxDepth = popped, uint8(own.depth), uint8(full.depth)
	for i := range int(own.depth) {
		e.nodes[i] = own.peek(int(own.depth) - 1 - i)
	}
	return true
}
