// Package reach adds up how often each instruction ran and where its branches
// led, by module and link address, so that runs can be merged and compared.
package reach

import (
	"cmp"
	"fmt"
	"iter"
	"maps"
	"slices"

	"github.com/backtrail/backtrail/calls"
	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/edges"
	"github.com/backtrail/backtrail/pt"
	"github.com/backtrail/backtrail/trace"
)

// Counts is what some recordings ran.
type Counts struct {
	filter   calls.Filter
	branches bool
	modules  map[identity]*Module
	mapped   map[*image.Mapping]mapped
}

// identity tells which modules are the same binary, in one recording or several.
type identity struct {
	file string
	own  *image.Module // where there is no file
}

func identify(m *image.Module) identity {
	file, err := m.File()
	switch {
	case err != nil:
		return identity{own: m}
	case file.BuildID != nil:
		return identity{file: string(file.BuildID)}
	}
	return identity{file: fmt.Sprint(m.Path, file.Layout())}
}

type mapped struct {
	*Module
	bias uint64
}

// New returns empty counts. Without branches they cost less, and lack Jumps and Branches.
// Where a filter only names modules, the caller must pass over the others.
func New(filter calls.Filter, branches bool) *Counts {
	return &Counts{filter: filter, branches: branches, modules: map[identity]*Module{}, mapped: map[*image.Mapping]mapped{}}
}

// Add reads a trace. also, unless nil, sees each stretch too, with all its events.
func (c *Counts) Add(t *trace.Trace, also func(*trace.Stretch, iter.Seq[Piece])) (*trace.Summary, error) {
	var slots []*slot
	threads := map[*trace.Thread]*edges.Thread{}
	cut, detail := FollowsCalls(c.filter), pt.Runs
	if also != nil {
		detail = pt.Flow
	}
	summary, err := Read(t, c.filter, detail, func(s *trace.Stretch, pieces iter.Seq[Piece]) error {
		for len(slots) <= s.Graph.Slot {
			slots = append(slots, newSlot(c))
		}
		if threads[s.Thread] == nil || s.Midway {
			threads[s.Thread] = &edges.Thread{}
		}
		slot, thread := slots[s.Graph.Slot], threads[s.Thread]
		if slot.follow(&s.Graph); cut {
			for piece := range pieces {
				slot.addPiece(piece, s.Space, thread)
			}
		} else {
			slot.addWhole(s, thread)
		}
		if also != nil {
			also(s, pieces)
		}
		return nil
	})
	for _, s := range slots {
		s.flush()
	}
	for _, m := range c.modules {
		m.instructions = nil
		m.addEntries(m.callTargets())
	}
	return summary, err
}

// Module returns what ran in the binary that a recording's module is.
func (c *Counts) Module(recorded *image.Module) *Module {
	id := identify(recorded)
	m := c.modules[id]
	if m == nil {
		m = &Module{
			Module: recorded, Jumps: map[Jump]uint64{}, Branches: map[uint64]Outcomes{},
			blocks: map[span]*countedBlock{}, functions: map[uint64]*calls.Function{},
		}
		c.modules[id] = m
	}
	if !slices.Contains(m.copies, recorded) {
		m.copies = append(m.copies, recorded)
	}
	return m
}

// Modules returns those in which code ran, ordered by path.
func (c *Counts) Modules() []*Module {
	all := slices.DeleteFunc(slices.Collect(maps.Values(c.modules)), func(m *Module) bool { return len(m.blocks) == 0 })
	slices.SortFunc(all, func(a, b *Module) int {
		return cmp.Or(cmp.Compare(a.Path, b.Path), slices.Compare(a.BuildID, b.BuildID), cmp.Compare(a.Bias, b.Bias))
	})
	return all
}

func (c *Counts) locate(m *image.Mapping) mapped {
	at, ok := c.mapped[m]
	if !ok {
		at = mapped{c.Module(m.Module), m.Bias()}
		// The highest, so that it doesn't depend on which worker came first.
		c.mapped[m], at.Bias = at, max(at.Bias, at.bias)
	}
	return at
}

func (c *Counts) addBlock(b *pt.Block, count uint64, outcomes Outcomes) {
	at := c.locate(b.Mapping)
	key := span{b.Addr - at.bias, b.Size}
	if at.blocks[key] == nil {
		at.blocks[key] = &countedBlock{Block: *b}
	}
	if at.blocks[key].count += count; outcomes != (Outcomes{}) {
		at.Branches[b.Last()-at.bias] = at.Branches[b.Last()-at.bias].plus(outcomes)
	}
}

func (c *Counts) addEdge(from *pt.Block, to uint64, in *image.Mapping, count uint64) {
	switch from.Exit {
	case pt.ExitConditional:
		at := c.locate(from.Mapping)
		at.Branches[from.Last()-at.bias] = at.Branches[from.Last()-at.bias].plus(outcomesOf(from, to, count))
	case pt.ExitIndirectCall, pt.ExitIndirectJump:
		at := c.locate(from.Mapping)
		jump := Jump{From: from.Last() - at.bias}
		if in != nil {
			target := c.locate(in)
			jump.To, jump.Module = to-target.bias, target.Module
		}
		at.Jumps[jump] += count
	}
}
