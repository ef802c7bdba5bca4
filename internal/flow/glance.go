package flow

import (
	"math/bits"

	"github.com/backtrail/backtrail/x86"
)

// stackAlign is what the ABI asks of the stack pointer at a call.
const stackAlign = 16

func (s *state) misaligned() bool { return s.SP.FromCFA() && s.SP.Offset()%stackAlign != 0 }

// glance runs the first few blocks from b as if a function started there.
// strict also takes a value in eax for odd, though a static i386 function gets
// an argument there.
func (g *graph) glance(b int32, strict bool) (odd, saves bool) {
	const enough = 6
	var inst x86.Inst
	entry := g.entryFrame()
	if strict || g.word == 8 {
		entry.Intact |= 1 << ax
	}
	s := g.resume(&entry)
	anyCall := strict && g.word == 8 && !g.aligned(b) // gcc may skip the alignment for a callee that it knows
	for range enough {
		block := &g.blocks[b]
		if g.effort(b) > maxGlance {
			break
		}
		if block.is(probes) { // one turn of the loop would leave the stack pointer wrong
			break
		}
		g.execute(&s, b, &inst, nil)
		for rest := s.saved &^ s.Intact; rest != 0; rest &= rest - 1 {
			saves = saves || s.Saves[bits.TrailingZeros16(rest)] != 0
		}
		switch {
		case s.odd || block.is(junk):
			return true, saves
		case block.exit == calls:
			if s.misaligned() && (block.is(imports|deadEnd) || anyCall) {
				return true, saves
			}
			g.finishCall(&s, b, &inst)
		case block.exit == jumps && block.target != none && !g.blocks[block.target].is(called):
			b = block.target
			continue
		}
		if b = g.after(min(b, int32(len(g.blocks))-2)); !block.goesOn() || block.is(blind) || g.blocks[b].is(called|void) {
			break
		}
	}
	return s.odd, saves
}

// startsOddly reports whether the code at b does what no function does at its start.
func (g *graph) startsOddly(b int32, strict bool) bool {
	odd, _ := g.glance(b, strict)
	return odd
}

func (g *graph) hasPrologue(b int32) bool {
	odd, saves := g.glance(b, false)
	return saves && !odd && g.word == 8 // on i386, arguments are pushed in the same way
}

func (g *graph) startsLikeFunction(b int32) bool { return !g.startsOddly(b, false) }

// popsArguments reports whether b starts by adding to the stack pointer.
func (g *graph) popsArguments(b int32) bool {
	code, _ := g.codeOf(b)
	return changesSP(code, 0xc4)
}

// guessPops says whether an unknown i386 callee pops the pointer to its result,
// as those that return a structure do. It runs ahead to a point where the stack's
// depth is known: a return, a block that has been walked, or the next such call,
// for which the stack must be aligned.
func (w *walker) guessPops(before *state, b int32, call *x86.Inst) uint16 {
	const enough, pointerSize = 24, 4
	if !before.SP.FromCFA() || before.misaligned() {
		return 0
	}
	s, inst := *before, *call
	verdict := func(expected Place, modulus int32) uint16 {
		if short, ok := expected.From(s.SP); ok && (short-pointerSize)%modulus == 0 {
			return pointerSize
		}
		return 0
	}
	w.blocks[b].pops = 0
	w.finishCall(&s, b, &inst)
	b = w.after(b)
	for range enough {
		block := &w.blocks[b]
		if block.is(called|void|probes) || w.effort(b) > maxGlance {
			break
		}
		if block.owner == w.id {
			return verdict(w.frames[block.frame].SP, maxOffset)
		}
		w.execute(&s, b, &inst, nil)
		switch {
		case block.exit == returns || block.exit == forwards:
			return verdict(w.entryFrame().SP, maxOffset)
		case block.exit == calls && block.is(blind|deadEnd):
			return verdict(fromCFA, stackAlign)
		case block.exit == calls:
			w.finishCall(&s, b, &inst)
		case block.target != none && (block.exit == jumps || w.blocks[block.target].owner == w.id):
			b = block.target
			continue
		case !block.goesOn():
			return 0
		}
		b = w.after(b)
	}
	return 0
}
