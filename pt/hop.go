package pt

import (
	"math"
	"math/bits"
)

const (
	// One in hopSample of the phrases that have no hop is looked at, and gets one at its hopSightings.
	hopSample    = 4
	hopSightings = 2

	maxHopRuns = 24
	maxHops    = math.MaxUint16
	// maxProbes bounds a search. A phrase that returns has a hop, with the same hash,
	// for each caller, and likewise a window.
	maxProbes = 8

	// hopSpan is the most bytes that taking a hop reads: a phrase, and the end of a pause.
	hopSpan = 64

	// Taking a hop earns one credit, and a search in vain costs hopMissCost. Without
	// credit, none is searched for in the next hopRest bytes.
	hopMissCost  = 4
	maxHopCredit = 512
	newHopCredit = 32
	hopRest      = 4 << 10
)

// A hop is the memoised effect of a phrase: up to eight bytes of short TNT packets
// and padding, and the way on to the branch that the TIP after them is for. Where
// phrases start and end can be told from the trace alone and without a branch, so
// the processor works on several at once. That pays only in assembly.
type hop struct {
	tnts uint64
	from key // with noOutcomes
	run  RunID
	// A TIP.PGD may end it instead, if its address is not from start to start+reach.
	// That is the mapping, or everything if the hop ends in a return.
	start, reach uint64
	returns      returnEffect
}

// hops is a hash table of hops, with linear probing.
type hops struct {
	all    []hop
	slots  []uint16 // indexes into all
	credit int
	rest   int
}

// hopper is what the assembly needs to take hops, and what it says of them.
type hopper struct {
	limit      int   // hops may start before this index
	eventLimit int   // they may end in a pause while the batch has fewer events
	reports    bool  // a pause gives events
	offset     int64 // of index 0, as events give it

	// Since the last sample. When the misses reach hopSample, the assembly returns.
	taken  int
	misses int32
	tnts   uint64 // of the last phrase for which no hop could be taken
}

func newHops() hops {
	return hops{all: make([]hop, 1), slots: make([]uint16, 1<<10), credit: newHopCredit}
}

const hopSlotShift = 44

func hopHash(from key, tnts uint64) uint64 { return (tnts*goldenRatio + uint64(from)) * goldenRatio }

func (t *hops) insert(index int) {
	i, mask := hopHash(t.all[index].from, t.all[index].tnts)>>hopSlotShift, uint64(len(t.slots)-1)
	for t.slots[i&mask] != 0 {
		i++
	}
	t.slots[i&mask] = uint16(index)
}

// wants reports whether no hop fits a phrase, and there is room for one.
func (t *hops) wants(from key, tnts uint64, r *returnStack) bool {
	home, mask := hopHash(from, tnts)>>hopSlotShift, uint64(len(t.slots)-1)
	for i := range uint64(maxProbes) {
		index := t.slots[(home+i)&mask]
		if h := &t.all[index]; index == 0 || h.from == from && h.tnts == tnts && h.returns.fits(r) {
			return index == 0 && len(t.all) < maxHops
		}
	}
	return false
}

func (t *hops) add(added hop) {
	t.all = append(t.all, added)
	if 8*len(t.all) > len(t.slots) {
		t.slots = make([]uint16, 2*len(t.slots))
		for i := 1; i < len(t.all)-1; i++ {
			t.insert(i)
		}
	}
	t.insert(len(t.all) - 1)
}

// takeHops is takeSteps with hops, while those pay.
func (f *follower) takeHops(data []byte, i, limit int, base int64) int {
	t, h := &f.graph.hops, &f.hopper
	for t.rest <= 0 && f.shuns&hopping == 0 {
		h.limit, h.reports, h.offset = min(limit, len(data)-hopSpan), f.config.Detail >= Flow, f.chunk.stream.Offset+base
		switch {
		case !f.isFresh():
			h.eventLimit = 0
		case h.reports:
			h.eventLimit = min(cap(f.batch.Events), batchEvents) - 1
		default:
			h.eventLimit = math.MaxInt
		}
		i = f.takeSteps(data, i, limit)
		if h.limit = 0; h.misses < hopSample {
			return i
		}
		from := makeKey(f.at, noOutcomes)
		if f.graph.sightings.note(bits.RotateLeft64(hopHash(from, h.tnts), 20), hopSightings) && t.wants(from, h.tnts, &f.returns) {
			f.learnHop(h.tnts)
		}
		if t.credit = min(t.credit+h.taken, maxHopCredit) - hopSample*hopMissCost; t.credit < 0 {
			t.credit, t.rest = newHopCredit, hopRest
		}
		h.taken, h.misses = 0, 0
	}
	reached := f.takeSteps(data, i, limit)
	t.rest -= reached - i
	return reached
}

// learnHop memoises the phrase that is next, if all its steps are known.
func (f *follower) learnHop(tnts uint64) {
	g, returns := f.graph, f.returns
	k := makeKey(f.at, noOutcomes)
	h := hop{tnts: tnts, from: k}
	for runs := make([]RunID, 0, maxHopRuns); len(runs) < maxHopRuns; {
		if k.outcomes() == noOutcomes && tnts != 0 {
			tnts >>= bits.TrailingZeros64(tnts) &^ 7
			if k, tnts = makeKey(k.node(), outcomes(uint8(tnts)>>1)), tnts>>8; k.outcomes() == noOutcomes {
				return // the start of a longer packet
			}
		}
		s := g.memo.find(k)
		if s.key != k {
			return
		}
		runs = append(runs, s.run())
		switch returns.push(s.push); {
		case s.ending() == endsAtNode:
			k = s.next
		case s.ending() == endsCompressed && returns.depth > 0:
			k = s.next | makeKey(returns.pop(), 0)
		case s.ending()|1 == endsReturn && k.outcomes() == noOutcomes:
			f.finishHop(h, runs, s)
			return
		default:
			return
		}
	}
}

func (f *follower) finishHop(h hop, runs []RunID, last *step) {
	g := f.graph
	// A pause pops the return stack by rules of its own.
	if h.reach = math.MaxUint64; last.ending() != endsReturn {
		m := g.nodes[last.key.node()].mapping
		h.start, h.reach = m.Start, m.End-m.Start-1
	}
	if !h.returns.learn(g, runs, &f.returns) {
		return
	}
	if h.run = last.run(); len(runs) > 1 {
		h.run = g.join(runs)
	}
	if h.run != 0 {
		g.hops.add(h)
	}
}
