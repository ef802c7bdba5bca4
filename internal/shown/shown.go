// Package shown finds the blocks of a stretch that lie in ranges of its instructions.
package shown

import (
	"github.com/backtrail/backtrail/calls"
	"github.com/backtrail/backtrail/pt"
)

// Walk goes through a stretch in order.
type Walk struct {
	// Ranges are those that have not been passed yet.
	Ranges []calls.Range
	at     uint64
}

// Skip passes n instructions, and reports true, if none of them is in a range.
func (w *Walk) Skip(n uint64) bool {
	if len(w.Ranges) > 0 && w.Ranges[0].First < w.at+n {
		return false
	}
	w.at += n
	return true
}

// Take passes a block, and visits each of its parts that is in a range.
func (w *Walk) Take(b *pt.Block, visit func(in *calls.Function, first, end int)) {
	start := w.at
	w.at += uint64(b.Count)
	for len(w.Ranges) > 0 && w.Ranges[0].First < w.at {
		r := &w.Ranges[0]
		visit(r.Function, int(max(r.First, start)-start), int(min(r.End, w.at)-start))
		if r.End > w.at {
			return
		}
		w.Ranges = w.Ranges[1:]
	}
}
