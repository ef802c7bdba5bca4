package record

import (
	"cmp"
	"slices"

	"github.com/backtrail/backtrail/internal/perfwrite"
)

// wantsTraces reports whether flush would save what the threads have logged.
func (o *output) wantsTraces() bool { return o.ringSize == 0 || o.tailShare() > 0 }

// tailShare returns how much of each ring a new tail may hold, or 0 if none is due.
func (o *output) tailShare() float64 {
	if o.tail == nil || o.err != nil {
		return 0
	}
	var total uint64
	for s := range o.streams {
		total += s.ring.size()
	}
	return o.tail.Share(total, tickPeriod)
}

// renewTail writes the rings as the file's tail, if that is due.
func (o *output) renewTail() {
	share := o.tailShare()
	if share == 0 || !o.tail.IsStale() {
		return
	}
	var pieces []perfwrite.TailPiece
	for s := range o.streams {
		older, newer, dropped := s.ring.newest(perfwrite.TailPart(share, s.ring.size()))
		pieces = append(pieces, o.writer.ThreadTail(s.index, s.tid, dropped, older, newer))
	}
	slices.SortFunc(pieces, func(a, b perfwrite.TailPiece) int { return cmp.Compare(a.Index, b.Index) })
	o.check(o.writer.SetTail(o.ticks(), pieces))
	o.tail.Renew()
}
