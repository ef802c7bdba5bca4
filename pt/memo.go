package pt

import "math/bits"

// outcomes is a queue of branch outcomes: the oldest comes right below the
// highest set bit, as in a TNT packet.
type outcomes uint64

const (
	noOutcomes outcomes = 1

	// maxOutcomes is how many a memo key holds. Longer keys would cover more
	// branches a look-up, but hit less often in code that branches at random.
	maxOutcomes = 6
	keyShift    = maxOutcomes + 1
	keyMask     = 1<<keyShift - 1
)

func (o outcomes) len() int { return bits.Len64(uint64(o)) - 1 }

// split returns the oldest n outcomes, or all if there are fewer, and the rest.
func (o outcomes) split(n int) (oldest, rest outcomes) {
	left := max(o.len()-n, 0)
	return o >> left, 1<<left | o&(1<<left-1)
}

// before returns o followed by rest.
func (o outcomes) before(rest outcomes) outcomes {
	return o<<rest.len() | rest&^(1<<rest.len())
}

// key is a node and the outcomes to follow from it. With noOutcomes, the way
// leads up to and including the next branch that needs trace.
type key uint32

func makeKey(at nodeID, o outcomes) key { return key(at)<<keyShift | key(o) }
func (k key) node() nodeID              { return nodeID(k >> keyShift) }
func (k key) outcomes() outcomes        { return outcomes(k & keyMask) }

// ending says why a run ends.
type ending uint8

const (
	endsAtNode      ending = iota // go on from the next key
	endsCompressed                // in a compressed return; the next key lacks its node
	endsIndirect                  // in a near branch that needs a TIP
	endsReturn                    // likewise, and it pops the return stack
	endsFar                       // in a far transfer, which needs a TIP
	endsConditional               // in a conditional branch with no outcome left
	endsBadReturn                 // in a return whose outcome is "not taken"
	endsStuck                     // no block can run: the node has no mapping, has a problem, or loops
)

// step is the memoised answer to a key.
type step struct {
	key  key
	next key    // where to go on, with the outcomes not yet used
	push nodeID // the return address of the one call left open, or 0
	word uint32 // the run and its ending
}

const endingBits = 3

func (s *step) run() RunID     { return RunID(s.word >> endingBits) }
func (s *step) ending() ending { return ending(s.word & (1<<endingBits - 1)) }

// memo is a hash table of steps, with linear probing.
type memo struct {
	steps []step
	keys  []key // in order of arrival
}

func newMemo() memo {
	return memo{steps: make([]step, 4*firstNodes), keys: make([]key, 0, firstNodes)}
}

// goldenRatio mixes the bits of what it multiplies into the high ones.
const goldenRatio = 0x9e3779b97f4a7c15

func (k key) hash() uint32 { return uint32(uint64(k) * goldenRatio >> 36) }

// find returns the step for k, or the empty slot where it belongs.
func (m *memo) find(k key) *step {
	mask := uint32(len(m.steps) - 1)
	for i := k.hash() & mask; ; i = (i + 1) & mask {
		if s := &m.steps[i]; s.key == k || s.key == 0 {
			return s
		}
	}
}

func (m *memo) add(s step) {
	// A sparse table makes second probes, which are mispredicted branches, rare.
	if 3*len(m.keys) >= len(m.steps) {
		old := *m
		m.steps = make([]step, 2*len(old.steps))
		// Hot keys tend to arrive early, so this order keeps them in their home slots.
		for _, k := range m.keys {
			*m.find(k) = *old.find(k)
		}
	}
	m.keys = append(m.keys, s.key)
	*m.find(s.key) = s
}

// step returns the step for k, working it out the first time.
func (g *graph) step(k key) step {
	if s := g.memo.find(k); s.key == k {
		return *s
	}
	s := g.explore(k)
	g.memo.add(s)
	return s
}

// maxRunBlocks keeps the counts of a run within a tally.
const maxRunBlocks = 64

// explore follows the graph from k for one run.
func (g *graph) explore(k key) step {
	at, left := k.node(), k.outcomes()
	first := len(g.paths)
	var push nodeID
	end := endsAtNode
	for end == endsAtNode && len(g.paths)-first < maxRunBlocks {
		n := g.expand(at)
		if n.block == 0 || g.loops(at) {
			break
		}
		b := &g.blocks[n.block]
		if b.Calls() {
			if push != 0 {
				break
			}
			push = n.next
		}
		g.paths = append(g.paths, n.block)
		if !b.Exit.needsTrace() {
			at = n.onward()
			if b.marker == markCR3 {
				break // a TIP.PGD may belong here
			}
			continue
		}
		at, left, push, end = n.branch(b.Exit, left, push)
		if left == noOutcomes {
			break // an interrupt may come before the next branch
		}
	}
	if len(g.paths) == first {
		return step{key: k, next: k, word: uint32(endsStuck)}
	}
	return step{k, makeKey(at, left), push, uint32(g.finishRun(k))<<endingBits | uint32(end)}
}

// branch follows a branch that needs trace, as far as the outcomes allow.
// open is the return address of a call earlier in the run.
func (n *node) branch(exit Exit, o outcomes, open nodeID) (to nodeID, left outcomes, stillOpen nodeID, end ending) {
	oldest, rest := o.split(1)
	taken := oldest&1 != 0
	switch {
	case exit == ExitFar:
		return 0, o, open, endsFar
	case exit == ExitConditional && o == noOutcomes:
		return 0, o, open, endsConditional
	case exit == ExitConditional && taken:
		return n.target, rest, open, endsAtNode
	case exit == ExitConditional:
		return n.next, rest, open, endsAtNode
	case exit != ExitReturn:
		return 0, o, open, endsIndirect

	// The TIP of a return is never deferred, so a return is compressed exactly
	// when outcomes are left.
	case o == noOutcomes && open != 0:
		return 0, o, 0, endsIndirect
	case o == noOutcomes:
		return 0, o, 0, endsReturn
	case !taken:
		return 0, rest, 0, endsBadReturn
	case open != 0:
		return open, rest, 0, endsAtNode
	}
	return 0, rest, 0, endsCompressed
}

// soloRun returns the run that consists of one block.
func (g *graph) soloRun(id BlockID) RunID {
	if g.soloRuns[id] == 0 {
		g.paths = append(g.paths, id)
		g.soloRuns[id] = g.finishRun(0)
	}
	return g.soloRuns[id]
}

// finishRun makes a run of the blocks appended to paths since the last one.
func (g *graph) finishRun(origin key) RunID {
	id := RunID(g.NumRuns())
	g.starts, g.partStarts = append(g.starts, uint32(len(g.paths))), append(g.partStarts, uint32(len(g.parts)))
	var sum tally
	for _, block := range g.Path(id) {
		sum += tallyOf(&g.blocks[block])
	}
	g.tallies, g.origins = append(g.tallies, sum), append(g.origins, origin)
	return id
}
