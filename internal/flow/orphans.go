package flow

import (
	"cmp"
	"slices"

	"github.com/backtrail/backtrail/x86"
)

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

// boldness says how little evidence will do to place a block.
type boldness uint8

const (
	careful  boldness = iota
	reaching          // it may belong to a function that ends a few blocks earlier
	willing           // it may start a function though it is not aligned and saves nothing
	eager             // it may start one though it starts oddly
)

// passes orders the search of unreached code. What a jump leads to comes last,
// since the jump may tell its frame. One placement can give another its neighbour.
var passes = []struct {
	skipped flags
	boldness
}{
	{jumpedTo | cold, careful}, {jumpedTo | cold, reaching}, {jumpedTo, reaching},
	{jumpedTo, willing}, {jumpedTo, willing}, {jumpedTo, eager},
	{0, willing}, {0, willing}, {0, eager},
}

// place finds a use for a block that nothing known leads to. It starts a
// function, or else it is a landing pad, a case or dead code of one.
func (f *finder) place(b int32, how boldness) {
	block, inside := &f.blocks[b], f.inside(b)
	if how < eager && b > 0 && f.blocks[b-1].owner == none && !f.blocks[b-1].is(padding) && f.blocks[b-1].goesOn() {
		return // it waits for the block that runs into it
	}
	odd, saves := f.glance(b, true)
	if !block.is(covered) && (!saves || !f.aligned(b)) && f.amidData(b) {
		return
	}
	likely := saves || !f.mayBeCase(b) && (f.aligned(b) && (b == 0 || f.blocks[b-1].exit != calls) || block.is(declared|taken))
	if !inside && !odd && likely && !block.is(cold) && f.found(b, ifApart) {
		return
	}
	joined, neighbour := f.leadsInto(b), f.neighbour(b)
	if neighbour == none && odd && how >= reaching {
		neighbour = f.lastBody(b)
	}
	for _, id := range []int32{joined, neighbour} {
		if id != none && f.adopt(id, b, odd, inside || id == joined || !likely && f.trails(id, b)) {
			return
		}
	}
	switch {
	case inside || block.is(cold) || how < willing || odd && how < eager:
	case how < eager:
		f.found(b, ifApart)
	case !f.found(b, ifSound) && block.is(declared):
		f.found(b, always)
	}
}

// amidData reports whether the unclaimed bytes around b hold what is no code.
func (f *finder) amidData(b int32) bool {
	const reach = 6
	for _, step := range []int32{-1, 1} {
		for i := b; i >= max(b-reach, 0) && i <= b+reach && f.blocks[i].owner == none && !f.blocks[i].is(void); i += step {
			if f.blocks[i].is(junk) {
				return true
			}
		}
	}
	return false
}

// lastBody returns the function whose main part ends a little before b, with no
// padding between, or none.
func (f *finder) lastBody(b int32) int32 {
	const reach = 32
	for i := b; i > max(b-reach, 0) && !f.blocks[i].is(declared|void) && !f.padded(i); i-- {
		if id := f.blocks[i-1].owner; id != none {
			if f.functions[id].home.has(i - 1) {
				return id
			}
			break
		}
	}
	return none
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
