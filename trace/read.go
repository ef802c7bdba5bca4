package trace

import (
	"errors"
	"io"
	"runtime"
	"slices"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/memcap"
	"github.com/backtrail/backtrail/pt"
)

// Stretch is a piece of one thread's flow in one address space. It has no
// Switch events, and is valid only during the call that it is passed to.
type Stretch struct {
	pt.Batch
	Thread *Thread
	Buffer *Buffer
	Space  *image.Space

	trace *Trace
}

// Read decodes the trace, and calls visit, unless that is nil, for each stretch
// until it returns an error. A thread's stretches come in the order that it ran.
// Buffers of threads are read one after another, and those of CPUs merged by time.
// Those of a live trace take turns.
func (t *Trace) Read(detail pt.Detail, visit func(*Stretch) error) (*Summary, error) {
	r := t.newReading(detail, visit)
	if t.feed != nil {
		return r.summary, r.readLive()
	}
	return r.summary, r.readBuffers(detail)
}

// ReadInterleaved is like Read, but threads take turns so that their switches
// of stack come in the order that they happened. It takes that to follow a
// coroutine from one thread to another.
func (t *Trace) ReadInterleaved(detail pt.Detail, visit func(*Stretch) error) (*Summary, error) {
	if !t.config.Remarks || t.feed != nil {
		return t.Read(detail, visit)
	}
	r := t.newReading(detail, visit)
	return r.summary, r.readInterleaved()
}

// reading is one pass over a trace.
type reading struct {
	*Trace
	decoder     *pt.Decoder
	visit       func(*Stretch) error
	summary     *Summary
	done, total uint64
	paused      pausedCursors
}

func (t *Trace) newReading(detail pt.Detail, visit func(*Stretch) error) *reading {
	config := t.config
	config.Detail = detail
	return &reading{Trace: t, decoder: pt.NewDecoder(config), visit: visit, summary: &Summary{}, total: t.Size()}
}

// step visits a cursor's next stretch. It reports false at the cursor's end.
func (r *reading) step(c *cursor, until uint64) (bool, error) {
	s, err := c.next(r.Trace, until)
	if errors.Is(err, io.EOF) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	if err := memcap.Exhausted(); err != nil {
		return false, err
	}
	r.summary.add(s)
	if r.visit != nil && len(s.Runs)+len(s.Events) > 0 {
		err = r.visit(s)
	}
	if r.done += uint64(s.Bytes); r.options.Progress != nil && s.Bytes > 0 {
		r.options.Progress(r.done, r.total)
	}
	return err == nil, err
}

func (r *reading) readBuffers(detail pt.Detail) error {
	var sequential []*Buffer
	var cursors []*cursor
	for _, buffer := range r.Buffers {
		// Counts add up in any order.
		if buffer.CPU >= 0 && detail != pt.Counts {
			cursors = append(cursors, newCursor(r.decoder, buffer))
		} else {
			sequential = append(sequential, buffer)
		}
	}
	cursors = slices.Insert(cursors, 0, newCursor(r.decoder, sequential...))
	for _, c := range cursors {
		defer c.close()
		if len(cursors) > runtime.GOMAXPROCS(0) {
			c.reader.ReadAhead = 2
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
		if more, err := r.step(c, forever); err != nil {
			return err
		} else if !more {
			cursors = slices.DeleteFunc(cursors, func(other *cursor) bool { return other == c })
		}
	}
	return nil
}
