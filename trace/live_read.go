package trace

import (
	"bytes"
	"errors"
	"runtime"
	"time"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/perfdata"
)

// readLive applies records only between pieces, while no decoder runs, so the
// history needs no lock.
func (r *reading) readLive() error {
	feed := r.feed
	select {
	case <-feed.stopped:
		return errors.New("a live trace can be read only once")
	default:
		defer close(feed.stopped)
	}
	h := newHistory(newCatalog(nil, image.Finder{}))
	r.lives = h.threads
	var settled uint64
	for p := range feed.pieces {
		r.applyLive(h, p.records)
		settled = max(settled, p.settled)
		if p.thread != nil {
			if err := r.readPiece(p, r.resume(p.thread, h), settled); err != nil {
				return err
			}
			r.Duration = max(r.Duration, time.Duration(r.clock.Time(p.stream.Reference)))
			feed.spare <- p.data
		}
		if err := r.resumePaused(settled); err != nil {
			return err
		}
		feed.waiting.Store(len(r.paused) > 0)
	}
	return r.resumePaused(forever)
}

// inPlace is data that the decoder need not copy.
type inPlace struct {
	*bytes.Reader
	packets []byte
}

func (p inPlace) Packets() []byte { return p.packets }

// readPiece decodes all of a piece. What comes after a move that has to wait is held.
func (r *reading) readPiece(p piece, c *cursor, settled uint64) error {
	p.stream.Data, p.stream.Context = inPlace{bytes.NewReader(p.data), p.data}, p.thread.context
	c.reader, c.open = r.decoder.NewReader(p.stream), p.stream.Open
	defer c.close()
	if runtime.GOMAXPROCS(0) <= 2 && r.config.Workers == 1 {
		c.reader.ReadAhead = 0 // the program has the other core, so handing work over would only cost
	}
	if c.move == 0 {
		if err := r.run(c, settled); err != nil {
			return err
		}
	}
	return c.hold()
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
	tid := thread.buffer.TID
	lives := h.threads[tid]
	if thread.context == nil {
		// The buffer is that of the latest thread with its ID.
		thread.first = max(len(lives)-1, 0)
		for thread.first > 0 && lives[thread.first].first != nil {
			thread.first--
		}
		t.Buffers = append(t.Buffers, thread.buffer)
		thread.cursor.buffers = []*Buffer{thread.buffer}
	}
	if thread.context == nil || len(lives) != thread.lives {
		thread.context, thread.lives = t.contextBy(thread.buffer, scheduleOfLives(tid, lives[thread.first:]), h), len(lives)
	}
	return &thread.cursor
}
