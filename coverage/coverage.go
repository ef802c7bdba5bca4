// Package coverage turns Intel PT traces into the edge bitmap that fuzzers such
// as AFL steer by.
//
// An edge is a conditional branch, an indirect jump or call, or a return, together
// with the instruction that ran next. Where a branch leaves traced code, that is
// the instruction at which tracing resumes. Both ends are known by their module's
// name and their address in its file, so an edge has the same place in the bitmap
// wherever the module is loaded, and interrupts add no edges.
//
// The decoder's memoised runs of blocks are counted, and each run's edges are
// added to the bitmap once, however often it ran.
package coverage

import (
	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/edges"
	"github.com/backtrail/backtrail/pt"
)

// Options describe how the traces were made. The zero value suits most.
type Options struct {
	// CPU and Traced are as in [pt.Config].
	CPU    pt.CPU
	Traced func(addr uint64, m *image.Mapping) bool
}

// Decoder fills bitmaps, and keeps what it has learned of the code from one trace
// to the next. It is not safe for concurrent use: give each core its own.
type Decoder struct {
	decoder *pt.SerialDecoder
	counter *edges.Counter
	filler  filler

	space  *image.Space
	thread edges.Thread
	gaps   Gaps
}

// Gaps tells of the parts of a trace that could not be followed, whose edges are missing.
type Gaps struct {
	Count int
	First pt.Cause // 0 if there are none
}

// NewDecoder returns a decoder that knows no code yet.
func NewDecoder(options Options) *Decoder {
	d := &Decoder{}
	d.counter = edges.NewCounter(&d.filler)
	d.decoder = pt.NewSerialDecoder(pt.Config{Detail: pt.Runs, CPU: options.CPU, Traced: options.Traced}, d.add)
	return d
}

// Fill adds one to a byte of bitmap, up to 255, for each time that the trace took
// an edge. It does not clear bitmap first, which may have any length up to 4 GiB.
//
// packets is a raw trace, and space holds the code that it ran. Pass the same
// mappings for as long as the code stays where it is: then Fill allocates only
// while it is learning a way through the code.
func (d *Decoder) Fill(bitmap, packets []byte, space *image.Space) Gaps {
	if len(bitmap) == 0 {
		bitmap = make([]byte, 1)
	}
	d.filler.bitmap, d.space, d.thread, d.gaps = bitmap, space, edges.Thread{}, Gaps{}
	d.decoder.Decode(packets, space)
	d.counter.Flush()
	d.filler.bitmap = nil
	return d.gaps
}

func (d *Decoder) add(b *pt.Batch) {
	for i := range b.Events {
		if event := &b.Events[i]; event.Kind == pt.Gap {
			if d.gaps.Count++; d.gaps.First == 0 {
				d.gaps.First = event.Cause
			}
		}
	}
	d.counter.Add(b, d.space, &d.thread)
}
