package record

import (
	"cmp"
	"slices"
	"time"

	"github.com/backtrail/backtrail/internal/perfwrite"
)

const (
	// tailRate is how many bytes a second may go into tails, which takes under 2% of the time.
	tailRate = 16 << 20
	// A tail gets no older than this. If the rings are too large for that, it holds their newest parts.
	maxTailAge = time.Second
	// minTailPiece is enough to hold a PSB.
	minTailPiece = 16 << 10
)

// A tail is what the file has of the rings, in case the recorder is killed.
type tail struct {
	written time.Time // or when the recording began
	exists  bool
	stale   bool // something has been recorded since
}

// wantsTraces reports whether flush would save what the threads have logged.
func (o *output) wantsTraces() bool { return o.ringSize == 0 || o.tailShare() > 0 }

// tailShare returns how much of each ring a new tail may hold, or 0 if none is due.
func (o *output) tailShare() float64 {
	if o.tail == nil || o.err != nil {
		return 0
	}
	var total float64
	for s := range o.streams {
		total += float64(s.ring.size())
	}
	age := time.Since(o.tail.written) + tickPeriod/2 // ticks are not exact
	share := min(age, 2*maxTailAge).Seconds() * tailRate / max(total, 1)
	if share < 1 && o.tail.exists && age < maxTailAge {
		return 0
	}
	return min(share, 1)
}

// renewTail writes the rings as the file's tail, if that is due.
func (o *output) renewTail() {
	share := o.tailShare()
	if share == 0 || !o.tail.stale {
		return
	}
	var pieces []perfwrite.TailPiece
	for s := range o.streams {
		older, newer, dropped := s.ring.newest(max(uint64(share*float64(s.ring.size())), minTailPiece))
		pieces = append(pieces, perfwrite.TailPiece{Index: s.index, TID: s.tid, Dropped: dropped, Packets: [][]byte{older, newer}})
	}
	slices.SortFunc(pieces, func(a, b perfwrite.TailPiece) int { return cmp.Compare(a.Index, b.Index) })
	o.check(o.writer.SetTail(o.ticks(), pieces))
	*o.tail = tail{written: time.Now(), exists: true}
}

// outdate notes that something has been recorded. t may be nil.
func (t *tail) outdate() {
	if t != nil {
		t.stale = true
	}
}
