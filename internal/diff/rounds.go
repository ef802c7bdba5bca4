package diff

import (
	"iter"
	"slices"

	"github.com/backtrail/backtrail/internal/reach"
	"github.com/backtrail/backtrail/internal/remark"
	"github.com/backtrail/backtrail/pt"
	"github.com/backtrail/backtrail/trace"
	"github.com/backtrail/backtrail/x86"
)

// site is an instruction, by its link address.
type site struct {
	module *reach.Module
	addr   uint64
}

// roundCounter adds up the rounds of one run's rep instructions.
type roundCounter struct {
	counts *reach.Counts
	at     map[site]uint64
	seen   bool
	// A remark comes before its instruction, and only that tells whether the filter hides it.
	pending map[*trace.Thread][]rounds
}

type rounds struct {
	site
	count uint64
}

func newRoundCounter(counts *reach.Counts) *roundCounter {
	return &roundCounter{counts: counts, at: map[site]uint64{}, pending: map[*trace.Thread][]rounds{}}
}

func (c *roundCounter) add(s *trace.Stretch, pieces iter.Seq[reach.Piece]) {
	givesRounds := func(e pt.Event) bool {
		return e.Kind == pt.Remark && remark.Header(s.Remark(&e)[0]).Kind() == remark.Rounds && len(s.Remark(&e)) > 1
	}
	pending := c.pending[s.Thread]
	if len(pending) == 0 && !slices.ContainsFunc(s.Events, givesRounds) {
		return
	}
	for piece := range pieces {
		switch e := piece.Event; {
		case e == nil:
			for i := 0; i < len(pending) && !piece.Hidden; i++ {
				c.at[pending[i].site] += pending[i].count
			}
			pending = pending[:0]
		case givesRounds(*e):
			if m := s.Space.Find(e.IP); m != nil {
				c.seen, pending = true, append(pending, rounds{site{c.counts.Module(m.Module), e.IP - m.Bias()}, s.Remark(e)[1]})
			}
		}
	}
	c.pending[s.Thread] = pending
}

// isIncomplete reports whether a rep instruction ran in a recording that does not give
// rounds. One that does gives them for every such instruction, even if there are none.
func (c *roundCounter) isIncomplete() bool {
	var inst x86.Inst
	isRep := func(in reach.Instruction) bool {
		return x86.Decode(in.Bytes, x86.Mode64, &inst) == nil && inst.IsRepString()
	}
	return !c.seen && slices.ContainsFunc(c.counts.Modules(), func(m *reach.Module) bool { return slices.ContainsFunc(m.Instructions(), isRep) })
}
