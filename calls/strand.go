package calls

// strand is the frames on one machine stack: that of a thread, a coroutine or a
// scheduler. Its frames and depth are up to date only while it is parked.
type strand struct {
	frames []frame
	depth  int
	*identity

	// ownsRoot says that its outer callers are unknown, and may yet be found.
	ownsRoot bool
	// rebuilt says that its frames are not those that were last reported.
	rebuilt bool
	// A strand that began when a function set the stack pointer shows as part of
	// that function's strand, its home, for as long as that stays parked.
	borrows  bool
	from     *strand
	fromStay uint64
	base     int // the depth of the outermost home

	stay         uint64 // numbers the time that it is parked; 0 if it is not
	low          uint64 // the stack pointer when it was left
	keys         [2]uint64
	newer, older *strand
}

// identity is what makes strands one call stack to a consumer of changes.
type identity struct {
	id   int
	user *stack // the thread that last switched to it
}

func (t *strand) top() *frame { return &t.frames[len(t.frames)-1] }

// home returns the strand that t continues, if that is still as it was left.
func (t *strand) home() *strand {
	if t.from != nil && t.from.stay == t.fromStay {
		return t.from
	}
	return nil
}

// owner returns the index of the frame in which sp lies, or 0, and how much of that frame is below sp.
func (t *strand) owner(sp, word uint64) (index int, room uint64) {
	if outermost := t.frames[1].entry; outermost != 0 && sp > max(outermost, t.top().entry) {
		return 0, 0
	}
	// A signal's alternate stack breaks the order, so a miss does not end the search at once.
	low, misses := t.low, 0
	for i := len(t.frames) - 1; i > 0 && misses < searchDepth; i-- {
		f := &t.frames[i]
		if sp < low {
			misses++
		} else if !f.kind.isAway() && (sp <= f.entry || f.entry == 0) {
			return i, sp - low
		}
		low = f.entry + word
	}
	return 0, 0
}

// leftInPrologue reports whether the switcher's caller had no frame yet.
func (t *strand) leftInPrologue(word uint64) bool {
	return t.frames[chainStart(t.frames)-1].entry == t.top().entry+word
}

// shift moves a stack that the program has copied elsewhere.
func shift(frames []frame, distance uint64) {
	for i := range frames {
		if frames[i].entry != 0 {
			frames[i].entry += distance
		}
	}
}

// parking holds the strands of one process that are not running.
type parking struct {
	// at finds a strand by the stack pointer at its top frame's entry, and when it was left.
	at             map[uint64]*strand
	newest, oldest *strand
	stays          uint64
	spare          []*strand

	// Those that at does not lead to are most likely dead, so only a few are kept.
	unlisted     []unlistedStrand
	nextUnlisted int
}

type unlistedStrand struct {
	*strand
	stay uint64
}

const maxUnlisted = 1024

// maxParked bounds the strands that are remembered.
const maxParked = 1 << 20

func (p *parking) newStrand() *strand {
	if n := len(p.spare) - 1; n >= 0 {
		t := p.spare[n]
		p.spare = p.spare[:n]
		return t
	}
	return &strand{}
}

func (p *parking) recycle(t *strand) {
	*t = strand{frames: t.frames[:0]}
	p.spare = append(p.spare, t)
}

// add parks a strand under keys, of which 0 is none.
func (p *parking) add(t *strand, keys [2]uint64) {
	p.stays++
	t.stay, t.keys, t.older, t.newer = p.stays, keys, p.newest, nil
	if p.newest != nil {
		p.newest.newer = t
	} else {
		p.oldest = t
	}
	p.newest = t
	if keys == [2]uint64{} {
		p.unlist(t)
		return
	}
	for _, key := range keys {
		if old := p.at[key]; old != nil && old != t {
			p.displace(old)
		}
		if key != 0 {
			p.at[key] = t
		}
	}
	if len(p.at) > 2*maxParked {
		p.drop(p.oldest)
	}
}

// displace handles a strand whose place another has taken. It has ended, unless
// the program has moved it.
func (p *parking) displace(t *strand) {
	if t.borrows {
		p.drop(t)
	} else {
		p.unlist(t)
	}
}

func (p *parking) unlist(t *strand) {
	p.forgetKeys(t)
	if p.nextUnlisted == len(p.unlisted) {
		p.unlisted = append(p.unlisted, unlistedStrand{})
	}
	slot := &p.unlisted[p.nextUnlisted]
	if slot.strand != nil && slot.strand.stay == slot.stay {
		p.drop(slot.strand)
	}
	slot.strand, slot.stay = t, t.stay
	p.nextUnlisted = (p.nextUnlisted + 1) % maxUnlisted
}

func (p *parking) forgetKeys(t *strand) {
	for _, key := range t.keys {
		delete(p.at, key)
	}
	t.keys = [2]uint64{}
}

func (p *parking) drop(t *strand) {
	p.remove(t)
	p.recycle(t)
}

func (p *parking) remove(t *strand) {
	p.forgetKeys(t)
	if t.newer != nil {
		t.newer.older = t.older
	} else {
		p.newest = t.older
	}
	if t.older != nil {
		t.older.newer = t.newer
	} else {
		p.oldest = t.newer
	}
	t.stay, t.newer, t.older = 0, nil, nil
}

// find returns the most recently parked strand that fits, among the first few thousand.
func (p *parking) find(fits func(*strand) bool) *strand {
	for t, n := p.newest, 0; t != nil && n < searchDepth; t, n = t.older, n+1 {
		if fits(t) {
			return t
		}
	}
	return nil
}

// findOldest is like find from the other end.
func (p *parking) findOldest(fits func(*strand) bool) *strand {
	for t, n := p.oldest, 0; t != nil && n < searchDepth; t, n = t.newer, n+1 {
		if fits(t) {
			return t
		}
	}
	return nil
}
