package reach

import (
	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/edges"
	"github.com/backtrail/backtrail/pt"
	"github.com/backtrail/backtrail/trace"
)

// slot counts by the IDs of one of the decoder's graphs, until those are retired.
type slot struct {
	counts  *Counts
	graph   pt.Graph
	counter *edges.Counter
	runs    []uint64     // by run, where branches are not wanted
	blocks  []blockCount // by block
}

type blockCount struct {
	count    uint64
	outcomes Outcomes
}

func newSlot(c *Counts) *slot {
	s := &slot{counts: c}
	s.counter = edges.NewCounter(s)
	return s
}

func (s *slot) follow(g *pt.Graph) {
	if g.Generation != s.graph.Generation {
		s.flush()
	}
	if g.NumRuns() > s.graph.NumRuns() {
		s.graph = *g
		s.blocks = append(s.blocks, make([]blockCount, g.NumBlocks()-len(s.blocks))...)
	}
}

func (s *slot) addWhole(stretch *trace.Stretch, thread *edges.Thread) {
	if s.counts.branches {
		s.counter.Add(&stretch.Batch, stretch.Space, thread)
		return
	}
	s.runs = append(s.runs, make([]uint64, s.graph.NumRuns()-len(s.runs))...)
	counts := s.runs
	for _, run := range stretch.Runs {
		counts[run]++
	}
}

func (s *slot) addPiece(p Piece, space *image.Space, thread *edges.Thread) {
	switch {
	case p.Event != nil:
		if edges.Breaks(p.Event) {
			thread.Arrive(s, p.Event.IP, space.Find(p.Event.IP))
		}
	case p.Block == nil && p.Hidden:
		first := s.graph.Block(s.graph.Path(p.Runs[0])[0])
		thread.Arrive(s, first.Addr, first.Mapping)
	case p.Block == nil:
		s.counter.AddRuns(&s.graph, p.Runs, thread)
	default:
		if thread.Arrive(s, p.Block.Addr, p.Block.Mapping); p.Hidden {
			return
		}
		if thread.Leave(p.Block); p.ID != 0 {
			s.blocks[p.ID].count++
		} else {
			s.counts.addBlock(p.Block, 1, Outcomes{})
		}
	}
}

func (s *slot) flush() {
	s.counter.Flush()
	for run, count := range s.runs {
		if count > 0 {
			s.addPair(&s.graph, pt.RunID(run), 0, count)
		}
	}
	for id, t := range s.blocks {
		if t.count > 0 {
			s.counts.addBlock(s.graph.Block(pt.BlockID(id)), t.count, t.outcomes)
		}
	}
	s.graph, s.runs, s.blocks = pt.Graph{}, nil, nil
}

// Pairs is part of [edges.Sink].
func (s *slot) Pairs(g *pt.Graph, pairs []edges.Pair) {
	for _, p := range pairs {
		s.addPair(g, p.Run, p.Next, p.Count)
	}
}

func (s *slot) addPair(g *pt.Graph, run pt.RunID, after pt.BlockID, count uint64) {
	path := g.Path(run)
	for i, id := range path {
		s.blocks[id].count += count
		next := after
		if i+1 < len(path) {
			next = path[i+1]
		}
		if next == 0 || !s.counts.branches {
			continue
		}
		if from, to := g.Block(id), g.Block(next); from.Exit != pt.ExitConditional {
			s.counts.addEdge(from, to.Addr, to.Mapping, count)
		} else {
			s.blocks[id].outcomes = s.blocks[id].outcomes.plus(outcomesOf(from, to.Addr, count))
		}
	}
}

// Edge is part of [edges.Sink].
func (s *slot) Edge(from *pt.Block, to uint64, in *image.Mapping) { s.counts.addEdge(from, to, in, 1) }
