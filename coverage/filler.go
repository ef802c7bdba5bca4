package coverage

import (
	"hash/fnv"
	"math"
	"slices"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/edges"
	"github.com/backtrail/backtrail/pt"
)

// filler adds counts to a bitmap.
type filler struct {
	bitmap []byte

	generation int
	blocks     []blockEnds // by block
	runs       []runEdges  // by run
	inner      []innerEdge
	hashes     []uint32 // scratch

	// The mapping that was last asked about, and what makes its addresses places.
	mapping *image.Mapping
	toPlace uint64
}

// blockEnds holds the places of a block's start, and of its branch if that starts an edge.
type blockEnds struct{ start, branch uint64 }

// innerEdge is an edge inside a run, and how often the run takes it.
type innerEdge struct{ hash, count uint32 }

type runEdges struct {
	first, end uint32 // in filler.inner
	branch     uint64 // of its last block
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

func hit(bitmap []byte, hash uint32, count uint64) {
	cell := &bitmap[uint64(hash)*uint64(len(bitmap))>>32]
	*cell = byte(min(uint64(*cell)+count, math.MaxUint8))
}

func (f *filler) Edge(from *pt.Block, to uint64, in *image.Mapping) {
	hit(f.bitmap, edgeHash(f.place(from.Last(), from.Mapping), f.place(to, in)), 1)
}

func (f *filler) Pairs(g *pt.Graph, pairs []edges.Pair) {
	f.learn(g)
	bitmap := f.bitmap
	for _, p := range pairs {
		r, count := &f.runs[p.Run], min(p.Count, math.MaxUint8)
		for _, edge := range f.inner[r.first:r.end] {
			hit(bitmap, edge.hash, count*uint64(edge.count))
		}
		if r.branch != 0 && p.Next != 0 {
			hit(bitmap, edgeHash(r.branch, f.blocks[p.Next].start), count)
		}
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
		f.hashes = f.hashes[:0]
		for i, next := range path[1:] {
			if branch := f.blocks[path[i]].branch; branch != 0 {
				f.hashes = append(f.hashes, edgeHash(branch, f.blocks[next].start))
			}
		}
		// A long run is mostly loops.
		slices.Sort(f.hashes)
		for i, hash := range f.hashes {
			if i == 0 || hash != f.hashes[i-1] {
				f.inner = append(f.inner, innerEdge{hash: hash})
			}
			f.inner[len(f.inner)-1].count++
		}
		f.runs = append(f.runs, runEdges{uint32(first), uint32(len(f.inner)), f.blocks[path[len(path)-1]].branch})
	}
}
