package pt

import (
	"io"

	"github.com/backtrail/backtrail/image"
)

// Stream is an unbroken sequence of packets.
type Stream struct {
	// Data is read in place if it has a method Packets() []byte that returns all of it.
	Data io.ReaderAt
	Size int64

	// From and, unless it is 0, To limit a [Reader] to the chunks that hold the
	// bytes between them. Those come out exactly as from the whole stream.
	From, To int64

	// Offset is added to the positions that events report.
	Offset int64
	// Lost says that trace data was dropped before this stream.
	Lost bool
	// Reference is a time stamp counter value from about the time of the
	// trace, or 0. It supplies the high bits that TSC packets lack.
	Reference uint64

	// Open and Seen let a trace be decoded in pieces of whole packets, as it is
	// recorded. Open says that another piece follows. That one repeats the last
	// segment of this one, from its PSB on, as its first Seen bytes.
	Open bool
	Seen int64

	// Context says what was running. It is asked again wherever the answer
	// can have changed, from several goroutines at once.
	Context func(Moment) Context

	whole []byte // unless nil, the packets, which are then read in place
}

// Moment is what the trace itself knows about a point in it.
type Moment struct {
	TSC uint64 // 0 if the trace has no time
	CR3 uint64 // 0 if the trace has not said
}

// Context is what was running at some [Moment].
type Context struct {
	Space *image.Space
	// Thread is the caller's own name for the thread.
	Thread int
	// Until, unless 0, is the TSC at which the kernel switches to another thread.
	Until uint64
}

// Detail says how much a [Reader] reports. Less is faster.
type Detail uint8

// The levels of detail. Each includes those before it.
const (
	Counts Detail = iota // totals, gaps and context switches
	Runs                 // runs, and the interrupts and aborts that come between them
	Flow                 // all events but Tick
	Timed                // Tick events too
)

// Config describes the processor that wrote a trace, and how to decode it.
type Config struct {
	Detail Detail
	CPU    CPU
	Clock  Clock

	// Traced reports whether the address filters pass addr, which lies in m or,
	// if m is nil, in no known mapping. It may be nil. Only erratum SKL014 needs it.
	Traced func(addr uint64, m *image.Mapping) bool

	// Remarks says that backtrail made the trace, so its MNT packets are remarks,
	// and no TIP is deferred.
	Remarks bool

	// Workers is the most chunks decoded at once; 0 means one for each core.
	Workers int
}
