package translate

import (
	"errors"
	"slices"

	"github.com/backtrail/backtrail/internal/stackop"
	"github.com/backtrail/backtrail/pt/packet"
	"github.com/backtrail/backtrail/x86"
)

const (
	// maxSteps bounds a block, and softSteps is where it stops following branches.
	maxSteps  = 96
	softSteps = 24
	// loopBranches is how many direct branches, with no other between, are taken for a
	// loop. A mistake only costs some bytes of trace.
	loopBranches = 64
)

// omitStacks is set by the linker, in the benchmark of what logging the stack pointer costs.
var omitStacks string

// step is an instruction of a block.
type step struct {
	x86.Inst
	addr  uint64
	stack stackop.Kind
	// next is where the block goes on. After a conditional branch, the other
	// way leaves the block.
	next uint64
	// inLoop marks a direct branch after which no conditional or indirect one ever comes.
	inLoop bool
}

func (s *step) after() uint64 { return s.addr + uint64(s.Len) }

// plan is the path that a block covers.
type plan struct {
	steps  []step
	hasRep bool
	traits
}

// fetch decodes the instruction at addr. It reports false if there is none, or
// the program can't execute it.
func (c *Cache) fetch(guest Guest, addr uint64, inst *x86.Inst) (traits, bool) {
	first := c.page(guest, addr)
	if first == nil {
		return traits{}, false
	}
	code := first.Bytes[addr%PageSize:]
	err := x86.Decode(code, x86.Mode64, inst)
	if !errors.Is(err, x86.ErrTruncated) {
		return first.traits(), err == nil
	}
	second := c.page(guest, addr+uint64(len(code)))
	if second == nil {
		return traits{}, false
	}
	var joined [2 * x86.MaxLen]byte
	copy(joined[copy(joined[:], code):], second.Bytes)
	both := traits{first.Volatile || second.Volatile, first.Generated || second.Generated}
	return both, x86.Decode(joined[:], x86.Mode64, inst) == nil
}

// plan chooses the path for a block. It is empty if the first instruction can't be translated.
func (c *Cache) plan(guest Guest, start uint64, limit int) plan {
	p := plan{steps: c.steps[:0]}
	branches := 0
	for addr := start; len(p.steps) < limit; {
		p.steps = p.steps[:len(p.steps)+1]
		s := &p.steps[len(p.steps)-1]
		traits, ok := c.fetch(guest, addr, &s.Inst)
		if len(p.steps) == 1 {
			p.traits = traits
		}
		if !ok || traits != p.traits || !translatable(&s.Inst) || len(p.steps) > 1 && len(c.hooks) > 0 && c.hooks[addr] != nil {
			p.steps = p.steps[:len(p.steps)-1]
			break
		}
		s.addr, s.inLoop = addr, false
		if s.stack, _ = stackop.Of(&s.Inst); omitStacks != "" {
			s.stack = stackop.Add
		}
		s.next = s.after()
		target, _ := s.Target(addr)
		last := s.Branch != x86.BranchNone && len(p.steps) >= softSteps
		switch s.Branch {
		case x86.BranchNone:
			// If popf sets the trap flag, the trap must come before the program's next instruction.
			last = isLegacy(&s.Inst, opPopf) || s.stack.NeedsLog()
			if s.IsRepString() {
				p.hasRep, last = true, len(p.steps) >= softSteps
			}
		case x86.BranchConditional:
			branches++
			last = last || branches == packet.MaxTNT8
			// Unrolling a small loop fills its TNT bytes.
			if target == start && !last && !p.volatile && !isCountedBranch(&s.Inst) {
				s.next = start
			}
		case x86.BranchUnconditional:
			s.next, last = target, last || p.volatile
		default:
			last = true
		}
		if addr = s.next; last {
			break
		}
	}
	c.cutLoop(guest, &p)
	return p
}

// cutLoop ends a plan at its first direct branch that is in, or leads to, a branchless
// loop: one with no conditional or indirect branch, whose rounds would leave no packets.
func (c *Cache) cutLoop(guest Guest, p *plan) {
	first := -1
	for i := range p.steps {
		switch branch := p.steps[i].Branch; {
		case branch == x86.BranchNone:
		case branch != x86.BranchUnconditional:
			first = -1
		case first < 0:
			first = i
		}
	}
	if first >= 0 && c.loopsFrom(guest, p.steps[len(p.steps)-1].next) {
		p.steps = p.steps[:first+1]
		p.steps[first].inLoop = true
	}
}

func (c *Cache) loopsFrom(guest Guest, addr uint64) bool {
	var inst x86.Inst
	for branches := 0; branches < loopBranches; {
		switch _, ok := c.fetch(guest, addr, &inst); {
		case ok && inst.Branch == x86.BranchNone:
			addr += uint64(inst.Len)
		case ok && inst.Branch == x86.BranchUnconditional:
			addr, _ = inst.Target(addr)
			branches++
		default:
			return false
		}
	}
	return true
}

// isIdle reports whether the block is a whole loop of nothing but nop, pause and a jump.
func (p *plan) isIdle() bool {
	body, end := p.steps[:len(p.steps)-1], &p.steps[len(p.steps)-1]
	works := func(s step) bool { return !isLegacy(&s.Inst, opNop) }
	return end.Op != x86.OpCall && end.next == p.steps[0].addr && !slices.ContainsFunc(body, works)
}

// isCountedBranch reports whether an instruction is loop or jrcxz, which have
// neither an opposite nor a long form.
func isCountedBranch(i *x86.Inst) bool { return i.Map == 0 && i.Opcode >= 0xe0 && i.Opcode <= opJrcxz }

// flagsAreDead reports whether the block overwrites the flags before it can read them.
func (p *plan) flagsAreDead() bool {
	for i := range p.steps {
		if inst := &p.steps[i].Inst; !ignoresFlags(inst) {
			return overwritesFlags(inst) && !p.volatile
		}
	}
	return false
}
