package trace

import (
	"errors"
	"io"
	"runtime"
	"slices"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/memcap"
	"github.com/backtrail/backtrail/internal/tally"
	"github.com/backtrail/backtrail/pt"
)

// Stretch is a piece of one thread's flow in one address space. It has no
// Switch events, and is valid only during the call that it is passed to.
type Stretch struct {
	pt.Batch
	Thread *Thread
	Buffer *Buffer
	Space  *image.Space

	// Midway says that the flow just before this stretch was left out.
	Midway bool
	// Outside says that the stretch is not selected. Only [Trace.ReadAround] gives such.
	Outside bool
	// Ended holds other threads, which have had their last stretch and are not among the
	// trace's Crashes. It lets a reader free memory, and may leave some out.
	Ended []*Thread

	trace    *Trace
	position Position
}

// Split returns what comes before one of the stretch's events, with no runs after
// the event before that, and the rest.
func (s *Stretch) Split(event int) (head, tail Stretch) {
	head, tail = *s, *s
	var runs uint32
	if event > 0 {
		runs = s.Events[event-1].Index
	}
	head.Runs, head.Events, tail.Runs, tail.Events = s.Runs[:runs], s.Events[:event], s.Runs[runs:], s.Events[event:]
	tail.Totals, tail.Bytes, tail.Midway, tail.position = pt.Totals{}, 0, false, Position{}
	tail.Ended = nil
	tail.Events = slices.Clone(tail.Events)
	for i := range tail.Events {
		tail.Events[i].Index -= runs
	}
	return head, tail
}

// Clone returns a copy that stays valid.
func (s *Stretch) Clone() *Stretch {
	c, batch := *s, s.Batch
	// Remarks are the batch's, and many stretches may share that.
	if !slices.ContainsFunc(s.Events, func(e pt.Event) bool { return e.Kind == pt.Remark }) {
		batch = pt.Batch{Stream: s.Stream, Bytes: s.Bytes, Totals: s.Totals, Runs: s.Runs, Events: s.Events, Graph: s.Graph}
	}
	c.Batch = *batch.Clone()
	return &c
}

// Read decodes the trace, and calls visit, unless that is nil, for each stretch
// until it returns an error. A thread's stretches come in the order that it ran.
// Buffers of threads are read one after another, and those of CPUs merged by time.
// Those of a live trace take turns. With a [Selection], there may be more detail
// than was asked for.
func (t *Trace) Read(detail pt.Detail, visit func(*Stretch) error) (*Summary, error) {
	return t.newReading(detail, visit).read(false)
}

// ReadInterleaved is like Read, but threads take turns so that their switches
// of stack come in the order that they happened. It takes that to follow a
// coroutine from one thread to another.
func (t *Trace) ReadInterleaved(detail pt.Detail, visit func(*Stretch) error) (*Summary, error) {
	return t.newReading(detail, visit).read(true)
}

// ReadAround is like Read or ReadInterleaved, but also gives the stretches around the
// selected ones that were decoded on the way. Those tell how the selected ones
// begin and end, and are marked Outside.
func (t *Trace) ReadAround(detail pt.Detail, interleaved bool, visit func(*Stretch) error) (*Summary, error) {
	r := t.newReading(detail, visit)
	r.around = true
	return r.read(interleaved)
}

// reading is one pass over a trace.
type reading struct {
	*Trace
	detail      pt.Detail // as asked for
	decoder     *pt.Decoder
	visit       func(*Stretch) error
	summary     *Summary
	done, total uint64
	paused      pausedCursors
	losses      *lossTracker // nil unless CPUs are merged

	around  bool
	clips   bool   // stretches must be held against the selection
	found   bool   // something was inside it
	begins  uint64 // the instant before which trace is skipped, or 0
	met     map[*Thread]bool
	ended   []*Thread // for the next stretch
	counter tally.Counter
}

func (t *Trace) newReading(detail pt.Detail, visit func(*Stretch) error) *reading {
	return &reading{Trace: t, detail: detail, visit: visit, summary: &Summary{}, met: map[*Thread]bool{}}
}

// newDecoder gives as much detail as it takes to tell what is selected.
func (t *Trace) newDecoder(detail pt.Detail) *pt.Decoder {
	config := t.config
	if config.Detail = detail; len(t.selected.periods) > 0 {
		config.Detail = pt.Timed
	} else if t.selected.shared {
		config.Detail = max(detail, pt.Flow)
	}
	return pt.NewDecoder(config)
}

func (r *reading) read(interleaved bool) (*Summary, error) {
	if r.decoder = r.newDecoder(r.detail); r.feed != nil {
		return r.summary, r.readLive()
	}
	whole := r.around && r.selected.WholeStacks && r.detail != pt.Counts
	plan, err := r.plan(whole)
	if err != nil {
		return r.summary, err
	}
	r.total, r.clips = sizeOf(plan), r.selected.clips() || whole
	if interleaved && r.config.Remarks {
		err = r.readInterleaved(plan)
	} else {
		err = r.readBuffers(plan)
	}
	if !r.clips {
		r.summary.Bytes = r.total
	} else if err == nil && !r.found {
		r.warnOfNothing()
	}
	return r.summary, err
}

// step visits a cursor's next stretch. It reports false at the cursor's end.
func (r *reading) step(c *cursor, until uint64) (bool, error) {
	switched := c.switched
	s, err := r.next(c, until)
	if errors.Is(err, io.EOF) {
		if r.leaveExtent(&c.clipper); !c.open {
			r.endThread(c)
		}
		return false, nil
	} else if err != nil {
		return false, err
	}
	if err := memcap.Exhausted(); err != nil {
		return false, err
	}
	bytes := uint64(s.Bytes)
	if r.clips {
		err = r.clip(c, s, switched)
	} else {
		r.summary.add(s)
		err = r.deliver(c, s)
	}
	if r.done += bytes; r.options.Progress != nil && bytes > 0 && r.total > 0 {
		r.options.Progress(min(r.done, r.total), r.total)
	}
	return err == nil, err
}

func (r *reading) deliver(c *cursor, s *Stretch) error {
	if c.gapDue != nil {
		s.Events, c.gapDue = append(c.gapDue, s.Events...), nil
	}
	if r.visit == nil || len(s.Runs)+len(s.Events) == 0 {
		return nil
	}
	s.position, s.Midway = c.position, c.clipper.skipped
	c.position, c.clipper.skipped = Position{}, false
	if r.clips && s.Buffer.CPU >= 0 && !r.met[s.Thread] {
		// It may have run on any CPU before.
		r.met[s.Thread], s.Midway = true, s.Midway || s.Thread.born < r.begins
	}
	if s.Thread != c.thread && s.Buffer.TID >= 0 {
		r.endThread(c)
		c.thread = s.Thread
	}
	s.Ended, r.ended = r.ended, nil
	return r.visit(s)
}

func (r *reading) readBuffers(plan [][]extent) error {
	var sequential []extent
	var cursors []*cursor
	for _, extents := range plan {
		// Counts add up in any order.
		if extents[0].buffer.CPU >= 0 && r.detail != pt.Counts {
			cursors = append(cursors, newCursor(r.decoder, extents))
		} else {
			sequential = append(sequential, extents...)
		}
	}
	cursors = slices.Insert(cursors, 0, newCursor(r.decoder, sequential))
	for _, c := range cursors {
		defer c.close()
		if len(cursors) > runtime.GOMAXPROCS(0) {
			c.reader.ReadAhead = 2
		}
	}
	var exits []lastExit
	if len(cursors) > 1 {
		exits = r.lastExits()
		var err error
		if r.losses, err = r.newLossTracker(); err != nil {
			return err
		}
	}
	for len(cursors) > 0 {
		// A cursor that has not begun has time 0, so all begin before any goes on.
		c := cursors[0]
		for _, other := range cursors[1:] {
			if other.time < c.time {
				c = other
			}
		}
		for ; len(exits) > 0 && exits[0].time < c.time; exits = exits[1:] {
			r.noteEnded(exits[0].thread)
		}
		if more, err := r.step(c, forever); err != nil {
			return err
		} else if !more {
			cursors = slices.DeleteFunc(cursors, func(other *cursor) bool { return other == c })
		}
	}
	return nil
}
