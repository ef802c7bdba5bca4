package hardware

import (
	"slices"

	"github.com/backtrail/backtrail/internal/perfevent"
)

// takeSnapshot saves what all buffers held at the time of a hit, and has tracing go
// on if more is set. It returns the time stamp counter from then.
func (s *session) takeSnapshot(hit *hit, more bool) (resumed uint64) {
	// The thread that hit the trigger is overwriting what matters most.
	if i := slices.IndexFunc(s.buffers, hit.wentTo); i >= 0 {
		s.out.check(s.buffers[i].disable())
	}
	s.out.check(s.disable())
	copies := make([]snapshot, len(s.buffers))
	for i, b := range s.buffers {
		if b.trace != nil {
			copies[i] = b.trace.copyUnsaved()
		}
	}
	if more {
		s.out.check(s.enable())
	}
	resumed = s.host.counter()
	for i, b := range s.buffers {
		if b.trace != nil {
			s.save(b, copies[i], hit)
		}
	}
	s.buffers = slices.DeleteFunc(s.buffers, func(b *buffer) bool {
		ended := b.cpu == perfevent.AnyCPU && b.hasEnded()
		if ended {
			b.close()
		}
		return ended
	})
	return resumed
}

// save writes the part of a snapshot that led to a hit or, if that is nil, its end.
func (s *session) save(b *buffer, whole snapshot, hit *hit) {
	now := s.host.counter()
	part, overwritten := b.trace.choose(whole, s.options.Last, func(tsc uint64) bool {
		return hit != nil && tsc != 0 && s.out.clock.Valid && s.out.clock.Time(wholeTSC(tsc, now)) > hit.time
	})
	if overwritten && hit.wentTo(b) {
		s.out.warn("the call of %s was overwritten before tracing could be stopped; %s", s.options.Trigger.Function, s.roomRemedy())
	}
	if part.afterGap {
		b.skew += gapSize
	}
	s.out.writeTrace(b, part.position, part.data)
}
