package trace

import (
	"errors"
	"sync"

	"github.com/backtrail/backtrail/pt"
)

// Position is a place in a buffer from which [Trace.ReadPart] can read. The zero
// value is none.
type Position struct {
	extent  *extent
	offset  int64
	context pt.Context
	known   bool
}

// Position returns the place at which a stretch begins, if reading can begin there.
// That is so for the first of each buffer, and then about every 256 KiB.
func (s *Stretch) Position() (Position, bool) { return s.position, s.position.extent != nil }

func (c *cursor) notePosition(batch *pt.Batch) {
	if c.extents == nil {
		return
	}
	if offset, ok := c.reader.Resumable(); ok {
		c.position = Position{&c.extents[batch.Stream], offset, c.context, c.known}
	}
}

// partDecoders keep what they have learned of the code from one part to the next.
type partDecoders [pt.Timed + 1]struct {
	once sync.Once
	*pt.Decoder
}

// ReadPart reads one buffer from a position up to a later one, or to its end if
// that is the zero Position. It gives exactly the flow and events that the reading
// which noted those gave between them, but the IDs of runs and blocks are others.
// It may be called from several goroutines at once, and reports no progress.
func (t *Trace) ReadPart(from, to Position, detail pt.Detail, visit func(*Stretch) error) (*Summary, error) {
	if from.extent == nil || to.extent != nil && to.extent.buffer != from.extent.buffer {
		return nil, errors.New("a part must lie between two positions in one buffer")
	}
	decoder := &t.parts[detail]
	decoder.once.Do(func() { decoder.Decoder = t.newDecoder(detail) })
	r := t.newReading(detail, visit)
	r.clips = t.selected.clips()
	extents, err := t.between(from, to)
	if err != nil {
		return nil, err
	}
	c := newCursor(decoder.Decoder, extents)
	defer c.close()
	c.context, c.known, c.stretch.Buffer = from.context, from.known, from.extent.buffer
	c.clipper.skipped = from.offset > 0 || from.extent.index > 0
	for {
		if more, err := r.step(c, forever); !more {
			return r.summary, err
		}
	}
}

func (t *Trace) between(from, to Position) (extents []extent, err error) {
	buffer, first := from.extent.buffer, from.extent.first
	for i := from.extent.index; i < len(buffer.streams); i++ {
		e, needed := extent{Stream: buffer.streams[i], buffer: buffer, index: i, first: first}, true
		if len(t.selected.periods) > 0 {
			if needed, err = t.narrow(&e, false); err != nil {
				return nil, err
			}
		}
		if first = e.first; i == from.extent.index {
			e.From = from.offset
		}
		if to.extent != nil && i >= to.extent.index {
			if e.To = to.offset; i > to.extent.index || e.To <= e.From {
				break
			}
		}
		if needed {
			extents = append(extents, e)
		}
	}
	return extents, nil
}
