package trace

import (
	"errors"
	"io"
	"math"

	"github.com/backtrail/backtrail/internal/remark"
	"github.com/backtrail/backtrail/pt"
)

// cursor cuts a reader's batches into stretches.
type cursor struct {
	reader  *pt.Reader  // nil if there is only what is held
	held    []*pt.Batch // come before the reader's
	buffers []*Buffer   // by stream
	extents []extent    // the same, unless the trace is live
	time    uint64      // of the next stretch
	move    uint64      // the TSC of the move that it has paused at, or 0

	rest    *pt.Batch // what is left of the current batch, or nil
	skipped uint32    // runs cut from the front of rest
	stretch Stretch
	context pt.Context
	known   bool    // context is of the current stream
	thread  *Thread // that was visited last, if the buffer is a thread's
	open    bool    // a live trace may bring more

	position Position // where the next stretch to be visited can be read from again, if anywhere
	switched int64    // the offset of the last Switch event
	clipper  clipper

	entering bool       // the next stretch starts at that event
	gapDue   []pt.Event // goes before the stretch, if its thread is back from a lost turn
}

// forever, as a limit on moves, lets a cursor pass them all.
const forever = math.MaxUint64

func newCursor(decoder *pt.Decoder, extents []extent) *cursor {
	c := &cursor{extents: extents}
	var streams []pt.Stream
	for _, e := range extents {
		streams, c.buffers = append(streams, e.Stream), append(c.buffers, e.buffer)
	}
	c.reader = decoder.NewReader(streams...)
	return c
}

func (c *cursor) close() {
	if c.reader != nil {
		c.reader.Close()
		c.reader = nil
	}
}

// hold copies all that the reader has left, and closes it.
func (c *cursor) hold() error {
	defer c.close()
	if c.rest != nil {
		c.rest = c.rest.Clone()
	}
	for c.reader != nil {
		batch, err := c.reader.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		c.held = append(c.held, batch.Clone())
	}
	return nil
}

func (c *cursor) nextBatch() (batch *pt.Batch, err error) {
	switch {
	case len(c.held) > 0:
		batch, c.held[0], c.held = c.held[0], nil, c.held[1:]
		return batch, nil
	case c.reader == nil:
		return nil, io.EOF
	}
	return c.reader.Next()
}

// unknownThread owns the gaps that come before a buffer says what runs.
var unknownThread = &Thread{PID: -1, TID: -1}

// next returns the flow up to the next Switch event or the end of the batch. It
// pauses before a move of the stack pointer whose TSC is later than until.
func (c *cursor) next(t *Trace, until uint64) (*Stretch, error) {
	if c.move = 0; c.rest == nil {
		batch, err := c.nextBatch()
		if err != nil {
			c.stretch.Batch = pt.Batch{} // or every thread that has ended would keep a graph alive
			return nil, err
		}
		c.known = c.known && c.buffers[batch.Stream] == c.stretch.Buffer
		c.notePosition(batch)
		rest := *batch
		c.rest, c.skipped = &rest, 0
	}
	s := &c.stretch
	c.entering = false
	*s = Stretch{Batch: *c.rest, Buffer: c.buffers[c.rest.Stream], Thread: unknownThread, trace: t}
	if c.known {
		s.Thread, s.Space = t.turns[c.context.Thread].thread, c.context.Space
	}
	for i := range s.Events {
		switch event := &s.Events[i]; {
		case event.Kind == pt.Switch:
			c.context, c.known, c.switched, c.entering = s.Contexts[event.Target], true, event.Offset, true
			time, _ := t.Time(event.TSC)
			c.time = max(time, t.turns[c.context.Thread].start)
			return c.cut(i, i+1), nil
		case event.Kind == pt.Remark && event.TSC > until && remark.Header(s.Remark(event)[0]).Kind() == remark.Move:
			c.move = event.TSC
			return c.cut(i, i), nil
		default:
			event.Index -= c.skipped
		}
	}
	c.rest = nil
	return s, nil
}

// cut ends the stretch before one event, and goes on later from another.
func (c *cursor) cut(before, from int) *Stretch {
	s := &c.stretch
	runs := s.Events[before].Index - c.skipped
	c.rest.Runs, c.rest.Events = s.Runs[runs:], s.Events[from:]
	c.rest.Totals, c.rest.Bytes = pt.Totals{}, 0
	c.skipped += runs
	s.Runs, s.Events = s.Runs[:runs], s.Events[:before]
	return s
}
