package flow

import (
	"cmp"
	"slices"

	"github.com/backtrail/backtrail/x86"
)

// Analysis holds the functions in some of a program's code, and the frame at
// each instruction. It never changes.
type Analysis struct {
	*graph
	functions []function
	frames    []Frame
	parts     []Part

	// These serve only the search.
	frameIDs map[Frame]int32
	budget   int // bounds the work of trying and withdrawing guesses
}

type function struct {
	entry      int32 // none once the function has proved to be part of another
	last       int32 // the block that it claimed last
	home, away span
	sure       bool
	dispatches bool // and one of those is no tail call
	unsolved   bool // it has a computed jump with no known table
}

// span is a range of blocks, empty if high is 0.
type span struct{ low, high int32 }

func (s *span) add(b int32) {
	if s.high == 0 {
		s.low = b
	}
	s.low, s.high = min(s.low, b), max(s.high, b+1)
}

func (s *span) has(b int32) bool { return s.low <= b && b < s.high }

func (a *Analysis) intern(f *Frame) int32 {
	id, ok := a.frameIDs[*f]
	if !ok {
		id = int32(len(a.frames))
		a.frames, a.frameIDs[*f] = append(a.frames, *f), id
	}
	return id
}

// finder finds the functions, from the surest evidence to the weakest.
type finder struct {
	walker
	entry, thread Frame
	queue         []int32 // blocks that start functions, as the walks so far have shown
	bodies        map[int32]*body
}

func (p *Program) analyse(ranges, known []Part, global bool) (*Analysis, error) {
	const triesPerBlock, spare = 24, 4096
	if err := p.Check(); err != nil {
		return nil, err
	}
	g, err := p.buildGraph(ranges, known, global)
	if err != nil {
		return nil, err
	}
	a := &Analysis{graph: g, frameIDs: map[Frame]int32{}, budget: triesPerBlock*len(g.blocks) + spare}
	f := finder{walker: walker{Analysis: a, tables: map[value]bool{}}, entry: p.entryFrame(), bodies: map[int32]*body{}}
	f.thread = f.entry
	f.thread.Outermost = true

	f.each(func(b int32, block *block) {
		if block.is(called) {
			f.found(b, always)
		}
	})
	f.each(func(b int32, block *block) {
		if block.is(declared|taken) && !block.is(cold) {
			f.tryNamed(b)
		}
	})
	// What a jump leads to comes last, since the jump may tell its frame, and so
	// does what fits nowhere yet.
	for _, skipped := range []flags{jumpedTo | cold, jumpedTo, 0} {
		for _, eager := range []bool{false, false, true} {
			f.each(func(b int32, block *block) {
				if !block.is(skipped) {
					f.place(b, eager && skipped != jumpedTo|cold)
				}
			})
		}
	}
	a.parts, a.frameIDs = a.findParts(), nil
	return a, nil
}

// each visits the blocks that no function has claimed.
func (f *finder) each(visit func(int32, *block)) {
	for b := range f.blocks {
		if block := &f.blocks[b]; block.owner == none && !block.is(padding|void) && f.budget > 0 {
			visit(int32(b), block)
			for len(f.queue) > 0 {
				next := f.queue[len(f.queue)-1]
				if f.queue = f.queue[:len(f.queue)-1]; f.blocks[next].owner == none && f.budget > 0 {
					f.found(next, always)
				}
			}
		}
	}
}

// demand says what a walk must show to be kept.
type demand uint8

const (
	always  demand = iota
	ifSound        // no contradiction
	ifApart        // and it leads into no other function
)

// found tries block b as the start of a function.
func (f *finder) found(b int32, d demand) bool {
	id, frame := int32(len(f.functions)), &f.entry
	f.functions = append(f.functions, function{entry: b, last: none, sure: d == always})
	if f.widen(f.blocks[b].start) == f.file.Entry && f.outermost() != 0 {
		frame = &f.thread
	} else if f.blocks[b].is(resolver) {
		frame = f.entryWith(f.word)
	}
	before := f.functions[id]
	ok := f.extend(id, b, frame, d)
	// The dynamic linker's resolvers are entered with two more words, which they pop.
	if f.surplus == 2*f.word && !f.blocks[b].is(called) {
		f.release(id, before)
		ok = f.extend(id, b, f.entryWith(2*f.word), d)
	}
	if !ok {
		f.functions = f.functions[:id]
	}
	return ok
}

func (f *finder) entryWith(pushed int32) *Frame {
	s := f.resume(&f.entry)
	s.addSP(-pushed)
	return &s.Frame
}

// extend adds to a function the blocks that b leads to, if the walk meets the demand.
func (f *finder) extend(id, b int32, frame *Frame, d demand) bool {
	const maxWalks = 12
	before := f.functions[id]
	for walks := 1; ; walks++ {
		f.walk(id, b, frame)
		repeats := walks < maxWalks && f.budget > 0
		if !f.again || !repeats {
			if d != always && (f.faults > 0 || f.again || d == ifApart && f.joined != none) {
				f.release(id, before)
				return false
			}
			if len(f.disputed) == 0 || !repeats {
				break
			}
			for _, b := range f.disputed {
				f.evict(b)
			}
		}
		f.release(id, before)
	}
	f.queue = append(f.queue, f.tails...)
	for _, b := range f.revisited {
		f.blocks[b].flags |= shared
	}
	if len(f.doubted) > 0 {
		f.doubt(id, before.last)
	}
	return true
}

// release undoes the claims that a function has made since it was as given.
func (f *finder) release(id int32, as function) {
	for b := f.functions[id].last; b != as.last; b = f.blocks[b].prior {
		f.blocks[b].owner = none
	}
	f.functions[id] = as
}

// evict takes a block from a function that got it by a wrong guess. Unless the
// function itself was that guess, it is walked again.
func (f *finder) evict(b int32) {
	id := f.blocks[b].owner
	if id == none {
		return
	}
	if entry := f.functions[id].entry; entry != b {
		f.blocks[f.blocks[b].via].flags |= deadEnd
		f.queue = append(f.queue, entry)
	}
	f.release(id, function{entry: none, last: none})
}

// doubt marks the contradicted blocks of a walk, and all that it reached through them.
func (f *finder) doubt(id, since int32) {
	for _, b := range f.doubted {
		f.blocks[b].flags |= unsure
	}
	var claimed []int32
	for b := f.functions[id].last; b != since; b = f.blocks[b].prior {
		claimed = append(claimed, b)
	}
	for _, b := range slices.Backward(claimed) {
		if via := f.blocks[b].via; via != none && f.blocks[via].is(unsure) {
			f.blocks[b].flags |= unsure
		}
	}
}

// neighbour returns the function whose code comes before b, or none.
func (f *finder) neighbour(b int32) int32 {
	if prev := f.before(b); prev >= 0 && !f.blocks[b].is(declared) {
		return f.blocks[prev].owner
	}
	return none
}

// inside reports whether b lies within the bounds of the function before it.
func (f *finder) inside(b int32) bool {
	id := f.neighbour(b)
	return f.blocks[b].is(covered) && !f.blocks[b].is(declared) || id != none && f.functions[id].home.has(b)
}

// tryNamed tries a block that a symbol, a table or a pointer names. It may be a label.
func (f *finder) tryNamed(b int32) {
	switch odd, saves := f.glance(b, false); {
	case odd || !saves && f.mayBeCase(b):
	case f.sharesCode(b):
		if !f.found(b, ifSound) && saves && !f.blocks[b].is(declared|junk) && f.joined == none {
			f.found(b, always) // assembly need not keep the stack as compilers do
		}
	case !f.inside(b):
		f.found(b, ifApart)
	}
}

// mayBeCase reports whether b follows a function with a computed jump that may lead there.
func (f *finder) mayBeCase(b int32) bool {
	id := f.neighbour(b)
	return id != none && f.functions[id].dispatches
}

// sharesCode reports whether b, if it leads into the function before it, is
// another entry to it, as in the string functions of the C library.
func (f *finder) sharesCode(b int32) bool {
	if f.blocks[b].is(declared) {
		return true
	}
	id := f.neighbour(b)
	return f.padded(b) && !f.blocks[b].is(covered) && (id == none || !f.functions[id].unsolved)
}

// place finds a use for a block that nothing known leads to. It starts a
// function, or else it is a landing pad, a case or dead code of one.
func (f *finder) place(b int32, eager bool) {
	block, inside := &f.blocks[b], f.inside(b)
	odd, saves := f.glance(b, true)
	likely := saves || !f.mayBeCase(b) && (f.aligned(b) && (b == 0 || f.blocks[b-1].exit != calls) || block.is(declared|taken))
	if !inside && !odd && likely && !block.is(cold) && f.found(b, ifApart) {
		return
	}
	joined := f.leadsInto(b)
	for _, id := range []int32{joined, f.neighbour(b)} {
		if id != none && f.adopt(id, b, odd, inside || id == joined || !likely && f.trails(id, b)) {
			return
		}
	}
	switch {
	case inside || block.is(cold) || odd && !eager:
	case !eager:
		f.found(b, ifApart)
	case !f.found(b, ifSound) && block.is(declared):
		f.found(b, always)
	}
}

// trails reports whether b, which is not aligned, lies between a function and
// padding, where functions are aligned.
func (f *finder) trails(id, b int32) bool {
	const enough = 16
	if !f.aligned(f.functions[id].entry) || f.functions[id].home.high != b {
		return false
	}
	for end := b + enough; b < end && f.blocks[b].owner == none && !f.blocks[b].is(void|padding); {
		b++
	}
	return f.blocks[b].is(padding) || f.aligned(b)
}

// leadsInto returns the function into whose middle the code at b jumps, or none.
func (f *finder) leadsInto(b int32) int32 {
	const enough = 32
	for range enough {
		block := &f.blocks[b]
		if block.is(called | void) {
			break
		}
		if block.owner != none {
			if f.functions[block.owner].entry == b {
				break
			}
			return block.owner
		}
		next := f.after(b)
		switch t := block.target; {
		case t != none && (block.exit == jumps || block.exit == branches && f.blocks[t].owner != none && !f.blocks[t].is(called)):
			b = t
		case block.goesOn() && (block.exit != calls || f.blocks[next].owner == none):
			b = next
		default:
			return none
		}
	}
	return none
}

// adopt tries b as a part of a function, with each frame that the function has
// where control could leave it unseen. Only with sure set does it try a frame
// that fits a new function too.
func (f *finder) adopt(id, b int32, odd, sure bool) bool {
	var frames []Frame
	if prev := f.before(b); prev >= 0 && f.blocks[prev].owner == id && f.blocks[prev].exit != returns && f.blocks[prev].exit != jumps {
		frames = append(frames, f.frameAfter(prev))
	}
	if body := f.bodyOf(id); odd && !f.popsArguments(b) { // as a landing pad is
		frames = slices.Concat(body.atJumps, body.atCalls, frames, body.atTailJumps)
	} else {
		frames = slices.Concat(body.atJumps, body.atTailJumps, frames, body.atCalls)
	}
	frames = append(frames, f.entry)
	for i := range frames {
		frame := &frames[i]
		tried := slices.ContainsFunc(frames[:i], func(other Frame) bool { return other.agrees(frame) })
		if !tried && (sure || !frame.agrees(&f.entry)) && f.extend(id, b, frame, ifApart) {
			return true
		}
	}
	return false
}

func (a *Analysis) frameAfter(b int32) Frame {
	var inst x86.Inst
	s := a.resume(&a.frames[a.blocks[b].frame])
	if a.execute(&s, b, &inst, nil); a.blocks[b].exit == calls {
		a.finishCall(&s, b, &inst)
	}
	return s.Frame
}

// body holds the frames with which control can leave a function unseen, and come
// back: at jumps that have no known table, and at calls, likeliest first.
type body struct{ atJumps, atTailJumps, atCalls []Frame }

func (f *finder) bodyOf(id int32) *body {
	const kept, tried = 64, 6
	if f.bodies[id] != nil {
		return f.bodies[id]
	}
	body := new(body)
	for b := f.functions[id].last; b != none; b = f.blocks[b].prior {
		block, list := &f.blocks[b], &body.atCalls
		// On i386, every call may have arguments on the stack.
		if block.is(unsure) || !block.is(unsolved) && block.exit != calls && (f.word == 8 || block.exit == returns) {
			continue
		}
		frame := f.frameAfter(b)
		if frame.Base == Nowhere {
			continue
		}
		if block.is(unsolved) {
			if list = &body.atJumps; frame.agrees(&f.entry) {
				list = &body.atTailJumps
			}
		}
		if len(*list) < kept && !slices.ContainsFunc(*list, func(other Frame) bool { return other.SP == frame.SP && other.Saves == frame.Saves }) {
			*list = append(*list, frame)
		}
	}
	slices.SortStableFunc(body.atCalls, func(a, b Frame) int {
		return cmp.Or(cmp.Compare(b.completeness(), a.completeness()), cmp.Compare(b.SP.Offset(), a.SP.Offset()))
	})
	body.atJumps, body.atCalls = body.atJumps[:min(len(body.atJumps), tried)], body.atCalls[:min(len(body.atCalls), tried)]
	f.bodies[id] = body
	return body
}

// completeness is highest for the frames between the prologue and the epilogue.
func (f *Frame) completeness() (score int) {
	for reg, slot := range f.Saves {
		if slot != 0 && f.Restored&(1<<reg) == 0 {
			score++
		}
	}
	if f.framed || f.SP.Offset()%stackAlign == 0 {
		score += numRegs
	}
	return score
}
