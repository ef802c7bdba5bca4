package trace

import (
	"errors"
	"io"
	"runtime"
	"slices"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/pt"
)

// Stretch is a piece of one thread's flow in one address space. It has no
// Switch events, and is valid only during the call that it is passed to.
type Stretch struct {
	pt.Batch
	Thread *Thread
	Buffer *Buffer
	Space  *image.Space
}

// Read decodes the trace, and calls visit, unless that is nil, for each stretch
// until it returns an error. A thread's stretches come in the order that it ran.
// Buffers of threads are read one after another, and those of CPUs merged by time.
// Those of a live trace take turns.
func (t *Trace) Read(detail pt.Detail, visit func(*Stretch) error) (*Summary, error) {
	config := t.config
	config.Detail = detail
	decoder := pt.NewDecoder(config)
	summary := &Summary{}
	if t.feed != nil {
		return summary, t.readLive(decoder, summary, visit)
	}
	return summary, t.follow(t.newCursors(decoder, detail), summary, visit)
}

// follow reads cursors to their ends, and closes their readers.
func (t *Trace) follow(cursors []*cursor, summary *Summary, visit func(*Stretch) error) error {
	for _, c := range cursors {
		defer c.reader.Close()
	}
	var done, total uint64
	if t.options.Progress != nil {
		total = t.Size()
	}
	for len(cursors) > 0 {
		// A cursor that has not begun has time 0, so all begin before any goes on.
		c := cursors[0]
		for _, other := range cursors[1:] {
			if other.time < c.time {
				c = other
			}
		}
		s, err := c.next(t)
		if errors.Is(err, io.EOF) {
			cursors = slices.DeleteFunc(cursors, func(other *cursor) bool { return other == c })
			continue
		}
		if err == nil {
			summary.add(s)
			if visit != nil && len(s.Runs)+len(s.Events) > 0 {
				err = visit(s)
			}
		}
		if err != nil {
			return err
		}
		if done += uint64(s.Bytes); t.options.Progress != nil {
			t.options.Progress(done, total)
		}
	}
	return nil
}

// cursor cuts a reader's batches into stretches.
type cursor struct {
	reader  *pt.Reader
	buffers []*Buffer // by stream
	time    uint64    // of the next stretch

	rest    *pt.Batch // what is left of the current batch, or nil
	skipped uint32    // runs cut from the front of rest
	stretch Stretch
	context pt.Context
	known   bool // context is of the current stream
}

func (t *Trace) newCursors(decoder *pt.Decoder, detail pt.Detail) (cursors []*cursor) {
	groups := [][]*Buffer{nil}
	for _, buffer := range t.Buffers {
		// Counts add up in any order.
		if buffer.CPU >= 0 && detail != pt.Counts {
			groups = append(groups, []*Buffer{buffer})
		} else {
			groups[0] = append(groups[0], buffer)
		}
	}
	for _, group := range groups {
		c := &cursor{}
		var streams []pt.Stream
		for _, buffer := range group {
			streams = append(streams, buffer.streams...)
			c.buffers = append(c.buffers, slices.Repeat([]*Buffer{buffer}, len(buffer.streams))...)
		}
		c.reader = decoder.NewReader(streams...)
		if len(groups) > runtime.GOMAXPROCS(0) {
			c.reader.ReadAhead = 2
		}
		cursors = append(cursors, c)
	}
	return cursors
}

// unknownThread owns the gaps that come before a buffer says what runs.
var unknownThread = &Thread{PID: -1, TID: -1}

// next returns the flow up to the next Switch event or the end of the batch.
func (c *cursor) next(t *Trace) (*Stretch, error) {
	if c.rest == nil {
		batch, err := c.reader.Next()
		if err != nil {
			return nil, err
		}
		c.known = c.known && c.buffers[batch.Stream] == c.stretch.Buffer
		rest := *batch
		c.rest, c.skipped = &rest, 0
	}
	s := &c.stretch
	*s = Stretch{Batch: *c.rest, Buffer: c.buffers[c.rest.Stream], Thread: unknownThread}
	if c.known {
		s.Thread, s.Space = t.turns[c.context.Thread].thread, c.context.Space
	}
	for i := range s.Events {
		event := &s.Events[i]
		event.Index -= c.skipped
		if event.Kind != pt.Switch {
			continue
		}
		c.rest.Runs, c.rest.Events = s.Runs[event.Index:], s.Events[i+1:]
		c.rest.Totals, c.rest.Bytes = pt.Totals{}, 0
		c.skipped += event.Index
		c.context, c.known = s.Contexts[event.Target], true
		time, _ := t.Time(event.TSC)
		c.time = max(time, t.turns[c.context.Thread].start)
		s.Runs, s.Events = s.Runs[:event.Index], s.Events[:i]
		return s, nil
	}
	c.rest = nil
	return s, nil
}
