package reach

import (
	"iter"

	"github.com/backtrail/backtrail/calls"
	"github.com/backtrail/backtrail/internal/tally"
	"github.com/backtrail/backtrail/pt"
	"github.com/backtrail/backtrail/trace"
)

// Piece is a part of a stretch: whole runs, a block or a part of one, or an event.
type Piece struct {
	Runs  []pt.RunID
	Block *pt.Block
	ID    pt.BlockID // of Block, or 0 if that is a part
	Event *pt.Event
	// Hidden marks code that ran outside the calls which the filter chooses.
	Hidden bool
}

// FollowsCalls reports whether a filter needs call stacks. Modules alone don't.
func FollowsCalls(filter calls.Filter) bool {
	filter.Modules = nil
	return !filter.IsZero()
}

// Read visits each stretch of a trace, cut where the filter's verdict changes.
// Unless the filter follows calls, nothing is hidden.
func Read(t *trace.Trace, filter calls.Filter, detail pt.Detail, visit func(*trace.Stretch, iter.Seq[Piece]) error) (*trace.Summary, error) {
	if !FollowsCalls(filter) {
		return t.Read(detail, func(s *trace.Stretch) error { return visit(s, uncut(s)) })
	}
	follower, err := calls.NewFollower(t, filter)
	if err != nil {
		return nil, err
	}
	var counter tally.Counter
	follower.OnShown = func(s *trace.Stretch, ranges []calls.Range) {
		if s.Outside {
			ranges = nil
		}
		if err := visit(s, func(yield func(Piece) bool) {
			(&cutter{graph: &s.Graph, lengths: counter.Of(&s.Graph), ranges: ranges, yield: yield}).cut(s)
		}); err != nil {
			follower.Stop(err)
		}
	}
	return follower.Read()
}

func uncut(s *trace.Stretch) iter.Seq[Piece] {
	return func(yield func(Piece) bool) {
		for runs, event := range s.All() {
			if len(runs) > 0 && !yield(Piece{Runs: runs}) || event != nil && !yield(Piece{Event: event}) {
				return
			}
		}
	}
}

// cutter walks through a stretch. Its methods report whether to go on.
type cutter struct {
	graph   *pt.Graph
	lengths tally.Table
	ranges  []calls.Range
	at      uint64
	yield   func(Piece) bool
}

// ahead returns for how many instructions the verdict stays as it is.
func (c *cutter) ahead() (n uint64, hidden bool) {
	for len(c.ranges) > 0 && c.ranges[0].End <= c.at {
		c.ranges = c.ranges[1:]
	}
	switch {
	case len(c.ranges) == 0:
		return ^c.at, true
	case c.at < c.ranges[0].First:
		return c.ranges[0].First - c.at, true
	}
	return c.ranges[0].End - c.at, false
}

func (c *cutter) cut(s *trace.Stretch) {
	for runs, event := range s.All() {
		if !c.cutRuns(runs) || event != nil && !c.yield(Piece{Event: event}) {
			return
		}
	}
}

func (c *cutter) cutRuns(runs []pt.RunID) bool {
	for len(runs) > 0 {
		room, hidden := c.ahead()
		whole := 0
		for ; whole < len(runs); whole++ {
			n := c.lengths.Instructions(runs[whole])
			if n > room {
				break
			}
			room, c.at = room-n, c.at+n
		}
		if whole > 0 && !c.yield(Piece{Runs: runs[:whole], Hidden: hidden}) {
			return false
		}
		if runs = runs[whole:]; len(runs) > 0 && room > 0 {
			for _, id := range c.graph.Path(runs[0]) {
				if !c.cutBlock(id) {
					return false
				}
			}
			runs = runs[1:]
		}
	}
	return true
}

func (c *cutter) cutBlock(id pt.BlockID) bool {
	for b := c.graph.Block(id); ; id = 0 {
		room, hidden := c.ahead()
		if uint64(b.Count) <= room {
			c.at += uint64(b.Count)
			return c.yield(Piece{Block: b, ID: id, Hidden: hidden})
		}
		// One function runs on into another.
		head, tail := pt.Block{Addr: b.Addr, Mapping: b.Mapping, Mode: b.Mode}, *b
		for _, inst := range b.Instructions() {
			head.Size, head.LastSize = head.Size+uint16(inst.Len), inst.Len
			if head.Count++; uint64(head.Count) == room {
				break
			}
		}
		tail.Addr, tail.Size, tail.Count = head.End(), b.Size-head.Size, b.Count-head.Count
		if b, c.at = &tail, c.at+room; !c.yield(Piece{Block: &head, Hidden: hidden}) {
			return false
		}
	}
}
