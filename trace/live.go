package trace

import (
	"errors"
	"runtime"
	"sync/atomic"

	"github.com/backtrail/backtrail/perfdata"
	"github.com/backtrail/backtrail/pt"
	"github.com/backtrail/backtrail/pt/packet"
)

const (
	// minPiece is how much of a thread's trace is worth handing to the decoder.
	minPiece = 64 << 10
	// maxPieces is how many may be waiting or being decoded.
	maxPieces = 4
)

var errNotRead = errors.New("the trace is no longer being read")

// A Feed gives a live trace the recording that backtrail's recorder is making. Pass
// it to record.Run as the Sink, and then call Close; the other methods are the recorder's.
// Its methods must not run at the same time as one another. They block while
// the decoder is behind, so memory stays bounded.
type Feed struct {
	records []perfdata.Record // for the next piece
	threads map[uint32]*feedThread
	tsc     uint64
	running int // threads that have begun and not ended

	waiting atomic.Bool
	pieces  chan piece
	spare   chan []byte
	stopped chan struct{} // closed when reading ends
}

// feedThread is a thread's trace on its way to the decoder.
type feedThread struct {
	pending []byte // from a PSB on
	seen    int    // how much of pending has been sent before
	offset  int64  // of pending

	// The rest belongs to the reading side.
	buffer  *Buffer
	cursor  cursor
	context func(pt.Moment) pt.Context
	// Of the threads with this ID, context knows those from first up to lives.
	first, lives int
}

// piece is some trace, after the records that came before it.
type piece struct {
	records []perfdata.Record
	thread  *feedThread // nil if there are only records
	data    []byte
	stream  pt.Stream
	settled uint64 // with this, all threads' moves up to this TSC have been sent
}

// NewLive returns a trace that is decoded while it is recorded. Its Read method
// must be called once, and returns when the feed has been closed. The trace's
// fields are valid from then on. Of the options, only Workers applies.
func NewLive(options Options) (*Trace, *Feed) {
	f := &Feed{
		threads: map[uint32]*feedThread{},
		pieces:  make(chan piece, maxPieces), spare: make(chan []byte, maxPieces), stopped: make(chan struct{}),
	}
	for range maxPieces {
		f.spare <- nil
	}
	t := &Trace{Records: map[perfdata.Type]uint64{}, feed: f, config: pt.Config{Remarks: true}}
	if t.config.Workers = options.Workers; options.Workers == 0 {
		// The program and the consumer need a core each, and every worker learns the code anew.
		t.config.Workers = min(max(runtime.GOMAXPROCS(0)-2, 1), maxPieces)
	}
	return t, f
}

// Write adds a record, and keeps it.
func (f *Feed) Write(record perfdata.Record) error {
	if _, ok := record.(*perfdata.ItraceStart); ok {
		f.running++
	}
	f.records = append(f.records, record)
	return nil
}

// WriteTrace appends whole packets to the trace of thread tid, whose buffer has that
// index. tsc is the time stamp counter after the last of them. The packets from a
// PSB to its PSBEND must come in one call.
func (f *Feed) WriteTrace(index uint32, tid int32, tsc uint64, packets ...[]byte) error {
	thread := f.threads[index]
	if thread == nil {
		thread = &feedThread{buffer: &Buffer{CPU: -1, TID: tid}}
		f.threads[index] = thread
	}
	f.tsc = tsc
	size := len(thread.pending)
	for _, part := range packets {
		size += len(part)
	}
	if size-thread.seen < minPiece {
		thread.pending = appendAll(thread.pending, packets)
		return nil
	}
	return f.send(thread, packets, false)
}

// EndTrace says that a buffer will get no more packets.
func (f *Feed) EndTrace(index uint32) error {
	defer func() { f.running-- }()
	thread := f.threads[index]
	if thread == nil {
		return nil
	}
	delete(f.threads, index)
	return f.send(thread, nil, true)
}

// Waiting reports whether the decoder needs a call of Settle to go on with some
// thread. Until then, that thread's trace piles up.
func (f *Feed) Waiting() bool { return f.waiting.Load() }

// Settle says that every thread's trace has been written, up to its last switch
// of stack before tsc.
func (f *Feed) Settle(tsc uint64) error {
	f.waiting.Store(false)
	for _, thread := range f.threads {
		if len(thread.pending) > thread.seen {
			if err := f.send(thread, nil, false); err != nil {
				return err
			}
		}
	}
	return f.put(piece{settled: tsc})
}

func (f *Feed) put(p piece) error {
	p.records, f.records = f.records, nil
	select {
	case f.pieces <- p:
		return nil
	case <-f.stopped:
		return errNotRead
	}
}

// Close ends the recording.
func (f *Feed) Close() {
	for index := range f.threads {
		_ = f.EndTrace(index) // Read has the reason
	}
	_ = f.put(piece{})
	close(f.pieces)
}

func appendAll(data []byte, parts [][]byte) []byte {
	for _, part := range parts {
		data = append(data, part...)
	}
	return data
}

// send hands over a thread's trace, and keeps the last segment to begin the next piece.
func (f *Feed) send(thread *feedThread, packets [][]byte, ended bool) error {
	var data []byte
	select {
	case data = <-f.spare:
	case <-f.stopped:
		return errNotRead
	}
	data = appendAll(append(data[:0], thread.pending...), packets)
	p := piece{thread: thread, data: data, stream: pt.Stream{
		Size: int64(len(data)), Offset: thread.offset, Reference: f.tsc, Open: !ended, Seen: int64(thread.seen),
	}}
	if f.running <= 1 {
		p.settled = f.tsc
	}
	last := lastPSB(data)
	thread.pending = append(thread.pending[:0], data[last:]...)
	thread.seen, thread.offset = len(thread.pending), thread.offset+int64(last)
	return f.put(p)
}

// lastPSB returns the index of the last PSB in data, or 0.
func lastPSB(data []byte) (last int) {
	for window := 8 << 10; ; window *= 2 {
		start := max(len(data)-window, 0)
		for from := start; ; from = last + packet.PSBSize {
			i := packet.IndexPSB(data[from:])
			if i < 0 {
				break
			}
			last = from + i
		}
		if last > 0 || start == 0 {
			return last
		}
	}
}
