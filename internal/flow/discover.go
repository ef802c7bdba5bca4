package flow

import "slices"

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
	a := &Analysis{graph: g, frameIDs: map[Frame]int32{}, budget: triesPerBlock*(len(g.blocks)+64*len(g.starts)/bytesPerEffort) + spare}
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
	for _, pass := range passes {
		f.each(func(b int32, block *block) {
			if !block.is(pass.skipped) {
				f.place(b, pass.boldness)
			}
		})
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
	f.cuts = f.cuts[:0]
	for walks := 1; ; walks++ {
		f.walk(id, b, frame)
		repeats := walks < maxWalks && f.budget > 0
		if !f.again || !repeats {
			if d != always && (f.faults > 0 || f.again || d == ifApart && f.joined != none) {
				for _, call := range f.cuts {
					f.blocks[call].flags &^= deadEnd
				}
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
