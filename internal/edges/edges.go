// Package edges counts how often each block of a trace ran, and where the
// branches led whose outcome the code doesn't tell.
//
// The decoder gives runs of blocks. The edges inside a run are the same each
// time, and only that from its last block can vary. So a [Counter] counts pairs
// of a run and the block after it, with no test of the run's kind, and
// what a pair stands for is worked out once, at the end.
package edges

import (
	"slices"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/pt"
)

// Decides reports whether a block ends in a branch that starts an edge: a
// conditional one, an indirect one or a return.
func Decides(b *pt.Block) bool { return b.Exit >= pt.ExitConditional && b.Exit != pt.ExitFar }

// Pair says that a run was followed Count times by the block Next. If that is 0,
// any edge from the run's last block is passed to [Sink.Edge] instead.
type Pair struct {
	Run   pt.RunID
	Next  pt.BlockID
	Count uint64
}

// Sink takes a counter's results.
type Sink interface {
	// Pairs must not keep its arguments.
	Pairs(g *pt.Graph, pairs []Pair)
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

	// Most runs are always followed by the same block, so each has room for one pair.
	runs []runCount // by run
	met  []pt.RunID // those that have a pair
	more pairTable

	results []Pair
}

type runCount struct {
	first, next pt.BlockID
	count       uint64
}

// NewCounter returns a counter that has counted nothing.
func NewCounter(sink Sink) *Counter {
	return &Counter{sink: sink, runs: make([]runCount, 1), more: newPairTable()}
}

// Add counts a thread's next batch, which was read at [pt.Runs] detail or more. A branch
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
		c.runs = c.runs[:1]
	}
	// Batches can come in another order than they were made in.
	if g.NumRuns() > len(c.runs) {
		c.graph = *g
		for run := len(c.runs); run < g.NumRuns(); run++ {
			c.runs = append(c.runs, runCount{first: g.Path(pt.RunID(run))[0]})
		}
		c.met = slices.Grow(c.met, len(c.runs)-len(c.met))
	}
}

// AddRuns counts runs that a thread executed with no break between them.
func (c *Counter) AddRuns(g *pt.Graph, runs []pt.RunID, thread *Thread) {
	if len(runs) == 0 {
		return
	}
	c.follow(g)
	start, last := c.graph.Block(c.runs[runs[0]].first), runs[len(runs)-1]
	thread.Arrive(c.sink, start.Addr, start.Mapping)
	c.countPairs(runs)
	c.more.add(last, 0)
	path := c.graph.Path(last)
	thread.Leave(c.graph.Block(path[len(path)-1]))
}

// countPairs is the hot loop. It counts all runs but the last.
func (c *Counter) countPairs(runs []pt.RunID) {
	all, met, n := c.runs, c.met[:cap(c.met)], len(c.met)
	run := runs[0]
	for _, after := range runs[1:] {
		// In a short trace, whether a run is new can't be predicted, so this doesn't branch on it.
		r, next := &all[run], all[after].first
		expected := r.next
		if met[n] = run; r.count == 0 {
			expected = next
			n++
		}
		if r.next = expected; expected == next {
			r.count++
		} else {
			c.more.add(run, next)
		}
		run = after
	}
	c.met = met[:n]
}

// Flush passes the counts to the sink and forgets them, in time that follows the
// number of pairs met since the last flush.
func (c *Counter) Flush() {
	results := c.more.drain(c.results[:0])
	for _, run := range c.met {
		r := &c.runs[run]
		results, r.count = append(results, Pair{run, r.next, r.count}), 0
	}
	if c.met, c.results = c.met[:0], results; len(results) > 0 {
		c.sink.Pairs(&c.graph, results)
	}
}
