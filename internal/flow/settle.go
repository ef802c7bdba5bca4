package flow

// settleReturn decides whether what follows a call is the rest of its function.
func (w *walker) settleReturn(a *arrival) {
	t, home := &w.blocks[a.to], w.blocks[w.function.entry].zone
	switch {
	case t.owner != none:
		w.meet(a)
	case a.edge == byReturn && t.zone != home && t.farZone != 0 && t.farZone != home: // another's cold part
	case (t.is(taken) && !w.takenByChance(a.to) || w.padded(a.to) && !t.is(nearJump)) && !w.spanOf(a.to).has(a.to) && w.startsLikeFunction(a.to):
	default:
		w.claim(a)
	}
}

// takenByChance reports whether what seems to point to b is more likely text or a number.
// Without relocations any word may, but a function that follows an aligned one would be aligned.
func (w *walker) takenByChance(b int32) bool {
	return w.links().Fixed && w.aligned(w.function.entry) && !w.aligned(b)
}

// settleJumps follows the waiting jumps that stay in the function, and reports
// whether there were any. Once there are none, the rest are tail calls.
func (w *walker) settleJumps() (followed bool) {
	waiting := w.jumps[:0]
	for i := range w.jumps {
		switch a := &w.jumps[i]; {
		case w.blocks[a.to].owner != none:
			w.meet(a)
		case w.staysInside(a):
			w.claim(a)
			followed = true
		default:
			waiting = append(waiting, *a)
		}
	}
	w.budget -= len(waiting)
	if w.jumps = waiting; followed && w.budget > 0 {
		return true
	}
	for i := range waiting {
		w.tails = append(w.tails, waiting[i].to)
	}
	w.jumps = waiting[:0]
	return followed
}

func (w *walker) staysInside(a *arrival) bool {
	t := &w.blocks[a.to]
	switch {
	case t.is(cold):
		return true
	case t.is(declared):
		return !w.function.sure && w.startsOddly(a.to, false)
	case t.is(covered) && t.zone == w.blocks[w.function.entry].zone:
		return true
	case w.spanOf(a.to).has(a.to) && (t.zone == w.blocks[w.function.entry].zone || w.blocks[w.function.away.low].zone == w.blocks[w.function.away.high-1].zone):
		return true
	}
	return w.loopsBack(a.to) || w.startsOddly(a.to, false)
}

// loopsBack reports whether the code at b is entered other than by its first
// instruction being jumped to, or leads to code between the function's start and b.
func (w *walker) loopsBack(b int32) bool {
	const enough = 64
	low, reach := w.spanOf(b).low, b
	near := w.blocks[low].zone == w.blocks[b].zone
	if prev := w.before(b); near && prev >= 0 && (w.blocks[prev].exit == falls || w.blocks[prev].exit == branches) {
		return true
	}
	for i := b; i <= reach && i < b+enough && !w.blocks[i].is(void); i++ {
		next := &w.blocks[i]
		if t := next.target; t != none && next.exit != calls && !w.blocks[t].is(called) && t != w.function.entry {
			if w.blocks[t].owner == w.id || w.function.home.has(t) || near && low < t && t < b && next.exit == branches {
				return true
			}
			if next.exit == branches && w.blocks[t].zone == next.zone {
				reach = max(reach, t)
			}
		}
		if next.goesOn() {
			reach = max(reach, i+1)
		}
	}
	return false
}
