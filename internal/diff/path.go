package diff

import (
	"iter"
	"math/bits"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/reach"
	"github.com/backtrail/backtrail/pt"
)

// A thread's path is the sequence of its steps: the instructions that are compared,
// each as a number that is the same in both runs. It is summed up in a polynomial
// hash, which comes out the same however the decoder cuts it into runs and blocks.

// stepOf gives the number of an instruction, or 0 if that is no step.
type stepOf func(m *image.Mapping, addr uint64) uint64

// step is one in a path.
type step struct {
	value, addr uint64
	mapping     *image.Mapping
	index       uint8 // of the instruction in its block
}

const (
	// A power of two as the modulus would give a path and its mirror image, with
	// one branch always the other way, the same hash in some regular patterns.
	prime = 1<<61 - 1
	radix = 0x0c96_5f1d_3a7b_e829

	// milestoneSteps is how often a path's hash is kept.
	milestoneSteps = 1 << 16
)

// mulAdd returns a*b+c modulo prime, though perhaps a few above it.
func mulAdd(a, b, c uint64) uint64 {
	high, low := bits.Mul64(a, b)
	sum := (high<<3 | low>>61) + low&prime + c
	return sum&prime + sum>>61
}

// term is the steps of a run, as what they do to a hash. Its factor is 0 until it is known.
type term struct {
	factor, sum         uint64
	steps, instructions uint32
}

// walker turns the runs of one reading into steps.
type walker struct {
	stepOf stepOf
	slots  []*walkerSlot
}

type walkerSlot struct {
	generation int
	terms      []term   // by run
	blocks     [][]step // by block; nil until known
	graph      *pt.Graph
	stepOf     stepOf
}

func (w *walker) slot(g *pt.Graph) *walkerSlot {
	w.slots = append(w.slots, make([]*walkerSlot, max(g.Slot+1-len(w.slots), 0))...)
	s := w.slots[g.Slot]
	if s == nil || s.generation != g.Generation {
		s = &walkerSlot{generation: g.Generation, stepOf: w.stepOf}
		w.slots[g.Slot] = s
	}
	s.graph = g
	s.terms = append(s.terms, make([]term, max(g.NumRuns()-len(s.terms), 0))...)
	s.blocks = append(s.blocks, make([][]step, max(g.NumBlocks()-len(s.blocks), 0))...)
	return s
}

// steps returns those of a block. Its ID is 0 if it is not one of the graph's.
func (s *walkerSlot) steps(id pt.BlockID, b *pt.Block) []step {
	if id == 0 || s.blocks[id] == nil {
		steps, index := []step{}, uint8(0)
		for addr := range b.Instructions() {
			if value := s.stepOf(b.Mapping, addr); value != 0 {
				steps = append(steps, step{value % prime, addr, b.Mapping, index})
			}
			index++
		}
		s.blocks[id] = steps
	}
	return s.blocks[id]
}

func (s *walkerSlot) term(run pt.RunID) *term {
	t := &s.terms[run]
	if t.factor == 0 {
		s.learn(run, t)
	}
	return t
}

func (s *walkerSlot) learn(run pt.RunID, t *term) {
	t.factor = 1
	for _, id := range s.graph.Path(run) {
		b := s.graph.Block(id)
		for _, step := range s.steps(id, b) {
			t.factor, t.sum, t.steps = mulAdd(t.factor, radix, 0), mulAdd(t.sum, radix, step.value), t.steps+1
		}
		t.instructions += uint32(b.Count)
	}
}

// path sums up a thread's steps.
type path struct {
	steps, hash, tsc uint64
	milestones       []milestone // the first is before any step
}

type milestone struct{ hash, tsc uint64 }

func (p *path) add(s *walkerSlot, pieces iter.Seq[reach.Piece]) {
	for piece := range pieces {
		if piece.Event != nil {
			p.tsc = max(p.tsc, piece.Event.TSC)
			continue
		}
		if p.milestones == nil {
			p.milestones = []milestone{{tsc: p.tsc}}
		}
		switch {
		case piece.Hidden:
		case piece.Block != nil:
			p.addSteps(s.steps(piece.ID, piece.Block))
		default:
			p.addRuns(s, piece.Runs)
		}
	}
}

func (p *path) addRuns(s *walkerSlot, runs []pt.RunID) {
	for runs = p.addKnown(s.terms, runs); len(runs) > 0; runs = p.addKnown(s.terms, runs) {
		if t := &s.terms[runs[0]]; t.factor == 0 {
			s.learn(runs[0], t)
			continue
		}
		for _, id := range s.graph.Path(runs[0]) {
			p.addSteps(s.steps(id, s.graph.Block(id)))
		}
		runs = runs[1:]
	}
}

func (p *path) addSteps(steps []step) {
	for _, step := range steps {
		p.hash = mulAdd(p.hash, radix, step.value)
		if p.steps++; p.steps%milestoneSteps == 0 {
			p.milestones = append(p.milestones, milestone{p.hash % prime, p.tsc})
		}
	}
}

// addKnown is the hot loop. It returns the runs from the first that is new or reaches a milestone.
func (p *path) addKnown(terms []term, runs []pt.RunID) []pt.RunID {
	hash, steps, limit := p.hash, p.steps, p.steps|(milestoneSteps-1)
	i := 0
	for ; i < len(runs); i++ {
		t := &terms[runs[i]]
		if t.factor == 0 || steps+uint64(t.steps) > limit {
			break
		}
		hash, steps = mulAdd(hash, t.factor, t.sum), steps+uint64(t.steps)
	}
	p.hash, p.steps = hash, steps
	return runs[i:]
}

// lastShared returns the last milestone that two paths share, unless they are the same.
func lastShared(a, b *path) (index int, differ bool) {
	for index+1 < min(len(a.milestones), len(b.milestones)) && a.milestones[index+1].hash == b.milestones[index+1].hash {
		index++
	}
	return index, a.steps != b.steps || a.hash%prime != b.hash%prime
}
