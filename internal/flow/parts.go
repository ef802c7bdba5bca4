package flow

import "github.com/backtrail/backtrail/x86"

// Parts returns the functions and cold parts, sorted. The caller must not change the result.
func (a *Analysis) Parts() []Part { return a.parts }

// findParts makes a part of each run of blocks that one function owns.
func (a *Analysis) findParts() (parts []Part) {
	owner, atEntry := int32(none), a.entryFrame()
	for i := range int32(len(a.blocks)) {
		b := &a.blocks[i]
		if b.is(void) {
			owner = none
		}
		if b.owner == none {
			continue
		}
		end, entry := a.widen(a.blocks[i+1].start), a.functions[b.owner].entry
		if (b.is(resolver) || b.target != none && a.blocks[b.target].is(resolver)) && a.blocks[i+1].is(padding) { // it has a whole slot of the PLT
			end = a.widen(a.blocks[i+2].start)
		}
		frameless := a.frames[b.frame].agrees(&atEntry)
		enters := i == entry || frameless && a.isOtherEntry(i)
		if owner != none && !enters && !b.is(declared) && (b.owner == owner || frameless && a.sharedWithLast(i, entry)) {
			parts[len(parts)-1].End = end
			continue
		}
		part := Part{Start: a.widen(b.start), End: end}
		if !enters && (!b.is(shared) || !frameless) {
			part.Parent = a.widen(a.blocks[entry].start)
		}
		parts, owner = append(parts, part), b.owner
	}
	return parts
}

// isOtherEntry reports whether b, which has no frame, starts a function that
// shares code with its owner, as one that checks its arguments and falls into another.
func (a *Analysis) isOtherEntry(b int32) bool {
	block := &a.blocks[b]
	if b == 0 || !a.blocks[b-1].is(padding) || !a.aligned(b) || block.is(listed|covered) || a.functions[block.owner].unsolved {
		return false
	}
	return !block.is(nearJump) && (block.is(taken) || block.via == none)
}

// sharedWithLast tells code that neighbouring functions have in common, which
// goes to whichever was walked first, from a cold part.
func (a *Analysis) sharedWithLast(b, entry int32) bool {
	const near = 16 << 10
	prev := a.before(b)
	return a.blocks[prev].exit == falls || a.blocks[prev].exit == branches || a.blocks[b].start-a.blocks[entry].start < near
}

// Replay calls visit for each instruction from start to end, with the frame
// before it, or nil if that is not known. Both are valid only during the call.
func (a *Analysis) Replay(start, end uint64, visit func(addr uint64, inst *x86.Inst, frame *Frame, filler bool)) {
	first := a.blockAround(uint32(start))
	if first == none || start&^(1<<32-1) != a.high {
		return
	}
	var s state
	var inst x86.Inst
	var frame *Frame
	var block *block
	show := func(addr uint32) {
		if addr := a.widen(addr); start <= addr && addr < end {
			visit(addr, &inst, frame, block.is(padding))
		}
	}
	for b := first; int(b) < len(a.blocks) && a.widen(a.blocks[b].start) < end; b++ {
		block = &a.blocks[b]
		switch {
		case block.is(void):
			frame = nil
			continue
		case block.is(padding): // it has the frame of what went before, as in tables
		case block.owner == none || block.is(unsure|trampoline):
			frame = nil
		case frame == nil || block.via != b-1 || s.Frame != a.frames[block.frame]:
			s, frame = a.resume(&a.frames[block.frame]), &s.Frame
		}
		var loopEnd value
		if block.is(probes) && frame != nil {
			loopEnd = a.enterLoop(&s, b)
		}
		if frame == nil || block.is(padding) {
			scratch := state{Frame: Frame{Outermost: true}}
			a.execute(&scratch, b, &inst, show)
			continue
		}
		a.execute(&s, b, &inst, show)
		switch {
		case block.is(probes):
			s.set(sp, loopEnd)
		case block.exit == calls:
			a.finishCall(&s, b, &inst)
		}
	}
}
