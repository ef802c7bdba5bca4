package trace

import (
	"cmp"
	"errors"
	"io"
	"slices"
	"sort"

	"github.com/backtrail/backtrail/pt"
)

// lostTurn is a thread's stay on a CPU, of whose trace some is missing from a time on.
type lostTurn struct {
	thread *Thread
	time   uint64
}

// during returns the turns that overlap a time without trace.
func (s *schedule) during(from, to uint64) (lost []lostTurn) {
	first := sort.Search(len(s.slots), func(i int) bool { return s.end(i) > from })
	for _, slot := range s.slots[first:] {
		if slot.start >= to {
			break
		}
		lost = append(lost, lostTurn{slot.thread, max(slot.start, from+1)})
	}
	return lost
}

// end returns when a slot's thread left the CPU.
func (s *schedule) end(slot int) uint64 {
	if slot+1 < len(s.slots) {
		return s.slots[slot+1].since
	}
	return cmp.Or(s.left, forever)
}

// bufferEnds is what a recording tells of trace before and after a CPU's buffer.
type bufferEnds struct {
	lacksStart bool
	// With these, trace is lost if there are turns that the buffer does not reach.
	mayLackStart, mayLackEnd bool
}

// noteLostEnds looks for signs that the CPUs of a perf.data were traced for longer than their buffers show.
func (t *Trace) noteLostEnds(c *contents, h *history, cut bool) {
	snapshot := c.info.IntelPT.Snapshot
	starts, flagged := map[int32]uint64{}, map[int32]bool{}
	for _, piece := range slices.Backward(c.pieces) {
		starts[piece.CPU] = piece.AuxOffset
	}
	if _, perThread := starts[-1]; perThread {
		return
	}
	for _, b := range t.Buffers {
		b.bufferEnds = bufferEnds{starts[b.CPU] > 0, snapshot && !h.own, snapshot || cut}
	}
	for _, loss := range c.losses {
		flagged[loss.CPU] = true
	}
	for cpu, s := range h.cpus {
		if _, traced := starts[cpu]; !traced && (snapshot || cut || flagged[cpu]) {
			t.unbuffered = append(t.unbuffered, s.during(0, forever)...)
		}
	}
}

// turnsOutsideStreams returns the turns before, between and after a CPU's streams.
func (t *Trace) turnsOutsideStreams(b *Buffer) (lost []lostTurn, err error) {
	var from uint64
	missing := b.lacksStart
	for i, stream := range b.streams {
		missing = missing || stream.Lost
		if !missing && len(b.streams) == 1 && !b.mayLackStart && !b.mayLackEnd {
			return lost, nil
		}
		first, last, err := t.timesOf(stream)
		if err != nil {
			return nil, err
		}
		to, ok := t.Time(first)
		if !ok {
			continue
		}
		if missing || i == 0 && b.mayLackStart && b.schedule.end(0) <= to {
			lost = append(lost, b.schedule.during(from, to)...)
		}
		from, _ = t.Time(last)
		missing = false
	}
	if missing || b.mayLackEnd {
		lost = append(lost, b.schedule.during(from, forever)...)
	}
	return lost, nil
}

// lossTracker gives a thread a gap where it comes back from a turn whose trace was
// lost. The decoder's own gap goes only to the thread that last ran on that CPU.
// It must see the stretches of all CPUs in the order of time.
type lossTracker struct {
	*Trace
	threads map[*Thread]*threadLosses
	open    map[*cursor]openGap
}

type threadLosses struct {
	times   []uint64 // of its lost turns that are still ahead, in order
	flowing bool     // it has run since its last gap
}

// openGap is a gap in a stream, after which no flow has come yet.
type openGap struct {
	event  pt.Event
	stream pt.Stream
}

// switchPlace is where a Switch event is.
type switchPlace struct {
	buffer *Buffer
	offset int64
}

func (t *Trace) newLossTracker() (*lossTracker, error) {
	l := &lossTracker{t, map[*Thread]*threadLosses{}, map[*cursor]openGap{}}
	lost := slices.Clone(t.unbuffered)
	for _, b := range t.Buffers {
		if b.schedule != nil {
			turns, err := t.turnsOutsideStreams(b)
			if err != nil {
				return nil, err
			}
			lost = append(lost, turns...)
		}
	}
	l.add(lost)
	return l, nil
}

func (l *lossTracker) of(thread *Thread) *threadLosses {
	if l.threads[thread] == nil {
		l.threads[thread] = &threadLosses{}
	}
	return l.threads[thread]
}

func (l *lossTracker) add(lost []lostTurn) {
	slices.SortFunc(lost, func(a, b lostTurn) int { return cmp.Compare(a.time, b.time) })
	for _, turn := range lost {
		losses := l.of(turn.thread)
		at, _ := slices.BinarySearch(losses.times, turn.time)
		losses.times = slices.Insert(losses.times, at, turn.time)
	}
}

// enter notes that a thread goes on at a time, and records the gap that is due there.
func (l *lossTracker) enter(thread *Thread, time uint64, place switchPlace) {
	losses := l.of(thread)
	passed := sort.Search(len(losses.times), func(i int) bool { return losses.times[i] > time })
	if passed > 0 && losses.flowing {
		l.returnGaps.Store(place, pt.Event{Kind: pt.Gap, Cause: pt.DataLost, Offset: place.offset, TSC: l.tscAt(losses.times[0])})
		losses.flowing = false
	}
	losses.times = losses.times[passed:]
}

// follow takes note of the gaps in the stretch that a cursor has just given.
func (l *lossTracker) follow(c *cursor, s *Stretch) error {
	losses := l.of(s.Thread)
	for runs, event := range s.All() {
		if len(runs) > 0 || event != nil && event.Kind == pt.Interrupt {
			losses.flowing = true
			delete(l.open, c)
		}
		if event == nil || event.Kind != pt.Gap {
			continue
		}
		losses.flowing = false
		switch {
		case event.Cause == pt.DataLost:
			delete(l.open, c) // the turns between streams are known already
		// Where only the code is at fault, a pause of tracing shows each switch, unless the kernel is traced.
		case !event.Cause.IsAboutCode() || l.tracesKernel:
			l.open[c] = openGap{*event, c.extents[s.Stream].Stream}
		}
	}
	if !c.entering {
		return nil
	}
	return l.closeGap(c, c.time)
}

// closeGap notes the turns in a cursor's open gap, if it has one, up to a time or the next PSB.
func (l *lossTracker) closeGap(c *cursor, latest uint64) error {
	gap, open := l.open[c]
	if delete(l.open, c); gap.event.Cause.IsAboutCode() {
		rest := gap // the decoder can see a switch and still be lost
		rest.event.TSC = l.tscAt(latest)
		l.open[c] = rest
	}
	from, timed := l.Time(gap.event.TSC)
	schedule := c.buffers[0].schedule
	if !open || !timed && gap.event.Cause != pt.NoSync {
		return nil
	}
	// With no other turn in between, the decoder's own gap says it all.
	if len(schedule.during(from, latest)) < 2 && timed {
		return nil
	}
	_, tsc, err := l.nextTime(gap.stream, gap.event.Offset-gap.stream.Offset+1)
	if next, ok := l.Time(tsc); ok {
		latest = min(latest, next)
	} else if !timed {
		return err
	}
	l.add(schedule.during(from, latest))
	return err
}

// next is [cursor.next], and also sets the gap that is due before the stretch.
func (r *reading) next(c *cursor, until uint64) (*Stretch, error) {
	if len(c.buffers) == 0 || c.buffers[0].schedule == nil || r.detail == pt.Counts {
		return c.next(r.Trace, until)
	}
	entering, time, offset := c.entering, c.time, c.switched
	s, err := c.next(r.Trace, until)
	if errors.Is(err, io.EOF) && r.losses != nil {
		return nil, cmp.Or(r.losses.closeGap(c, forever), err)
	} else if err != nil {
		return nil, err
	}
	if c.gapDue = nil; entering {
		place := switchPlace{s.Buffer, offset}
		if r.losses != nil {
			r.losses.enter(s.Thread, time, place)
		}
		if gap, due := r.returnGaps.Load(place); due {
			c.gapDue = []pt.Event{gap.(pt.Event)}
		}
	}
	if r.losses != nil {
		err = r.losses.follow(c, s)
	}
	return s, err
}
