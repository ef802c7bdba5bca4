// Package spool writes from a goroutine of its own, so that a slow reader does
// not hold up a traced program.
package spool

import (
	"context"
	"io"
	"os"
	"sync"
	"time"
)

const (
	// delay is how long a little output waits for more.
	delay = 20 * time.Millisecond
	// A pipe takes a small piece whole or not at all, so it is known what a reader has got.
	smallPiece, largePiece = 4096, 256 << 10
	// Limit is how much waits in memory for a reader that nothing else waits for.
	Limit = 16 << 20
)

// A Spool writes whole records: in large pieces while there is much, and else after a short delay.
type Spool struct {
	to        io.Writer
	pieceSize int
	waiting   context.Context // Add waits for the reader until it is done; nil if it never does
	timer     *time.Timer
	progress  chan struct{} // gets a value after each write
	done      chan struct{}

	mutex   sync.Mutex
	change  sync.Cond
	pieces  []piece // the first may be being written
	spare   []byte
	size    int
	writing bool
	full    bool
	due     bool
	closed  bool
	gaveUp  bool
	err     error
}

type piece struct {
	bytes []byte
	count int
}

// New returns a spool that never waits for w. Its user must drop what comes while it is [Spool.Full].
func New(w io.Writer) *Spool { return start(&Spool{to: w, pieceSize: smallPiece}) }

// NewWaiting returns a spool that loses nothing: until ctx is done, Add waits for a slow w.
func NewWaiting(ctx context.Context, w io.Writer) *Spool {
	s := start(&Spool{to: w, pieceSize: largePiece, waiting: ctx})
	context.AfterFunc(ctx, s.hurry)
	return s
}

func start(s *Spool) *Spool {
	s.progress, s.done, s.change.L = make(chan struct{}, 1), make(chan struct{}), &s.mutex
	s.timer = time.AfterFunc(delay, s.hurry)
	go s.run()
	return s
}

// Target returns the writer that the spool writes to.
func (s *Spool) Target() io.Writer { return s.to }

func (s *Spool) hurry() {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.due = true
	s.change.Broadcast()
}

func (s *Spool) run() {
	defer close(s.done)
	s.mutex.Lock()
	defer s.mutex.Unlock()
	defer s.change.Broadcast()
	for s.err == nil && !s.gaveUp && (!s.closed || len(s.pieces) > 0) {
		if len(s.pieces) == 0 || len(s.pieces) == 1 && !s.due && !s.closed {
			s.change.Wait()
		} else if s.awaitRoom() {
			s.writePiece()
		}
	}
}

// awaitRoom spares us a write that would still be under way when Close gives up.
func (s *Spool) awaitRoom() bool {
	if file, ok := s.to.(*os.File); ok && s.waiting == nil {
		s.mutex.Unlock()
		ok = isWritable(file, 5*delay)
		s.mutex.Lock()
		return ok && !s.gaveUp
	}
	return true
}

func (s *Spool) writePiece() {
	bytes := s.pieces[0].bytes
	s.writing, s.due = true, s.due && len(s.pieces) > 1
	s.mutex.Unlock()
	_, err := s.to.Write(bytes)
	s.mutex.Lock()
	s.pieces[0] = piece{}
	s.pieces, s.spare, s.size, s.writing, s.err = s.pieces[1:], bytes[:0], s.size-len(bytes), false, err
	s.change.Broadcast()
	select {
	case s.progress <- struct{}{}:
	default:
	}
}

// Full reports whether the reader has fallen behind by Limit, and not yet made up half of that.
func (s *Spool) Full() bool {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.full = s.waiting == nil && s.err == nil && (s.size >= Limit || s.full && s.size > Limit/2)
	return s.full
}

// Add copies a record that stands for count things. It returns the error of an earlier write.
func (s *Spool) Add(record []byte, count int) error {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	for s.waiting != nil && len(s.pieces) > 2 && s.err == nil && s.waiting.Err() == nil {
		s.change.Wait()
	}
	if s.err != nil {
		return s.err
	}
	if n := len(s.pieces); n == 0 || n == 1 && s.writing || len(s.pieces[n-1].bytes)+len(record) > s.pieceSize {
		if s.spare == nil {
			s.spare = make([]byte, 0, smallPiece)
		}
		s.pieces, s.spare = append(s.pieces, piece{bytes: s.spare}), nil
		if n == 0 || n == 1 && s.writing {
			s.timer.Reset(delay)
		} else {
			s.change.Broadcast()
		}
	}
	last := &s.pieces[len(s.pieces)-1]
	last.bytes, last.count, s.size = append(last.bytes, record...), last.count+count, s.size+len(record)
	return nil
}

// Write adds p, unless the spool is full.
func (s *Spool) Write(p []byte) (int, error) {
	if s.Full() {
		return len(p), nil
	}
	return len(p), s.Add(p, 0)
}

// Close waits until all is written. A spool from [New] gives up when the reader takes
// nothing for as long as patience, or when ctx is done, and returns the count of what is left.
func (s *Spool) Close(ctx context.Context, patience time.Duration) (left int, err error) {
	s.mutex.Lock()
	s.closed = true
	s.mutex.Unlock()
	s.hurry()
	if s.waiting != nil {
		<-s.done
	}
	for more := true; more; {
		select {
		case <-s.progress:
			continue
		case <-s.done:
		case <-ctx.Done():
		case <-time.After(patience):
		}
		more = false
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.gaveUp = true
	if s.writing { // it has room, and so ends at once
		s.mutex.Unlock()
		select {
		case <-s.done:
		case <-time.After(5 * delay):
		}
		s.mutex.Lock()
	}
	for _, p := range s.pieces {
		left += p.count
	}
	return left, s.err
}
