package calls

import (
	"slices"

	"github.com/backtrail/backtrail/internal/stackop"
	"github.com/backtrail/backtrail/pt"
)

const (
	// shortcutSightings is how often a long run must come on one path before it gets a shortcut.
	shortcutSightings = 3
	// maxShortcuts bounds a table, which is then started afresh.
	maxShortcuts      = 1 << 15
	maxShortcutFrames = 16
	// maxProbes bounds a search, since a run can have many shortcuts on one path.
	maxProbes = 8
)

// A shortcut is the memoised effect of a long run that makes only plain calls, tail calls and returns.
// The lowest frame that it looks at is its base. Stack pointers are relative to that at the start.
type shortcut struct {
	// It applies to a stack in this state.
	manner       manner
	exit         transfer
	found, left  uint8  // how many frames it looks at, and leaves in their place
	called       uint16 // how many of the charges, which come first, have calls
	anyEntry     bool   // the base's entry makes no difference
	deepens      int8   // what it adds to the depth
	instructions uint32
	resume       uint64 // of a call or tail call that is under way, or 0

	endResume uint64
	delta     uint64

	// What it adds to the tree is put off, and multiplied by the number of uses.
	fresh     uint64 // uses of which nothing has been added
	uses      uint64 // those of which only the calls have
	uncharged uint64 // instructions that came before its uses, on the same path
	// The sums of the paces of its uses, and of those instructions.
	paces, unchargedTime uint64

	// The frames found and then those left, each from the base up.
	frames [maxShortcutFrames]frame

	charges []charge
	calls   []pastCall // relative to the depth and the instructions at its start
}

// manner is the rest of what decides how a stack takes a run.
type manner struct {
	last  transfer
	exact bool
	word  uint8
}

type charge struct {
	path        pathID
	calls, self uint32
}

// shortcuts is a hash table, by run and the path on top of the stack.
type shortcuts struct {
	slots     []shortcutSlot
	count     int
	sightings []uint8
}

type shortcutSlot struct {
	key uint64
	*shortcut
}

func newShortcuts() shortcuts {
	return shortcuts{slots: make([]shortcutSlot, 1<<8), sightings: make([]uint8, 1<<14)}
}

func shortcutHash(key uint64) uint64 { return key * 0x9e3779b97f4a7c15 >> 40 }

func (t *shortcuts) add(added shortcutSlot) {
	if t.count++; t.count > maxShortcuts {
		*t = newShortcuts()
	} else if old := t.slots; 4*t.count > len(old) {
		t.slots = make([]shortcutSlot, 2*len(old))
		for _, slot := range old {
			if slot.key != 0 {
				t.insert(slot)
			}
		}
	}
	t.insert(added)
}

// insert takes the place of another if there is no room.
func (t *shortcuts) insert(added shortcutSlot) {
	at, mask := shortcutHash(added.key), uint64(len(t.slots)-1)
	for end := at + maxProbes - 1; at < end && t.slots[at&mask].key != 0; {
		at++
	}
	t.slots[at&mask] = added
}

// sight notes that a key has no shortcut that fits, and reports whether it deserves one.
func (t *shortcuts) sight(key uint64) bool {
	hash := shortcutHash(key)
	seen, tag := &t.sightings[hash%uint64(len(t.sightings))], uint8(hash>>16)<<2
	count := *seen - tag
	if count >= shortcutSightings {
		count = 0
	}
	count = (count + 1) % shortcutSightings
	*seen = tag + count
	return count == 0
}

func (s *stack) manner() manner { return manner{s.last, s.exact, uint8(s.word)} }

// executeParts executes a long run, by a shortcut if it can.
func (s *stack) executeParts(run pt.RunID, script *script, graph *pt.Graph) {
	table, key := &script.shortcuts, uint64(run)<<32|uint64(s.top().path)
	if s.OnChange == nil {
		at, mask := shortcutHash(key), uint64(len(table.slots)-1)
		for end := at + maxProbes; at < end && table.slots[at&mask].key != 0; at++ {
			if slot := &table.slots[at&mask]; slot.key == key && s.take(slot.shortcut) {
				script.taken[run] = slot.shortcut
				return
			}
		}
	}
	if parts := graph.Parts(run); s.OnChange != nil || !table.sight(key) {
		s.execute(parts, script, graph)
	} else if c := s.learn(parts, script); c != nil {
		table.add(shortcutSlot{key, c})
		script.taken[run] = c
	}
}

// take applies a shortcut, unless it doesn't fit the stack.
func (s *stack) take(c *shortcut) bool {
	found, left := int(c.found), int(c.left)
	base, sp := len(s.frames)-found, s.sp
	if base < 1 || c.manner != s.manner() || c.resume != 0 && c.resume != s.resume || base+left > cap(s.frames) {
		return false
	}
	frames := s.frames[base:]
	f, want := &frames[0], &c.frames[0]
	if f.role != want.role || !c.anyEntry && f.entry-sp != want.entry {
		return false
	}
	for i := 1; i < len(frames); i++ {
		f, want := &frames[i], &c.frames[i%maxShortcutFrames]
		if ((f.entry-sp)^want.entry)|(f.resume^want.resume) != 0 || f.role != want.role {
			return false
		}
	}

	s.frames = s.frames[:base+left]
	frames, leaves := s.frames[base:], c.frames[found:][:left]
	f.role = leaves[0].role
	for i := 1; i < len(leaves); i++ {
		frames[i] = leaves[i]
		frames[i].entry = leaves[i].entry + sp
	}
	if c.fresh == 0 {
		s.fresh = append(s.fresh, c)
	}
	c.fresh, c.paces = c.fresh+1, c.paces+s.pace
	c.uncharged += s.instructions - s.charged
	c.unchargedTime += (s.instructions - s.charged) * s.pace
	if c.called > 0 {
		s.history.took(c, s.depth, s.instructions)
	}
	s.depth += int(c.deepens)
	s.instructions += uint64(c.instructions)
	s.charged, s.sp, s.last, s.resume = s.instructions, sp+c.delta, c.exit, c.endResume
	return true
}

// fetchRuns is how many runs' shortcuts are brought into the cache together.
const fetchRuns = 24

// fetch reads from the shortcuts that some runs are likely to need, so that their cache misses overlap.
func (s *script) fetch(runs []pt.RunID) {
	var sum uint64
	for _, run := range runs[:min(len(runs), fetchRuns)] {
		if c := s.taken[run]; c != nil {
			sum += c.resume + c.frames[1].resume + c.frames[3].resume + c.frames[5].resume
		}
	}
	s.fetched = sum
}

// catchUpCalls adds to the tree the calls that shortcuts have put off.
func (t *Tracker) catchUpCalls() {
	for _, c := range t.fresh {
		for _, charge := range c.charges[:c.called] {
			t.paths.all[charge.path].calls += c.fresh * uint64(charge.calls)
		}
		if c.uses == 0 {
			t.used = append(t.used, c)
		}
		c.uses, c.fresh = c.uses+c.fresh, 0
	}
	t.fresh = t.fresh[:0]
}

// catchUp adds all that they have put off. It must come before paths' counts are read.
func (t *Tracker) catchUp() {
	t.catchUpCalls()
	for _, c := range t.used {
		top := &t.paths.all[c.frames[c.found-1].path]
		top.self, top.time = top.self+c.uncharged, top.time+c.unchargedTime
		for _, charge := range c.charges {
			p := &t.paths.all[charge.path]
			p.self += c.uses * uint64(charge.self)
			p.time += c.paces * uint64(charge.self)
		}
		c.uses, c.paces, c.uncharged, c.unchargedTime = 0, 0, 0, 0
	}
	t.used = t.used[:0]
}

// learn executes some runs, and returns their shortcut, or nil if they do more than one can.
func (s *stack) learn(parts []pt.RunID, script *script) *shortcut {
	// The draft's lists have grown already, so only those of the result are allocated.
	c := &s.draft
	*c = shortcut{manner: s.manner(), anyEntry: true, charges: c.charges[:0], calls: c.calls[:0]}
	if s.last == calls || s.last <= jumps && script.first[parts[0]].region != s.watched() {
		c.resume = s.resume
	}
	var own *charge
	var before [maxShortcutFrames]frame
	height := len(s.frames)
	known := copy(before[:], s.frames[max(height-len(before), 0):])
	sp, depth, instructions, base, plain := s.sp, s.depth, s.instructions, len(s.frames)-1, true
	for _, run := range parts {
		for p := &script.first[run]; p != nil; p = p.next {
			callCount := s.history.callCount
			if s.last > jumps || p.region != s.watched() {
				if start := chainStart(s.frames); s.last <= jumps && start <= base {
					base, c.anyEntry = start, false // a tail call is told by it
				}
				if !s.arrivePlainly(p) {
					s.arrive(&p.site)
					plain = false
				}
			}
			if len(s.frames) <= base {
				base, c.anyEntry = len(s.frames)-1, true
			}
			if own == nil || own.path != s.top().path {
				own = c.chargeOf(s.top().path)
			}
			if own.self += p.count; s.history.callCount != callCount {
				own.calls++
				c.calls = append(c.calls, pastCall{own.path, int32(s.depth - 1 - depth), s.instructions - instructions})
			}
			if s.pass(p); p.stack != stackop.Add {
				if p.stack == stackop.FromFrame && len(s.frames)-1 == base {
					c.anyEntry = false
				}
				plain = plain && (s.exact || !p.stack.MaySwitch())
				s.setSP(p)
			}
		}
	}
	if !plain || base < 1 || height-base+len(s.frames)-base > maxShortcutFrames {
		return nil
	}
	finds := before[known-(height-base) : known]
	for i, f := range finds {
		// An unknown entry is handled otherwise, and is no distance from anything.
		if f.entry == 0 && (i > 0 || !c.anyEntry) {
			return nil
		}
	}
	c.found = uint8(copy(c.frames[:], finds))
	c.left = uint8(copy(c.frames[c.found:], s.frames[base:]))
	for i := range c.found + c.left {
		c.frames[i].entry -= sp
	}
	c.deepens = int8(s.depth - depth)
	for i, charge := range c.charges {
		if charge.calls > 0 {
			c.charges[i], c.charges[c.called] = c.charges[c.called], charge
			c.called++
		}
	}
	c.exit, c.endResume, c.delta, c.instructions = s.last, s.resume, s.sp-sp, uint32(s.instructions-instructions)
	kept := *c
	kept.charges, kept.calls = slices.Clone(c.charges), slices.Clone(c.calls)
	return &kept
}

func (c *shortcut) chargeOf(path pathID) *charge {
	i := slices.IndexFunc(c.charges, func(other charge) bool { return other.path == path })
	if i < 0 {
		i, c.charges = len(c.charges), append(c.charges, charge{path: path})
	}
	return &c.charges[i]
}
