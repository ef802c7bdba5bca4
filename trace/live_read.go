package trace

import (
	"bytes"
	"errors"

	"github.com/backtrail/backtrail/perfdata"
	"github.com/backtrail/backtrail/pt"
)

// readLive applies records only between pieces, while no decoder runs, so the
// history needs no lock.
func (t *Trace) readLive(decoder *pt.Decoder, summary *Summary, visit func(*Stretch) error) error {
	feed := t.feed
	select {
	case <-feed.stopped:
		return errors.New("a live trace can be read only once")
	default:
		defer close(feed.stopped)
	}
	h := newHistory(newCatalog(nil, nil))
	for p := range feed.pieces {
		t.applyLive(h, p.records)
		if p.thread == nil {
			continue
		}
		c := t.resume(p.thread, h)
		p.stream.Data, p.stream.Context = bytes.NewReader(p.data), p.thread.context
		c.reader = decoder.NewReader(p.stream)
		err := t.follow([]*cursor{c}, summary, visit)
		if err != nil {
			return err
		}
		feed.spare <- p.data
	}
	return nil
}

func (t *Trace) applyLive(h *history, records []perfdata.Record) {
	for _, record := range records {
		t.noteRecord(record)
		switch r := record.(type) {
		case *perfdata.AuxtraceInfo:
			t.clock = r.IntelPT.Clock
		case *perfdata.Binary:
			h.catalog.addBinary(r)
		case *perfdata.Symbols:
			h.addNames(r)
		default:
			h.own = t.Engine != ""
			h.apply(record)
		}
	}
	t.modules = h.catalog.modules
}

// resume prepares for the next piece of a thread's trace.
func (t *Trace) resume(thread *feedThread, h *history) *cursor {
	if thread.context == nil {
		t.Buffers = append(t.Buffers, thread.buffer)
		thread.cursor.buffers = []*Buffer{thread.buffer}
	}
	if lives := len(h.threads[thread.buffer.TID]); thread.context == nil || lives != thread.lives {
		thread.context, thread.lives = t.contextOf(thread.buffer, h), lives
	}
	return &thread.cursor
}
