package trace

import (
	"slices"

	"github.com/backtrail/backtrail/pt"
)

// clipper is where a cursor stands in relation to the selection.
type clipper struct {
	extent  *extent
	now     uint64 // a TSC
	inside  bool
	since   int64 // the offset at which inside last changed
	skipped bool  // flow has been left out since the last stretch that was visited
}

// advance passes over the small steps back by which a TSC packet corrects an estimate.
func (k *clipper) advance(tsc uint64) bool {
	if tsc == 0 || tsc <= k.now && k.now-tsc < jitter {
		return false
	}
	k.now = tsc
	return true
}

// cross notes on which side of the selection the trace is from an offset on.
func (r *reading) cross(k *clipper, inside bool, offset int64) {
	if inside == k.inside {
		return
	}
	if k.inside {
		r.summary.Bytes += uint64(max(offset-k.since, 0))
	}
	k.inside, k.since = inside, offset
}

func (r *reading) leaveExtent(k *clipper) {
	if k.extent != nil {
		r.cross(k, false, k.extent.Offset+k.extent.Size)
	}
}

// clip cuts a stretch where it enters or leaves the selection. offset is where its thread's turn began.
func (r *reading) clip(c *cursor, s *Stretch, offset int64) error {
	k := &c.clipper
	if e := &c.extents[s.Stream]; e != k.extent {
		r.leaveExtent(k)
		offset = e.Offset + e.From
		*k = clipper{extent: e, now: e.first, since: offset, skipped: e.From > 0}
	}
	// What comes before a buffer says who runs may be anybody's.
	wanted := r.selected.hasThread(s.Thread.PID, s.Thread.TID) ||
		s.Thread == unknownThread && r.selected.buffers[s.Buffer]
	r.cross(k, wanted && r.selected.hasInstant(r.instant(k.now)), max(offset, k.since))
	runs, events := s.Runs, s.Events
	firstRun, firstEvent := uint32(0), 0
	for i := range events {
		event := &events[i]
		if k.advance(event.TSC) && wanted && r.selected.hasInstant(r.instant(k.now)) != k.inside {
			s.Runs, s.Events = runs[firstRun:event.Index], events[firstEvent:i]
			if err := r.pass(c, s, wanted); err != nil {
				return err
			}
			r.cross(k, !k.inside, event.Offset)
			firstRun, firstEvent = event.Index, i
		}
		event.Index -= firstRun
	}
	s.Runs, s.Events = runs[firstRun:], events[firstEvent:]
	return r.pass(c, s, wanted)
}

// pass handles a stretch that is all on one side.
func (r *reading) pass(c *cursor, s *Stretch, wanted bool) error {
	if s.Outside = !c.clipper.inside; s.Outside {
		if r.around && (wanted || r.selected.WholeStacks) {
			return r.deliver(c, s)
		}
		c.clipper.skipped = c.clipper.skipped || wanted && len(s.Runs) > 0
		return nil
	}
	if r.detail == pt.Counts {
		s.Totals = r.counter.Of(&s.Graph).Totals(s.Runs)
	}
	r.found = r.found || len(s.Runs) > 0 || slices.ContainsFunc(s.Events, func(e pt.Event) bool { return e.Kind == pt.Gap })
	r.summary.add(s)
	return r.deliver(c, s)
}
