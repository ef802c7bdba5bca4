package calls

import (
	"github.com/backtrail/backtrail/internal/stackop"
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
	next   *piece
	count  uint32
	// delta is what it adds to the stack pointer or, after the frame pointer is used, to the frame's entry.
	delta int32
	stack stackop.Kind // the most drastic thing that it does to the stack pointer
	exit  transfer
	// calm says that it is the only piece of a run, which stays in its region, makes
	// no call or return, and only adds to the stack pointer.
	calm    bool
	long    bool // it is the sum of a run's many parts
	strides bool // it is known, can't switch stacks, and is calm if it is long
}

// addStack adds an instruction's effect on the stack pointer.
func (p *piece) addStack(inst *x86.Inst) {
	kind, delta := stackop.Of(inst)
	word := int32(inst.Mode) / 8
	p.stack = max(p.stack, kind)
	switch {
	case kind == stackop.FromFrame:
		p.delta = int32(delta) - word // the frame pointer is saved first
	case p.stack == stackop.FromFrame && inst.Op == x86.OpRet:
		p.delta = int32(delta) // whatever the frame's layout
	default:
		p.delta += int32(delta)
	}
}

// join adds the effect of the code that follows.
func (p *piece) join(next *piece) {
	if next.stack == stackop.FromFrame {
		p.delta = 0
	}
	p.count, p.delta, p.stack = p.count+next.count, p.delta+next.delta, max(p.stack, next.stack)
	p.strides = !p.stack.MaySwitch()
}

// script holds the pieces of one graph's runs. Each is worked out on first use.
type script struct {
	generation int
	first      []piece     // by run
	spare      []piece     // for those that come later in a run
	blocks     []piece     // by block
	taken      []*shortcut // by run: the one that it took last
	shortcuts  shortcuts
	fetched    uint64 // keeps the compiler from leaving out fetch
}

// fit makes room for the graph's runs and blocks.
func (s *script) fit(g *pt.Graph) {
	if s.generation != g.Generation || s.first == nil {
		*s = script{generation: g.Generation, shortcuts: newShortcuts()}
	}
	s.first = append(s.first, make([]piece, max(g.NumRuns()-len(s.first), 0))...)
	s.taken = append(s.taken, make([]*shortcut, len(s.first)-len(s.taken))...)
	s.blocks = append(s.blocks, make([]piece, max(g.NumBlocks()-len(s.blocks), 0))...)
}

func (s *script) newPiece() *piece {
	if len(s.spare) == 0 {
		s.spare = make([]piece, 256)
	}
	p := &s.spare[0]
	s.spare = s.spare[1:]
	return p
}

// mostChained is the most parts that a run has without being long.
const mostChained = 8

// learn works out a run, and its parts if it has any.
func (s *script) learn(c *catalog, g *pt.Graph, run pt.RunID) {
	whole, parts := &s.first[run], g.Parts(run)
	if len(parts) == 0 {
		s.write(c, g, run)
		return
	}
	for _, id := range parts {
		if s.first[id].count == 0 {
			s.write(c, g, id)
		}
	}
	if len(parts) <= mostChained {
		s.chain(whole, parts)
		return
	}
	whole.site, whole.calm = s.first[parts[0]].site, true
	for _, id := range parts {
		part := &s.first[id]
		overflows := int64(whole.delta)+int64(part.delta) != int64(whole.delta+part.delta)
		whole.calm = whole.calm && part.calm && part.region == whole.region && !overflows
		whole.count, whole.delta, whole.exit, whole.resume = whole.count+part.count, whole.delta+part.delta, part.exit, part.resume
	}
	whole.long, whole.strides = true, whole.calm
}

// chain strings the pieces of some runs together. It merges none: which runs are
// joined depends on the worker, and must change nothing.
func (s *script) chain(last *piece, parts []pt.RunID) {
	for _, id := range parts {
		for p := &s.first[id]; p != nil; p = p.next {
			if last.count != 0 {
				last.next = s.newPiece()
				last = last.next
			}
			*last = *p
			last.next, last.calm = nil, false
		}
	}
}

func (s *script) write(c *catalog, g *pt.Graph, run pt.RunID) {
	last := &s.first[run]
	add := func(next *piece) {
		switch {
		case last.count == 0:
			last.site = next.site
		case last.region != next.region || last.exit != flows:
			last.next = s.newPiece()
			last = last.next
			last.site = next.site
		}
		last.join(next)
	}
	for _, id := range g.Path(run) {
		b := g.Block(id)
		if s.blocks[id].region == 0 {
			s.blocks[id] = c.describe(b)
		}
		if s.blocks[id].region == mixedRegions {
			for addr, inst := range b.Instructions() {
				one := piece{site: c.locate(b.Mapping, addr), count: 1}
				one.addStack(inst)
				add(&one)
			}
		} else {
			add(&s.blocks[id])
		}
		last.exit, last.resume = c.transferOf(b), b.End()
	}
	last.calm = last == &s.first[run] && last.exit <= jumps && last.stack == stackop.Add
}

// mixedRegions marks a block that runs on from one function into another.
const mixedRegions region = -1

func (c *catalog) describe(b *pt.Block) piece {
	p := piece{site: c.locate(b.Mapping, b.Addr), count: uint32(b.Count)}
	if b.Count > 1 && c.locate(b.Mapping, b.Last()).region != p.region {
		p.region = mixedRegions
	}
	for _, inst := range b.Instructions() {
		p.addStack(inst)
	}
	return p
}

func (c *catalog) transferOf(b *pt.Block) transfer {
	switch {
	case b.Calls():
		return calls
	case b.Exit == pt.ExitCall && c.locate(b.Mapping, b.Target).start:
		return calls // of a function that never returns, and happens to come next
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
