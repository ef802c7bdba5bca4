// Package edges counts how often each block of a trace ran, and where the
// branches led whose outcome the code doesn't tell.
//
// The decoder gives runs of blocks. The edges inside a run are the same each
// time, and only that from its last block can vary. So a [Counter] counts pairs
// of a run and the block after it, with one look-up for each run and no test of
// its kind, and what a pair stands for is worked out once, at the end.
package edges

import (
	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/pt"
)

// Decides reports whether a block ends in a branch that starts an edge: a
// conditional one, an indirect one or a return.
func Decides(b *pt.Block) bool { return b.Exit >= pt.ExitConditional && b.Exit != pt.ExitFar }

// Sink takes a counter's results.
type Sink interface {
	// Run says that a run was followed count times by the block next. If that is 0,
	// any edge from the run's last block is passed to Edge instead.
	Run(g *pt.Graph, run pt.RunID, next pt.BlockID, count uint64)
	// Edge says that a branch led once to an address in a mapping, which may be nil.
	Edge(from *pt.Block, to uint64, in *image.Mapping)
}

// Thread is the last branch of a thread, while it is not known where that led.
type Thread struct{ open *pt.Block }

// Arrive says where the thread has come to, which is 0 if that is unknown.
func (t *Thread) Arrive(sink Sink, to uint64, in *image.Mapping) {
	if t.open != nil && to != 0 {
		sink.Edge(t.open, to, in)
	}
	t.open = nil
}

// Leave says that the thread has run a block.
func (t *Thread) Leave(b *pt.Block) {
	if Decides(b) {
		t.open = b
	}
}

// Breaks reports whether the code after an event may be another than the last branch led to.
func Breaks(event *pt.Event) bool {
	return event.Kind == pt.Interrupt || event.Kind == pt.Abort || event.Kind == pt.Gap
}

// Counter counts the batches of one [pt.Graph] slot.
type Counter struct {
	sink  Sink
	graph pt.Graph
	first []pt.BlockID // by run

	pairs []pair // a hash table, with linear probing
	shift uint8
	used  []uint32 // indexes into pairs, in order of arrival
}

type pair struct{ key, count uint64 }

// NewCounter returns a counter that has counted nothing.
func NewCounter(sink Sink) *Counter {
	const initialBits = 10
	return &Counter{sink: sink, first: make([]pt.BlockID, 1), pairs: make([]pair, 1<<initialBits), shift: 64 - initialBits}
}

// Add counts a thread's next batch, which was read at [pt.Flow] detail. A branch
// that leaves traced code leads to where tracing resumes.
func (c *Counter) Add(b *pt.Batch, space *image.Space, thread *Thread) {
	done := uint32(0)
	for i := range b.Events {
		if event := &b.Events[i]; Breaks(event) {
			c.AddRuns(&b.Graph, b.Runs[done:event.Index], thread)
			thread.Arrive(c.sink, event.IP, space.Find(event.IP))
			done = event.Index
		}
	}
	c.AddRuns(&b.Graph, b.Runs[done:], thread)
}

func (c *Counter) follow(g *pt.Graph) {
	if g.Generation != c.graph.Generation {
		c.Flush()
		c.first = c.first[:1]
	}
	// Batches can come in another order than they were made in.
	if len(c.first) == 1 || g.NumRuns() > len(c.first) {
		c.graph = *g
	}
	for run := len(c.first); run < g.NumRuns(); run++ {
		c.first = append(c.first, g.Path(pt.RunID(run))[0])
	}
}

// AddRuns counts runs that a thread executed with no break between them.
func (c *Counter) AddRuns(g *pt.Graph, runs []pt.RunID, thread *Thread) {
	if len(runs) == 0 {
		return
	}
	c.follow(g)
	start, last := c.graph.Block(c.first[runs[0]]), runs[len(runs)-1]
	thread.Arrive(c.sink, start.Addr, start.Mapping)
	for runs = c.countKnown(runs); len(runs) > 1; runs = c.countKnown(runs[1:]) {
		c.count(pairKey(runs[0], c.first[runs[1]]))
	}
	c.count(pairKey(last, 0))
	path := c.graph.Path(last)
	thread.Leave(c.graph.Block(path[len(path)-1]))
}

func pairKey(run pt.RunID, next pt.BlockID) uint64 { return uint64(run)<<32 | uint64(next) }

func home(key uint64, shift uint8) uint64 { return key * 0x9e3779b97f4a7c15 >> (shift & 63) }

// countKnown is the hot loop. It returns the runs from the first whose pair is
// not in its home slot, or else the last run.
func (c *Counter) countKnown(runs []pt.RunID) []pt.RunID {
	first, pairs, shift := c.first, c.pairs, c.shift
	for i, next := range runs[1:] {
		key := pairKey(runs[i], first[next])
		p := &pairs[home(key, shift)]
		if p.key != key {
			return runs[i:]
		}
		p.count++
	}
	return runs[len(runs)-1:]
}

func (c *Counter) find(key uint64) uint32 {
	mask := uint32(len(c.pairs) - 1)
	for i := uint32(home(key, c.shift)); ; i = (i + 1) & mask {
		if found := c.pairs[i].key; found == key || found == 0 {
			return i
		}
	}
}

func (c *Counter) count(key uint64) {
	i := c.find(key)
	p := &c.pairs[i]
	if p.count++; p.key == 0 {
		p.key, c.used = key, append(c.used, i)
		// A sparse table makes second probes, which are mispredicted branches, rare.
		if 4*len(c.used) > len(c.pairs) {
			c.grow()
		}
	}
}

func (c *Counter) grow() {
	old := c.pairs
	c.pairs, c.shift = make([]pair, 2*len(old)), c.shift-1
	for n, i := range c.used {
		c.used[n] = c.find(old[i].key)
		c.pairs[c.used[n]] = old[i]
	}
}

// Flush passes the counts to the sink and forgets them, in time that follows the
// number of pairs met since the last flush.
func (c *Counter) Flush() {
	for _, i := range c.used {
		p := &c.pairs[i]
		c.sink.Run(&c.graph, pt.RunID(p.key>>32), pt.BlockID(p.key), p.count)
		*p = pair{}
	}
	c.used = c.used[:0]
}
