package calls

import (
	"cmp"
	"slices"
)

// A function that sets the stack pointer beyond its own frame is a switcher. Its
// strand is parked, and it goes on alone in a new one. If it calls something, that
// runs there on its behalf. If it returns or jumps, it lands in whichever parked
// strand fits, or starts a fresh one. That covers longjmp, exceptions, coroutines
// and a scheduler's own stack alike.

const (
	// smallAlloca is less than the distance between any two stacks in use.
	smallAlloca = 512
	// stackAlignment divides the distance by which a runtime moves a stack.
	stackAlignment = 1024
	// maxMistaken is how many frames may have returned before a wrong guess at a strand shows.
	maxMistaken = 32
)

// move handles an instruction that has set the stack pointer to sp.
func (s *stack) move(sp uint64) {
	top, left := s.top(), s.sp
	s.sp, s.adrift = sp, false
	if top.kind != switcherFrame && sp <= top.entry && sp+smallAlloca >= left {
		return
	}
	region := top.region
	s.nest(left)
	// Most switchers come back to the very place where another call of theirs left off.
	s.decide(moving, func() bool {
		t := s.parked.at[sp]
		if t == nil || t.low != sp || t.top().region != region || s.leftByGenerated(t.top()) {
			return false
		}
		s.adopt(t, len(t.frames), false)
		return true
	})
}

// nest parks the running strand, which was left with a stack pointer of low,
// unless its switcher is all that it has.
func (s *stack) nest(low uint64) {
	n := len(s.frames)
	if n < 2 || s.top().kind == switcherFrame {
		return
	}
	s.charge()
	home, top := s.strand, *s.top()
	home.frames, home.depth, home.low = s.frames, s.depth, low
	var keys [2]uint64
	if s.exact {
		keys = [2]uint64{top.entry, low}
	} else if home.borrows {
		keys[0] = returning(s.frames).resume // a scheduler's stack is left in the same place time and again
	}
	root := frame{role: role{path: s.frames[n-2].path}}
	s.strand = s.parked.newStrand()
	s.parked.add(home, keys)
	*s.strand = strand{frames: s.strand.frames, identity: home.identity, borrows: true, from: home, fromStay: home.stay, base: s.depth}
	if home.borrows {
		s.strand.base = home.base
	}
	s.frames = s.strand.frames
	s.frames = append(s.frames, root, frame{entry: top.entry, role: role{path: top.path, region: top.region, kind: switcherFrame}})
}

// land handles a switcher's return or jump.
func (s *stack) land(to *site) {
	s.decide(landing, func() bool {
		s.chooseStrand(to)
		return true
	})
}

func (s *stack) chooseStrand(to *site) {
	if s.exact && (s.landExactly(to) || s.landInGenerated(to)) || !s.exact && s.landByAddress(to) {
		return
	}
	s.charge()
	s.parked.recycle(s.leaveStrand())
	s.startStrand(to.start || !to.named)
	s.change.Inferred = false
	s.join(to, to.start || !to.named)
	if to.start {
		s.top().entry = s.sp
	}
}

func (s *stack) landExactly(to *site) bool {
	home, switcher := s.strand.home(), s.top().region
	resumes := func(t *strand) bool { return returning(t.frames).resumesAt(to.addr) }
	if t := s.parked.at[s.sp-s.word]; t != nil && t.top().entry == s.sp-s.word && resumes(t) {
		s.returnTo(t, to, false)
		return true
	}
	owner := 0
	owns := func(t *strand) bool {
		var room uint64
		if owner, room = t.owner(s.sp, s.word); owner == 0 {
			return false
		}
		if t.frames[owner].entry == 0 && t.ownsRoot && to.named && !to.start {
			// Its start was not seen, so sp may as well belong to its caller, or to another stack.
			return t == home && !resumes(t) && t.frames[owner].region == to.region
		}
		// A frame may hold a coroutine's stack, but not one with so little room.
		return t == home && room < smallAlloca || !to.start && (t.frames[owner].region == to.region || !to.named && t == home)
	}
	if home != nil && (home.top().entry == s.sp || owns(home)) {
		s.adopt(home, cmp.Or(owner, len(home.frames)-1)+1, false)
		s.jump(to, false)
		return true
	}
	if to.start {
		return false
	}
	if to.region == switcher && s.last == jumps {
		return true // within a function that has made a large alloca
	}
	distance := func(t *strand) uint64 { return s.sp - s.word - t.top().entry }
	justLeft := func(t *strand) bool { return t == home || home != nil && t == home.home() }
	// A stack that was never seen is likelier than a moved one, unless that has just asked for room.
	moved := func(t *strand) bool {
		return resumes(t) && (!s.partial || justLeft(t) && t.leftInPrologue(s.word))
	}
	t := s.parked.find(func(t *strand) bool {
		return moved(t) && distance(t)%stackAlignment == 0 || s.sp >= t.low && owns(t)
	})
	if t != nil && !moved(t) {
		s.adopt(t, owner+1, false)
		return true
	}
	if t == nil {
		if t = s.parked.find(moved); t == nil {
			return false
		}
	}
	// The program has moved the stack. Unless it has just left that one, another might fit too.
	shift(t.frames, distance(t))
	s.returnTo(t, to, !justLeft(t))
	return true
}

// landByAddress serves traces that lack the stack pointer.
func (s *stack) landByAddress(to *site) bool {
	home := s.strand.home()
	resumes := func(t *strand) bool { return t != home && returning(t.frames).resumesAt(to.addr) }
	if s.loaded {
		// Schedulers tend to take turns.
		if t := s.preferOwn(s.parked.findOldest, resumes); t != nil {
			s.returnTo(t, to, true)
			return true
		}
	}
	if to.start && (s.loaded || s.last == returns) {
		return false
	}
	if to.region == s.top().region && s.last == jumps && to.named {
		return true
	}
	holds := func(t *strand) bool { return findReturn(t.frames, to.addr) > 0 || findFunction(t.frames, to) > 0 }
	t := home
	if !to.start && (home == nil || !holds(home)) {
		if other := s.preferOwn(s.parked.find, holds); other != nil {
			t = other
		}
	}
	if t == nil {
		return false
	}
	s.adopt(t, len(t.frames), t != home)
	if !s.unwindTo(to) {
		s.arrive(to)
	}
	return true
}

// preferOwn finds a strand that fits, if possible one that this thread has left.
func (s *stack) preferOwn(find func(func(*strand) bool) *strand, fits func(*strand) bool) *strand {
	if t := find(func(t *strand) bool { return t.user == s && fits(t) }); t != nil {
		return t
	}
	return find(fits)
}

// returnTo makes a parked strand's top frame return.
func (s *stack) returnTo(t *strand, to *site, inferred bool) {
	s.adopt(t, len(t.frames), inferred)
	s.returnFrom(chainStart(s.frames), to)
}

// leaveStrand returns the running strand, with its frames.
func (s *stack) leaveStrand() *strand {
	s.strand.frames = s.frames
	return s.strand
}

// adopt leaves a lone switcher for the first n frames of a parked strand.
func (s *stack) adopt(t *strand, n int, inferred bool) {
	s.charge()
	seamless := t == s.strand.home()
	s.parked.remove(t)
	s.parked.recycle(s.leaveStrand())
	s.strand, s.frames, s.depth = t, t.frames, t.depth
	if inferred {
		s.inferred++
	}
	s.change.Inferred = inferred
	switch {
	case t.borrows && t.home() == nil:
		// It has outlived the call that started it, so it is a coroutine of its own.
		t.identity, t.borrows, t.from = s.newIdentity(), false, nil
		s.frames[0].path = s.sharedRoot
		s.depth = s.repath(s.frames, 1)
		s.announce()
	case t.rebuilt:
		t.user, t.rebuilt = s, false
		s.announce()
	case !seamless:
		if t.user = s; s.OnChange != nil {
			s.reportSwitch()
		}
	}
	s.cut(n)
}

// startStrand gives the thread an empty stack. Unless it is at its start, its
// callers may yet be found.
func (s *stack) startStrand(atStart bool) {
	s.strand = s.parked.newStrand()
	s.strand.identity, s.strand.ownsRoot = s.newIdentity(), !atStart
	root := s.sharedRoot
	if !atStart {
		root = s.newRoot(true)
	}
	s.frames, s.depth = s.strand.frames, 0
	s.frames = append(s.frames, frame{role: role{path: root}})
}

func (s *stack) newIdentity() *identity {
	s.strands++
	return &identity{s.strands, s}
}

// repath makes the frames from index i on continue the path of the one before,
// and returns how many functions that path then has.
func (s *stack) repath(frames []frame, i int) (depth int) {
	for ; i < len(frames); i++ {
		f, below := &frames[i], frames[i-1].path
		if f.kind.shows() || f.kind == switcherFrame {
			f.path = s.paths.child(below, s.paths.all[f.path].function)
		} else {
			f.path = below
		}
	}
	for id := frames[len(frames)-1].path; s.paths.all[id].parent != 0; id = s.paths.all[id].parent {
		depth++
	}
	return depth
}

// correct handles a return that shows a strand to have been taken for another:
// it fits a parked one. The two exchange their outer frames.
func (s *stack) correct(to *site) bool {
	return returning(s.frames).resume != 0 && s.inferred != 0 && s.decide(correcting, func() bool { return s.exchange(to) })
}

func (s *stack) exchange(to *site) bool {
	top, i := *returning(s.frames), 0
	t := s.parked.find(func(t *strand) bool {
		from := max(len(t.frames)-maxMistaken, 0)
		i = from + findReturn(t.frames[from:], to.addr)
		return i > from && t.frames[i].region == top.region
	})
	if t == nil {
		return false
	}
	s.cut(chainStart(s.frames))
	distance := top.entry - t.frames[i].entry
	ours, theirs := t.frames[:i:i], slices.Concat(s.frames, t.frames[i:])
	n := len(s.frames)
	shift(ours, distance)
	shift(theirs[:n], -distance)
	theirs[n].resume = top.resume
	t.frames, t.depth, t.rebuilt = theirs, s.repath(theirs, n), true
	s.frames, s.depth = ours, s.repath(ours, i)
	t.identity, s.strand.identity = s.strand.identity, t.identity
	s.strand.user = s
	t.ownsRoot, s.strand.ownsRoot = s.strand.ownsRoot, t.ownsRoot
	if s.change.Inferred = true; s.OnChange != nil {
		s.reportSwitch()
	}
	return true
}
