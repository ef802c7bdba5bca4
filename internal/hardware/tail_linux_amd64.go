package hardware

import (
	"slices"

	"github.com/backtrail/backtrail/internal/perfwrite"
	"github.com/backtrail/backtrail/perfdata"
)

// keepsTail says whether the file is to have the buffers' newest parts, in case the
// recorder is killed. A trigger must not wait for that, and publish needs address filters.
func (s *session) keepsTail() bool {
	return s.plan.snapshot && s.trigger == nil && s.plan.pmu.number("nr_addr_filters") > 0
}

// publish brings a buffer's head up to date. Disabling its tracers would lose trace.
// Setting their filters stops and starts each within one interrupt, which loses none.
func (s *session) publish(b *buffer) error { return s.setFilters(b) }

// renewTail writes the file's tail, if that is due.
func (s *session) renewTail() {
	pace := s.out.tail
	if pace == nil || s.out.err != nil {
		return
	}
	buffers := slices.DeleteFunc(slices.Clone(s.buffers), func(b *buffer) bool { return b.trace == nil })
	if pace.Share(s.tailSize(buffers), tickPeriod) == 0 || each(buffers, s.publish) != nil {
		return
	}
	for _, b := range buffers {
		if head := b.trace.position(); head != b.tailEnd {
			b.tailEnd = head
			pace.Outdate()
		}
	}
	share := pace.Share(s.tailSize(buffers), tickPeriod)
	if share == 0 || !pace.IsStale() {
		return
	}
	var pieces []perfwrite.TailPiece
	for _, b := range buffers {
		keep := min(perfwrite.TailPart(share, s.unsaved(b)), s.options.Last)
		whole := b.trace.copyWhileTracing(keep, func() error { return s.publish(b) })
		area := *b.trace // nothing is saved for good
		part, _ := area.choose(whole, keep, func(uint64) bool { return false })
		pieces = append(pieces, perfwrite.TailPiece{
			Auxtrace: perfdata.Auxtrace{
				Header: perfdata.Header{TID: int32(b.tid), CPU: int32(b.cpu)},
				Index:  b.index, AuxOffset: part.position + b.skew + flag(part.afterGap, gapSize),
			},
			Packets: [][]byte{part.data},
		})
	}
	// The trace needs the records up to its end, and those are written a round late.
	s.pass()
	s.pass()
	pieces = slices.DeleteFunc(pieces, func(p perfwrite.TailPiece) bool { // a thread that has ended is saved whole
		return !slices.ContainsFunc(s.buffers, func(b *buffer) bool { return b.trace != nil && b.index == p.Index })
	})
	s.out.check(s.out.writer.SetTail(s.host.counter(), pieces))
	pace.Renew()
}

// unsaved returns how much a buffer would have saved at the last look.
func (s *session) unsaved(b *buffer) uint64 { return min(b.tailEnd-b.trace.saved, s.options.Last) }

func (s *session) tailSize(buffers []*buffer) (total uint64) {
	for _, b := range buffers {
		total += s.unsaved(b)
	}
	return total
}
