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
	"hash/fnv"
	"math"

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
	d.decoder = pt.NewSerialDecoder(pt.Config{Detail: pt.Flow, CPU: options.CPU, Traced: options.Traced}, d.add)
	return d
}

// Fill adds one to a byte of bitmap, up to 255, for each time that the trace took
// an edge. It does not clear bitmap first, which may have any length up to 4 GiB.
//
// packets is a raw trace, and space holds the code that it ran. Pass the same
// mappings for as long as the code stays where it is: then Fill allocates only
// when a trace reaches something new.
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

// filler adds counts to a bitmap.
type filler struct {
	bitmap []byte

	generation int
	blocks     []blockEnds // by block
	runs       []runEdges  // by run
	inner      []uint32    // the hashes of the edges inside runs

	// The mapping that was last asked about, and what makes its addresses places.
	mapping *image.Mapping
	toPlace uint64
}

// blockEnds holds the places of a block's start, and of its branch if that starts an edge.
type blockEnds struct{ start, branch uint64 }

type runEdges struct {
	first, end uint32 // in filler.inner
	last       pt.BlockID
}

// moduleSeed spreads modules over the numbers that stand for places.
func moduleSeed(name string) uint64 {
	h := fnv.New64a()
	h.Write([]byte(name))
	return h.Sum64()
}

// place returns a number for an address that doesn't depend on where its module
// is loaded. All addresses outside known code are one place.
func (f *filler) place(addr uint64, m *image.Mapping) uint64 {
	if m == nil {
		return 0
	}
	if m != f.mapping {
		f.mapping, f.toPlace = m, moduleSeed(m.Module.Name())-m.Bias()
	}
	return addr + f.toPlace
}

func edgeHash(from, to uint64) uint32 {
	h := from * 0x9e3779b97f4a7c15
	h = (h ^ h>>32 + to) * 0xd6e8feb86659fd93
	return uint32((h ^ h>>32) * 0xd6e8feb86659fd93 >> 32)
}

func (f *filler) hit(hash uint32, count uint64) {
	cell := &f.bitmap[uint64(hash)*uint64(len(f.bitmap))>>32]
	*cell = byte(min(uint64(*cell)+count, math.MaxUint8))
}

func (f *filler) Edge(from *pt.Block, to uint64, in *image.Mapping) {
	f.hit(edgeHash(f.place(from.Last(), from.Mapping), f.place(to, in)), 1)
}

func (f *filler) Run(g *pt.Graph, run pt.RunID, next pt.BlockID, count uint64) {
	if g.Generation != f.generation || len(f.runs) < g.NumRuns() {
		f.learn(g)
	}
	r := &f.runs[run]
	for _, hash := range f.inner[r.first:r.end] {
		f.hit(hash, count)
	}
	if branch := f.blocks[r.last].branch; branch != 0 && next != 0 {
		f.hit(edgeHash(branch, f.blocks[next].start), count)
	}
}

// learn works out the edges of the runs that are new in a graph.
func (f *filler) learn(g *pt.Graph) {
	if g.Generation != f.generation || f.runs == nil {
		f.generation, f.blocks, f.runs, f.inner = g.Generation, make([]blockEnds, 1), make([]runEdges, 1), nil
	}
	for id := len(f.blocks); id < g.NumBlocks(); id++ {
		b := g.Block(pt.BlockID(id))
		ends := blockEnds{start: f.place(b.Addr, b.Mapping)}
		if edges.Decides(b) {
			ends.branch = f.place(b.Last(), b.Mapping)
		}
		f.blocks = append(f.blocks, ends)
	}
	for id := len(f.runs); id < g.NumRuns(); id++ {
		path, first := g.Path(pt.RunID(id)), len(f.inner)
		for i, next := range path[1:] {
			if branch := f.blocks[path[i]].branch; branch != 0 {
				f.inner = append(f.inner, edgeHash(branch, f.blocks[next].start))
			}
		}
		f.runs = append(f.runs, runEdges{uint32(first), uint32(len(f.inner)), path[len(path)-1]})
	}
}
