package trace

import (
	"errors"
	"math"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/perfdata"
	"github.com/backtrail/backtrail/pt"
	"github.com/backtrail/backtrail/pt/packet"
)

// ErrNoTime means that a time was asked of a recording that has none.
var ErrNoTime = errors.New("this recording has no timestamps")

const (
	// probeSize holds a PSB at the usual periods. A probe that finds none is repeated at a larger size.
	probeSize = 32 << 10
	// jitter is more ticks than an estimate of the time is ahead of the next TSC packet.
	jitter = 1 << 20
)

// extent is the part of a stream that is to be decoded.
type extent struct {
	pt.Stream
	buffer *Buffer
	index  int    // among the buffer's streams
	first  uint64 // the TSC at which the stream begins, if there are windows
}

// plan returns what must be decoded of each buffer, and leaves out those with nothing.
func (r *reading) plan(fromStart bool) (plan [][]extent, err error) {
	t, s := r.Trace, &r.selected
	for _, b := range t.Buffers {
		// Only our recordings let a call stack pass from thread to thread.
		if s.buffers != nil && !s.buffers[b] && (!fromStart || !t.config.Remarks) {
			continue
		}
		var extents []extent
		var first uint64
		for i, stream := range b.streams {
			e, needed := extent{Stream: stream, buffer: b, index: i, first: first}, true
			if len(s.periods) > 0 {
				if needed, err = t.narrow(&e, fromStart); err != nil {
					return nil, err
				}
				if begins := s.hull().first; (!needed || e.From > 0) && e.first != 0 && t.instant(e.first) < begins {
					r.begins = begins
				}
			}
			if first = e.first; needed {
				extents = append(extents, e)
			}
		}
		if len(extents) > 0 {
			plan = append(plan, extents)
		}
	}
	return plan, nil
}

func sizeOf(plan [][]extent) (size uint64) {
	for _, extents := range plan {
		for _, e := range extents {
			if size += uint64(e.Size - e.From); e.To > 0 {
				size -= uint64(e.Size - e.To)
			}
		}
	}
	return size
}

// hull returns the least period that holds all those selected.
func (s *selector) hull() period {
	hull := period{math.MaxUint64, 0}
	for _, p := range s.periods {
		hull = period{min(hull.first, p.first), max(hull.last, p.last)}
	}
	return hull
}

// narrow limits an extent to the selected times, and reports whether anything is left.
func (t *Trace) narrow(e *extent, fromStart bool) (bool, error) {
	hull := t.selected.hull()
	early := func(tsc uint64) bool { return t.instant(tsc+jitter) < hull.first }
	late := func(tsc uint64) bool { return t.instant(tsc) > hull.last }

	first, last, err := t.timesOf(e.Stream)
	if err != nil || first == 0 {
		// A stream without time goes with the one before it.
		return t.selected.hasInstant(t.instant(e.first)), err
	}
	if e.first = first; late(first) || early(last) && !fromStart {
		return false, nil
	}
	if early(first) && !fromStart {
		if e.From, _, err = t.bisect(e.Stream, 0, func(tsc uint64) bool { return !early(tsc) }); err != nil {
			return false, err
		}
		e.From = pt.ChunkStart(e.From)
	}
	if late(last) {
		_, e.To, err = t.bisect(e.Stream, e.From, late)
	}
	return true, err
}

// bisect returns the offset of a PSB whose time has not passed some limit, and
// just beyond one, not much later, whose time has. That may be the stream's end.
func (t *Trace) bisect(stream pt.Stream, from int64, passed func(tsc uint64) bool) (before, beyond int64, err error) {
	before, beyond = from, stream.Size
	for end := stream.Size; end-before > probeSize; {
		middle := before + (end-before)/2
		psb, tsc, err := t.nextTime(stream, middle)
		switch {
		case err != nil:
			return 0, 0, err
		case tsc == 0:
			end = middle
		case passed(tsc):
			end, beyond = middle, psb+1
		default:
			before = psb
		}
	}
	return before, beyond, nil
}

var errStop = errors.New("stop")

// nextTime returns the first TSC from an offset on, or 0, and the PSB before it.
func (t *Trace) nextTime(stream pt.Stream, from int64) (psb int64, tsc uint64, err error) {
	// Every PSB has the time, if any has. Damage may cost a few.
	const patience = 8
	for size := int64(probeSize); ; size *= 8 {
		stream.From, stream.To = from, from+size
		seen := 0
		err := pt.TimedPackets(stream, &t.config, func(at *pt.Located, now uint64) error {
			if at.Kind == packet.PSB && at.Gap == 0 {
				psb, seen = at.Offset-stream.Offset, seen+1
			}
			if tsc = now; tsc != 0 || seen > patience {
				return errStop
			}
			return nil
		})
		if errors.Is(err, errStop) {
			return psb, tsc, nil
		} else if err != nil || stream.To >= stream.Size {
			return 0, 0, err
		}
	}
}

// timesOf returns a stream's first and last TSC, or zeros.
func (t *Trace) timesOf(stream pt.Stream) (first, last uint64, err error) {
	_, first, err = t.nextTime(stream, 0)
	for size := int64(probeSize / 4); err == nil && first != 0 && last == 0; size *= 4 {
		stream.From = max(stream.Size-size, 0)
		err = pt.TimedPackets(stream, &t.config, func(_ *pt.Located, now uint64) error {
			last = now
			return nil
		})
		if stream.From == 0 {
			break
		}
	}
	return first, max(first, last), err
}

// extentInTime returns the recording's first and last instant, whatever is selected.
func (t *Trace) extentInTime() (period, error) {
	whole := period{math.MaxUint64, 0}
	add := func(instant uint64) {
		if instant != 0 {
			whole = period{min(whole.first, instant), max(whole.last, instant)}
		}
	}
	if t.Profile != nil {
		err := surviveShrinking(func() error {
			return t.Profile.read(func(s *perfdata.Sample, _ *image.Space) { add(s.Time) })
		})
		if err != nil {
			return whole, err
		}
	}
	for _, b := range t.Buffers {
		for _, stream := range b.streams {
			first, last, err := t.timesOf(stream)
			if err != nil {
				return whole, err
			}
			add(t.instant(first))
			add(t.instant(last))
		}
	}
	if whole.last == 0 {
		return whole, ErrNoTime
	}
	return whole, nil
}

// HasTime reports whether the trace has timestamps that [Trace.Time] can convert.
func (t *Trace) HasTime() bool {
	if !t.clock.Valid || t.feed != nil {
		return t.feed != nil
	}
	for _, b := range t.Buffers {
		for _, stream := range b.streams {
			if _, tsc, _ := t.nextTime(stream, 0); tsc != 0 {
				return true
			}
		}
	}
	return false
}
