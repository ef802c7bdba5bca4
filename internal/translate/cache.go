package translate

import (
	"slices"
	"unsafe"
)

// Cache is the translated code of one address space.
type Cache struct {
	routines routines
	watches  []byte
	lifeline *Lifeline
	outlives bool
	table    table
	segments []*segment
	crowded  map[uint64]bool // parts of the address space with no room for a segment

	pages    map[uint64]*page
	lastPage *page
	targets  map[targetKey]*target
	exits    []exit
	threads  []*Thread

	hooks     map[uint64]*Hook
	hookCount uint64
	board     *board
	boardAddr uint64

	round   int     // counts the calls of translate
	changed bool    // generated code has changed since threads last logged a PSB
	ahead   []guess // what the blocks of this round lead to
	steps   [maxSteps]step
}

// targetKey is an address, with a kind of entry in its low bits.
type targetKey uint64

func keyOf(pc uint64, kind entryKind) targetKey { return targetKey(pc<<3 | uint64(kind)) }

// target is a way into the program's code, and what branches there.
type target struct {
	pc    uint64
	kind  entryKind
	block *block // nil until it is translated
	links []*link
}

// block is the translation of a target.
type block struct {
	target  *target
	entry   uint64
	links   []*link // out of it
	retired bool

	// Of an indirect entry: the top byte of the address that it answers to, and
	// what follows it in its chain.
	guard *byte
	chain uint64
}

// link is a branch in translated code that can be pointed elsewhere.
type link struct {
	from    *block
	segment *segment
	offset  int    // of its distance, in the hot area
	stub    uint64 // stops for the recorder, while the target has no block
}

// exit is a reason to stop for the recorder, and the state of the program there.
type exit struct {
	pc       uint64
	outcomes outcomes
	kind     entryKind
	reason   exitReason
	flags    pointFlags
}

type exitReason uint8

const (
	untranslated     exitReason = iota
	stale                       // the code at pc differs from its translation
	newReturnAddress            // the hook at pc has to follow this call to its return
	triggered
)

// NewCache shares memory with a program, and sets it up for translated code. outlives
// says that the program must be able to run on without the recorder: see [Lifeline].
func NewCache(guest Guest, outlives bool) (*Cache, error) {
	addr, memory, err := guest.Share(segmentSize, 0)
	if err != nil {
		return nil, err
	}
	watches, lifeline, tableArea := carve(&addr, &memory, watchSize), carve(&addr, &memory, PageSize), carve(&addr, &memory, 2*tableSize)
	c := &Cache{
		watches:  newWatches(watches),
		lifeline: (*Lifeline)(unsafe.Pointer(unsafe.SliceData(lifeline.bytes))),
		outlives: outlives,
		segments: []*segment{newSegment(addr, memory)},
		crowded:  map[uint64]bool{},
		pages:    map[uint64]*page{},
		targets:  map[targetKey]*target{},
		hooks:    map[uint64]*Hook{},
		exits:    make([]exit, fixedExits),
	}
	c.routines = writeRoutines(c.segments[0], watches.base, lifeline.base+uint64(unsafe.Offsetof(Lifeline{}.Owner)))
	c.table = newTable(tableArea, c.routines.lookupMiss)
	return c, nil
}

// A stop for the recorder costs as much as translating a few blocks, so a round
// also translates the targets that are likely enough to run.
const (
	minChance  = 0.08
	takenShare = 0.4 // of a conditional branch's runs
	aheadSteps = 2000
)

// guess is a target, and the chance that it will run.
type guess struct {
	*target
	chance float32
}

// translate returns the block for pc, or nil if its first instruction can't be translated.
func (c *Cache) translate(guest Guest, pc uint64, kind entryKind) (*block, error) {
	if pc >= maxAddress {
		return nil, nil
	}
	wanted := c.target(pc, kind)
	if wanted.block != nil {
		return wanted.block, nil
	}
	c.round++
	c.ahead = append(c.ahead[:0], guess{wanted, 1})
	for i, budget := 0, aheadSteps; i < len(c.ahead) && budget > 0; i++ {
		if t := c.ahead[i]; t.block == nil {
			steps, err := c.build(guest, t)
			if err != nil {
				return nil, err
			}
			budget -= steps
		}
	}
	return wanted.block, nil
}

func (c *Cache) build(guest Guest, g guess) (steps int, err error) {
	t, limit := g.target, maxSteps
	bare := t.kind == bareEntry
	if bare {
		limit = 1
	}
	p := c.plan(guest, t.pc, limit)
	// Threads must know of new code before any link leads to it.
	if c.changed {
		c.Resync()
	}
	if len(p.steps) == 0 {
		return 0, nil
	}
	s, err := c.segmentFor(guest, t.pc, p.generated || p.volatile)
	if err != nil {
		return 0, err
	}
	b := &block{target: t}
	e := emitter{area: &s.hot, cache: c, segment: s, block: b, start: t.pc, chance: g.chance, bare: bare}
	var hook *Hook
	if t.kind != pastHookEntry && t.kind != passEntry && !bare {
		hook = c.hooks[t.pc]
	}
	e.enter(t.kind, &p, hook)
	e.write(&p)
	c.noteUses(b, p.steps)

	t.block = b
	if t.kind == indirectEntry {
		c.table.setHead(t.pc, b.entry)
	}
	t.relink()
	return len(p.steps), nil
}

// Resync makes every thread log a PSB, with the time, at its next chance. A
// decoder looks for changed code there.
func (c *Cache) Resync() {
	c.changed = false
	for _, t := range c.threads {
		t.Hurry()
	}
}

func (c *Cache) target(pc uint64, kind entryKind) *target {
	t := c.targets[keyOf(pc, kind)]
	if t == nil && kind == plainEntry {
		t = c.targets[keyOf(pc, checkedEntry)] // it serves as well
	}
	if t == nil {
		t = &target{pc: pc, kind: kind}
		c.targets[keyOf(pc, kind)] = t
	}
	return t
}

// expect notes a target that may be needed soon.
func (c *Cache) expect(t *target, chance float32) {
	if t.block == nil && chance >= minChance {
		c.ahead = append(c.ahead, guess{t, chance})
	}
}

func (c *Cache) addLink(from *block, s *segment, offset int, t *target) {
	l := &link{from: from, segment: s, offset: offset}
	if n := len(t.links); n > 0 && t.links[n-1].segment == s {
		l.stub = t.links[n-1].stub
	} else {
		l.stub = s.cold.here()
		s.cold.mark(clean(t.pc))
		c.emitExit(&s.cold, exit{pc: t.pc, kind: t.kind})
	}
	t.links, from.links = append(t.links, l), append(from.links, l)
	l.aim(t)
}

func (c *Cache) emitExit(a *area, e exit) {
	if c.outlives {
		a.store32(slotPC, uint32(e.pc))
		a.store32(slotPC+4, uint32(e.pc>>32))
	}
	a.store32(slotExit, uint32(len(c.exits)))
	a.jumpVia(slotTrap)
	c.exits = append(c.exits, e)
}

// aim points a link at its target's block, or else at its stub.
func (l *link) aim(t *target) {
	const farJumpSize = 14
	to, cold := l.stub, &l.segment.cold
	switch {
	case t.block == nil:
	case reaches(l.segment.hot.base+uint64(l.offset), t.block.entry):
		to = t.block.entry
	case cold.room() >= farJumpSize:
		to = cold.here()
		cold.mark(clean(t.pc))
		cold.jumpFar(t.block.entry)
	}
	l.segment.hot.patch(l.offset, to)
}

func (t *target) relink() {
	t.links = slices.DeleteFunc(t.links, func(l *link) bool { return l.from.retired })
	for _, l := range t.links {
		l.aim(t)
	}
}

// retire makes a block unreachable. A thread that is inside it runs on to its
// end, so its memory stays as it is.
func (c *Cache) retire(b *block) {
	if b.retired {
		return
	}
	b.retired, b.target.block = true, nil
	if b.guard != nil {
		*b.guard ^= 0x80
		if c.table.head(b.target.pc) == b.entry {
			c.table.setHead(b.target.pc, b.chain)
		}
	}
	b.target.relink()
	for _, l := range b.links {
		l.segment.hot.patch(l.offset, l.stub)
	}
	b.links = nil
}

// pointAt returns the point for an address, if that is in translated code.
func (c *Cache) pointAt(addr uint64) (point, bool) {
	for _, s := range c.segments {
		for _, a := range [...]*area{&s.hot, &s.cold} {
			if a.holds(addr) {
				return a.pointAt(addr), true
			}
		}
	}
	return point{}, false
}
