// Package timeline indexes a trace, and answers questions about any part of it
// without reading the rest.
//
// One pass at the speed of a report divides each thread into pieces that can be
// decoded alone, samples its stack every so many instructions, and notes what
// each call path gained. A place in a thread is the number of instructions before it.
package timeline

import (
	"sort"
	"sync"

	"github.com/backtrail/backtrail/calls"
	"github.com/backtrail/backtrail/internal/rewind"
	"github.com/backtrail/backtrail/pt"
	"github.com/backtrail/backtrail/trace"
)

// Index is what one pass has learned. Its methods may be called at the same time.
type Index struct {
	// Threads are those that ran or have a gap, in the order of their start.
	Threads []*Thread
	// Functions lists all that ran. Results name them by their index here.
	Functions []*calls.Function
	Crashes   []calls.Crash
	Summary   *trace.Summary
	// Unit is what time is counted in. Origin is the recording's time at 0 on the time axis.
	Unit   TimeUnit
	Origin uint64

	trace  *trace.Trace
	nodes  nodes
	epochs []epoch
	// switches says that some thread has gone from one stack to another.
	switches bool

	replaying sync.Mutex // guards the rest
	tracker   *calls.Tracker
	cache     cache
}

// TimeUnit says what a recording knows of time.
type TimeUnit string

// The units of time.
const (
	NoTime      TimeUnit = ""
	Nanoseconds TimeUnit = "ns"
	Ticks       TimeUnit = "ticks" // of the time stamp counter
)

// Thread is one thread's part of an index.
type Thread struct {
	*trace.Thread
	Instructions uint64
	// Depth is that of the deepest stack sampled. Short calls may go deeper.
	Depth int
	Gaps  []Gap

	pieces []piece
	// samples has one at the start of each piece, and one at the end of the thread.
	samples []moment
	clock   clock
}

// Gap is a place where the flow is unknown. Several with one cause and no instruction between them count as one.
type Gap struct {
	At    uint64
	Cause pt.Cause
}

// moment is a thread's stack from a place on.
type moment struct {
	at   uint64
	node nodeID
	// link holds how many calls go on from the moment before, and in its low bits the kind of step.
	link int32
}

const kindBits = 2

func (m *moment) kept() int             { return int(m.link >> kindBits) }
func (m *moment) kind() rewind.StepKind { return rewind.StepKind(m.link & (1<<kindBits - 1)) }

// piece is a part of a thread that can be decoded alone.
type piece struct {
	chunk *chunk
	// skip and size measure what the thread has in the chunk before the piece and
	// in it, as instructions plus events. Unless limited, the piece is all the rest.
	skip, size uint64
	limited    bool
	mark       rewind.Mark
	start, end uint64
	sample     int // the one at its start
	floor      int // how many calls go on through all of it
	epoch      int

	detail *detail // while it is cached
}

// chunk is a part of a buffer. It may hold several threads.
type chunk struct{ from, to trace.Position }

// pieceAt returns the index of the last piece that starts at or before a place.
func (t *Thread) pieceAt(at uint64) int {
	return max(sort.Search(len(t.pieces), func(i int) bool { return t.pieces[i].start > at })-1, 0)
}

// samplesOf returns the samples from the start of a piece to its end, both included.
func (t *Thread) samplesOf(i int) []moment {
	if i+1 < len(t.pieces) {
		return t.samples[t.pieces[i].sample : t.pieces[i+1].sample+1]
	}
	return t.samples[t.pieces[i].sample:]
}

// Axis is a way to measure along a thread.
type Axis uint8

// The axes.
const (
	Instructions Axis = iota // each thread's own
	Time
)

// Extent returns where a thread begins and ends on an axis.
func (t *Thread) Extent(axis Axis) (from, to float64) {
	r := t.ruler(axis)
	return r.before(0), r.after(t.Instructions)
}

// Place returns how many instructions a thread has finished at a point on an axis.
func (t *Thread) Place(axis Axis, x float64) uint64 {
	if axis == Time {
		x = t.clock.place(x)
	}
	return uint64(min(max(x, 0), float64(t.Instructions)))
}
