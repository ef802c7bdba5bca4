package pt

import "math/bits"

const (
	windowSize = 96
	// windowStarts is the part of a window in which a leap's packets may start.
	windowStarts = windowSize - longestTIP + 1

	// leapSightings is how often a window must come before it gets a leap. Making
	// one costs about as much as decoding the window that often.
	leapSightings = 8

	maxJoinedBlocks = 1024
)

// A window is some bytes of trace.
type window [windowSize]byte

// takeoff is all of a follower's state, but for its return stack, that decides what a window means.
type takeoff struct {
	at     nodeID
	view   uint32
	highIP uint64 // every packet replaces the low 16 bits of the last address
}

// A leap is the memoised effect of a window: of dozens of packets at once.
type leap struct {
	from takeoff
	next uint32 // the leap that came after it last time

	lastIP  uint64
	run     RunID
	to      nodeID
	size    uint8 // of the packets that it covers
	returns returnEffect

	window window
}

// leaps is a hash table of leaps, with linear probing.
type leaps struct {
	all   []leap
	slots []leapSlot
	// credit is what leaps have lately saved, in units of a search that finds none.
	credit int
}

const (
	leapCredit = 4
	maxCredit  = 1 << 9
	// sparseDistance is how far apart windows are searched for while that doesn't pay.
	sparseDistance = 16 * windowStarts
)

// distance notes a failed search, and returns how many bytes to step through before the next.
func (l *leaps) distance() int {
	if l.credit == 0 {
		return sparseDistance
	}
	l.credit = min(l.credit, maxCredit) - 1
	return windowStarts
}

// leapSlot is 0, or an index into leaps.all above some bits of that leap's hash.
type leapSlot uint32

const slotTagBits = 12

func newLeaps() leaps {
	return leaps{all: make([]leap, 1), slots: make([]leapSlot, 1<<10)}
}

func fold(a, b uint64) uint64 {
	high, low := bits.Mul64(a, b)
	return high ^ low
}

func (w *window) hash(from takeoff) uint64 {
	hash := fold(uint64(from.at)^uint64(from.view)<<32^goldenRatio, from.highIP^0x4d5a2da51de1aa47)
	for i := 0; i < windowSize; i += 32 {
		part := w[i : i+32]
		hash = hash*5 + fold(le.Uint64(part)^0xa0761d6478bd642f, le.Uint64(part[8:])^0xe7037ed1a0b428db) +
			fold(le.Uint64(part[16:])^0x8ebc6af09c88c6e3, le.Uint64(part[24:])^0x589965cc75374cc3)
	}
	return hash
}

func (l *leaps) insert(index int) {
	hash, mask := l.all[index].window.hash(l.all[index].from), uint64(len(l.slots)-1)
	i := hash >> 32 & mask
	for l.slots[i] != 0 {
		i = (i + 1) & mask
	}
	l.slots[i] = leapSlot(index)<<slotTagBits | leapSlot(hash)&(1<<slotTagBits-1)
}

func (l *leaps) hasRoom(hash uint64) bool {
	for i := range uint64(maxProbes) {
		if l.slots[(hash>>32+i)&uint64(len(l.slots)-1)] == 0 {
			return true
		}
	}
	return false
}

func (l *leaps) add(added *leap) {
	l.all = append(l.all, *added)
	if 4*len(l.all) > len(l.slots) {
		l.slots = make([]leapSlot, 2*len(l.slots))
		for i := 1; i < len(l.all)-1; i++ {
			l.insert(i)
		}
	}
	l.insert(len(l.all) - 1)
}

func (f *follower) takeoff() takeoff { return takeoff{f.at, f.viewID, f.lastIP >> 16} }

func (l *leap) fits(w *window, from takeoff, r *returnStack) bool {
	return l.from == from && l.window == *w && l.returns.fits(r)
}

// find returns the index of the leap that fits, or 0, and the window's hash.
func (l *leaps) find(w *window, from takeoff, r *returnStack) (index uint32, hash uint64) {
	hash, mask := w.hash(from), uint64(len(l.slots)-1)
	for probe := hash >> 32; ; probe++ {
		slot := l.slots[probe&mask]
		index = uint32(slot >> slotTagBits)
		if slot == 0 || (uint64(slot)^hash)&(1<<slotTagBits-1) == 0 && l.all[index].fits(w, from, r) {
			return index, hash
		}
	}
}

// takeLeaps goes from index i by leaps for as long as it has them. It returns
// the index reached, and the hash of the window there if it has looked at that.
func (f *follower) takeLeaps(data []byte, i int) (int, uint64) {
	table, r := &f.graph.leaps, &f.returns
	for l := &table.all[0]; i+windowSize <= len(data) && len(f.batch.Runs) < batchRuns && f.shuns&leaping == 0; {
		w, from := (*window)(data[i:]), f.takeoff()
		if !table.all[l.next].fits(w, from, r) {
			index, hash := table.find(w, from, r)
			if index == 0 {
				return i, hash
			}
			l.next = index
		}
		if next := &table.all[l.next]; next != l { // a tight loop is found at any distance
			l, table.credit = next, table.credit+leapCredit
		}
		f.batch.Runs = append(f.batch.Runs, l.run)
		f.at, f.lastIP = l.to, l.lastIP
		i += int(l.size)
		r.apply(&l.returns)
	}
	return i, 0
}

// learnLeap steps through the window at index i, and memoises the effect.
func (f *follower) learnLeap(data []byte, i int) int {
	l := leap{window: window(data[i:]), from: f.takeoff()}
	before, first := f.returns, len(f.batch.Runs)
	f.cycles.use = stopsAtCycles
	end := f.takeSteps(data, i, i+windowStarts)
	l.to, l.lastIP, l.size = f.at, f.lastIP, uint8(end-i)
	if runs := f.batch.Runs[first:]; len(runs) > 2 && l.size >= windowStarts && l.returns.learn(f.graph, runs, &before) {
		if l.run = f.graph.join(runs); l.run != 0 {
			f.graph.leaps.add(&l)
		}
	}
	return end
}

// join returns a run that consists of others, or 0 if that would be too long.
func (g *graph) join(runs []RunID) RunID {
	blocks, instructions := 0, 0
	for _, run := range runs {
		blocks += len(g.Path(run))
		instructions += g.tallies[run].instructions()
	}
	if len(runs) > maxReturns/2 || blocks > maxJoinedBlocks || instructions > maxRunInstructions {
		return 0
	}
	for _, run := range runs {
		g.paths = append(g.paths, g.Path(run)...)
	}
	g.parts = append(g.parts, runs...)
	return g.finishRun(0)
}
