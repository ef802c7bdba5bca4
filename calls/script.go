package calls

import (
	"github.com/backtrail/backtrail/pt"
	"github.com/backtrail/backtrail/x86"
)

// transfer is how control leaves a piece of code, as far as the stack cares.
type transfer uint8

const (
	flows      transfer = iota // falls through or branches directly
	jumps                      // branches indirectly
	calls                      // expects to come back
	traps                      // enters the kernel, and expects to come back
	returns                    // goes back
	interrupts                 // is diverted before an instruction
	suspended                  // tracing stopped where execution should go on
	restarts                   // as suspended, by a system call, which may be run again
	departed                   // tracing stopped, and where it resumes is open
	unknown                    // a gap, or the start of the trace
)

// piece is consecutive blocks of a run that stay in one region and have no
// call or return before their end. Most runs are one piece.
type piece struct {
	site
	resume uint64 // the address after it
	count  uint32
	next   int32 // in script.more, or 0
	exit   transfer
}

// script holds the pieces of one graph's runs. Each is worked out on first use.
type script struct {
	generation int
	first      []piece // by run
	more       []piece
	sites      []site // by block
}

// fit makes room for the graph's runs and blocks.
func (s *script) fit(g *pt.Graph) {
	if s.generation != g.Generation || s.more == nil {
		*s = script{generation: g.Generation, more: make([]piece, 1)}
	}
	s.first = append(s.first, make([]piece, max(g.NumRuns()-len(s.first), 0))...)
	s.sites = append(s.sites, make([]site, max(g.NumBlocks()-len(s.sites), 0))...)
}

func (s *script) write(c *catalog, g *pt.Graph, run pt.RunID) {
	last := &s.first[run]
	add := func(at site, count uint32) {
		switch {
		case last.count == 0:
			last.site = at
		case last.region != at.region || last.exit != flows:
			s.more = append(s.more, piece{})
			// The append may have moved the piece that last points to.
			if n := len(s.more) - 1; s.first[run].next == 0 {
				s.first[run].next = int32(n)
			} else {
				s.more[n-1].next = int32(n)
			}
			last = &s.more[len(s.more)-1]
			last.site = at
		}
		last.count += count
	}
	for _, id := range g.Path(run) {
		b := g.Block(id)
		if s.sites[id].region == 0 {
			s.sites[id] = c.locateBlock(b)
		}
		if s.sites[id].region == mixedRegions {
			for addr := range b.Instructions() {
				add(c.locate(b.Mapping, addr), 1)
			}
		} else {
			add(s.sites[id], uint32(b.Count))
		}
		last.exit, last.resume = transferOf(b), b.End()
	}
}

// mixedRegions marks a block that runs on from one function into another.
const mixedRegions region = -1

func (c *catalog) locateBlock(b *pt.Block) site {
	first := c.locate(b.Mapping, b.Addr)
	if b.Count > 1 && c.locate(b.Mapping, b.Last()).region != first.region {
		return site{region: mixedRegions}
	}
	return first
}

func transferOf(b *pt.Block) transfer {
	switch {
	case b.Calls():
		return calls
	case b.Exit == pt.ExitReturn:
		return returns
	case b.Exit == pt.ExitIndirectJump:
		return jumps
	case b.Exit != pt.ExitFar:
		return flows
	}
	switch b.Op {
	case x86.OpCall:
		return calls
	case x86.OpSyscall, x86.OpInt, x86.OpVMEntry:
		return traps
	case x86.OpJmp:
		return jumps
	}
	return returns
}
