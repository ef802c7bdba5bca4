package trace

import (
	"errors"

	"github.com/backtrail/backtrail/pt"
	"github.com/backtrail/backtrail/pt/packet"
)

// Packets calls enter for each selected buffer, and then visit for each of its
// selected packets, until visit returns an error.
func (t *Trace) Packets(enter func(*Buffer), visit func(*pt.Located) error) (*Summary, error) {
	r := t.newReading(pt.Counts, nil)
	if t.selected.shared {
		return nil, errors.New("the packets of this recording's threads are mixed in its buffers, and only decoding the flow tells them apart")
	}
	plan, err := r.plan(false)
	if err != nil {
		return nil, err
	}
	r.total = sizeOf(plan)
	for _, extents := range plan {
		enter(extents[0].buffer)
		for _, e := range extents {
			if err := r.packets(&e, visit); err != nil {
				return r.summary, err
			}
			r.done += sizeOf([][]extent{{e}})
		}
	}
	if len(t.selected.periods) > 0 && !r.found {
		t.warnOfNothing()
	}
	return r.summary, nil
}

func (r *reading) packets(e *extent, visit func(*pt.Located) error) error {
	take := func(at *pt.Located) error {
		switch {
		case at.Gap != 0:
			r.summary.addGap(&Stretch{Buffer: e.buffer}, &pt.Event{Cause: at.Gap, Offset: at.Offset})
		case at.Kind == packet.PSB && r.options.Progress != nil:
			r.options.Progress(r.done+uint64(at.Offset-e.Offset-e.From), r.total)
		}
		return visit(at)
	}
	if len(r.selected.periods) == 0 {
		return pt.Packets(e.Stream, r.config.CPU, take)
	}
	stream, k := e.Stream, clipper{now: e.first}
	if stream.To > 0 {
		stream.To += probeSize // past the TSC packet of the PSB there
	}
	return pt.TimedPackets(stream, &r.config, func(at *pt.Located, tsc uint64) error {
		if k.advance(tsc); !r.selected.hasInstant(r.instant(k.now)) {
			return nil
		}
		r.found = true
		return take(at)
	})
}
