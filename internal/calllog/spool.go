package calllog

import (
	"context"
	"io"
	"sync"
	"time"
)

// A spool writes from a goroutine of its own: in large pieces while there is much,
// and else after a short delay. Pieces are whole lines.
type spool struct {
	ctx    context.Context
	mutex  sync.Mutex
	change sync.Cond
	buf    []byte
	due    bool
	closed bool
	err    error
	done   chan struct{}
	timer  *time.Timer
}

const (
	spoolDelay = 20 * time.Millisecond
	spoolPiece = 256 << 10
)

func newSpool(ctx context.Context, w io.Writer) *spool {
	s := &spool{ctx: ctx, done: make(chan struct{})}
	s.change.L = &s.mutex
	s.timer = time.AfterFunc(spoolDelay, s.hurry)
	context.AfterFunc(ctx, s.hurry)
	go s.run(w)
	return s
}

func (s *spool) hurry() {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.due = true
	s.change.Broadcast()
}

func (s *spool) run(w io.Writer) {
	defer close(s.done)
	s.mutex.Lock()
	defer s.mutex.Unlock()
	for piece := []byte(nil); s.err == nil && (!s.closed || len(s.buf) > 0); {
		if len(s.buf) == 0 || !s.due && !s.closed {
			s.change.Wait()
			continue
		}
		piece, s.buf, s.due = s.buf, piece[:0], false
		s.change.Broadcast()
		s.mutex.Unlock()
		_, err := w.Write(piece)
		s.mutex.Lock()
		s.err = err
	}
	s.change.Broadcast()
}

func (s *spool) write(line []byte) error {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	for len(s.buf) >= spoolPiece && s.err == nil && s.ctx.Err() == nil {
		s.due = true
		s.change.Broadcast()
		s.change.Wait()
	}
	if len(s.buf) == 0 {
		s.timer.Reset(spoolDelay)
	}
	s.buf = append(s.buf, line...)
	return s.err
}

func (s *spool) close() error {
	s.mutex.Lock()
	s.closed = true
	s.mutex.Unlock()
	s.hurry()
	<-s.done
	return s.err
}
