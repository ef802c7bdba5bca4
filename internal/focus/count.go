package focus

import (
	"cmp"

	"github.com/backtrail/backtrail/calls"
	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/shown"
	"github.com/backtrail/backtrail/internal/tally"
	"github.com/backtrail/backtrail/perfdata"
	"github.com/backtrail/backtrail/pt"
	"github.com/backtrail/backtrail/trace"
	"github.com/backtrail/backtrail/x86"
)

// piece is some instructions of a block, and how often they ran in one function.
type piece struct {
	block        pt.Block
	in           *calls.Function
	first, end   int
	count, taken uint64
	next         *piece // of the same block
}

// counter counts the pieces that run in a report's functions.
type counter struct {
	report  *Report
	lengths tally.Counter
	slots   []pieceTable
	ranges  []calls.Range
	// pending holds the piece whose conditional branch each thread has just run.
	pending map[*trace.Thread]*piece
}

type pieceTable struct {
	generation int
	byBlock    []*piece
}

func (c *counter) table(g *pt.Graph) []*piece {
	for len(c.slots) <= g.Slot {
		c.slots = append(c.slots, pieceTable{})
	}
	t := &c.slots[g.Slot]
	if t.generation != g.Generation {
		*t = pieceTable{generation: g.Generation}
	}
	t.byBlock = append(t.byBlock, make([]*piece, max(g.NumBlocks()-len(t.byBlock), 0))...)
	return t.byBlock
}

func (c *counter) count(s *trace.Stretch, ranges []calls.Range) {
	c.ranges = c.ranges[:0]
	for _, r := range ranges {
		if !s.Outside && c.report.subject(r.Function) != nil {
			c.ranges = append(c.ranges, r)
		}
	}
	walk, lengths, pieces, pending := shown.Walk{Ranges: c.ranges}, c.lengths.Of(&s.Graph), c.table(&s.Graph), c.pending[s.Thread]
	arrive := func(addr uint64) {
		if pending != nil && addr != 0 && addr != pending.block.End() {
			pending.taken++
		}
		pending = nil
	}
	for runs, event := range s.All() {
		for _, run := range runs {
			if pending == nil && len(walk.Ranges) == 0 {
				break
			}
			if pending == nil && walk.Skip(lengths.Instructions(run)) {
				continue
			}
			for _, id := range s.Graph.Path(run) {
				b := s.Graph.Block(id)
				arrive(b.Addr)
				walk.Take(b, func(in *calls.Function, first, end int) {
					p := c.piece(&pieces[id], b, in, first, end)
					if p.count++; end == int(b.Count) && b.Exit == pt.ExitConditional {
						pending = p
					}
				})
			}
		}
		if event != nil && (event.IP != 0 && event.Kind != pt.Remark || event.Kind == pt.Disable || event.Kind == pt.Gap) {
			arrive(event.IP)
		}
	}
	c.pending[s.Thread] = pending
}

func (c *counter) piece(list **piece, b *pt.Block, in *calls.Function, first, end int) *piece {
	for p := *list; p != nil; p = p.next {
		if p.in == in && p.first == first && p.end == end {
			return p
		}
	}
	*list = &piece{block: *b, in: in, first: first, end: end, next: *list}
	code := &c.report.subject(in).code
	code.pieces = append(code.pieces, *list)
	return *list
}

// countSamples counts the samples of the tree's event at each instruction of the report's functions.
func (r *Report) countSamples() error {
	type place struct {
		mapping *image.Mapping
		addr    uint64
	}
	type start struct {
		module *image.Module
		addr   uint64
	}
	subjects, pieces := map[start]*subject{}, map[place]*piece{}
	for _, s := range r.subjects {
		subjects[start{s.Module, s.Addr}] = s
	}
	if arch := cmp.Or(r.trace.Profile.Arch, "x86_64"); arch != "x86_64" && arch != "i686" && arch != "i386" {
		return nil
	}
	return r.trace.Profile.Read(func(sample *perfdata.Sample, space *image.Space) {
		at := place{space.Find(sample.IP), sample.IP}
		if at.mapping == nil || sample.Kernel() || sample.Attr.Name != r.tree.Sampling.Event {
			return
		}
		p, known := pieces[at]
		if !known {
			module := at.mapping.Module
			if s := subjects[start{module, functionStart(module, at.addr-at.mapping.Bias())}]; s != nil {
				p = &piece{block: pt.Block{Addr: at.addr, Mapping: at.mapping, Mode: modeOf(module)}, end: 1}
				s.code.pieces = append(s.code.pieces, p)
			}
			pieces[at] = p
		}
		if p != nil {
			p.count++
		}
	})
}

func modeOf(module *image.Module) x86.Mode {
	if file, err := module.File(); err == nil && file.Machine == image.MachineI386 {
		return x86.Mode32
	}
	return x86.Mode64
}
