// Package unwind finds a thread's call stack from its registers and memory. It
// needs no debug information, frame pointers or unwind tables, and uses whichever
// exist. Every step is checked against the code, so a wrong table doesn't win.
//
// It is fast because all that it learns about an address (the rule that leaves
// it, the call before it, where that call leads) is worked out once. After that a
// frame costs one look-up in an array and a few loads from the stack.
package unwind

import (
	"cmp"
	"encoding/binary"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/image"
)

// DefaultMaxFrames is more than a stack of the usual 8 MiB can hold.
const DefaultMaxFrames = 1 << 22

// Unwinder holds the caches, which serve any number of threads and processes.
// The zero value is ready. Only one goroutine at a time may use it.
type Unwinder struct {
	// MaxFrames bounds a stack. Zero means [DefaultMaxFrames].
	MaxFrames int

	sites  siteCache
	rules  ruleCache
	target target
	space  *image.Space

	// The walk under way.
	memory     window
	state      abi.State
	trial      abi.State // the result of the rule that was tried last
	returnMask uint64    // the bits of a return address that are address
	unproven   bool
	jumps      []place // where the walk went down the stack, or to another
	paths      []path  // room for lookAhead
	scratch    [maxCode]byte
}

// Walk unwinds the thread with these registers, reusing the frames of into. Code
// and tables come from the files of space; memory need hold only the stack. An
// [*abi.Span] is read in place, and any other memory in blocks.
func (u *Unwinder) Walk(into *Stack, space *image.Space, state *abi.State, memory abi.Memory) {
	u.enter(space, state)
	u.memory.open(memory, state.Arch)
	u.walk(into, state, -1)
	if into.End >= NoRule && into.End <= BadStack {
		u.reconsider(into, state)
	}
	u.memory.close()
}

func (u *Unwinder) enter(space *image.Space, state *abi.State) {
	if u.sites.front == nil || u.space != space || u.target.arch != state.Arch {
		u.space, u.target = space, targetOf(state.Arch)
		u.sites.expire()
	}
	u.sites.walk++
	u.returnMask = u.target.addressMask
	if state.Arch == abi.ARM64 {
		u.returnMask = unsignedBits(space, state.SP())
	}
}

// walk sets aside the table of the frame with the index overruled.
func (u *Unwinder) walk(into *Stack, state *abi.State, overruled int) {
	u.state, u.unproven, u.jumps = *state, false, u.jumps[:0]
	u.state.PC &= u.target.addressMask
	limit := cmp.Or(max(u.MaxFrames, 0), DefaultMaxFrames)
	frames, end := into.Frames[:0], goOn
	s, method := u.site(u.state.PC, true), ByRegisters
	for end == goOn {
		if len(frames) == limit {
			end = TooDeep
			break
		}
		// Filled in place: copying a frame just after setting its bytes stalls the processor.
		frames = append(frames, Frame{})
		f := &frames[len(frames)-1]
		f.PC, f.SP, f.Mapping, f.Method, f.AfterCall = s.pc, u.state.Regs[u.target.sp%abi.NumRegs], s.mapping, method, s.at != s.pc
		if len(frames)-1 == overruled {
			s, method, end = u.step(s, 1)
		} else if next := u.quickStep(s); next != nil {
			s, method = next, s.quickMethod
		} else {
			s, method, end = u.step(s, 0)
		}
	}
	if end == Outermost && u.unproven {
		end = Unproven
	}
	into.Frames, into.End = frames, end
}

// quickStep takes the usual step, with the same result as step: a plain rule, a
// frame in memory that is at hand, and a caller that has been checked before.
// Otherwise it changes nothing and returns nil.
func (u *Unwinder) quickStep(s *site) *site {
	r, regs, m := s.quick, &u.state.Regs, &u.memory
	if r == nil || u.state.Known&r.needs != r.needs {
		return nil
	}
	cfa := regs[r.cfa.Reg%abi.NumRegs] + uint64(r.cfa.Offset)
	sp, oldSP := cfa-r.spBelow, regs[u.target.sp%abi.NumRegs]
	low := cfa + uint64(r.lowest)
	if low < oldSP || sp <= oldSP || sp&(u.target.word-1) != 0 || !m.holds(low, r.span) {
		return nil
	}
	// A call for each word would double the cost of a step on the usual machines.
	at, stack, usual := cfa-m.base, m.bytes, m.wordSize == 8 && !m.bigEndian
	word := func(offset int32) uint64 {
		if usual {
			return binary.LittleEndian.Uint64(stack[at+uint64(offset):])
		}
		return m.number(at+uint64(offset), m.wordSize)
	}
	pc := word(r.ret.Offset) & u.returnMask
	next := u.sites.front[slot(pc)]
	if next.pc != pc || next.stamp != u.sites.stamp || next.interrupted ||
		next.callee != s.start && !next.anyCallee && !s.confirmed || !next.returnable {
		return nil
	}
	for _, save := range r.saves {
		regs[save.reg%abi.NumRegs] = word(save.Offset)
	}
	regs[u.target.sp%abi.NumRegs] = sp
	u.state.PC, u.state.Known = pc, u.state.Known&^r.lost|r.saved
	return next
}

// reconsider looks for the cause of a dead end in the steps before it: a wrong
// table can lead to a stale return address, which passes every check.
func (u *Unwinder) reconsider(stack *Stack, state *abi.State) {
	const suspects = 4
	last := len(stack.Frames) - 1
	for i := last - 1; i >= max(last-suspects, 0); i-- {
		f := stack.Frames[i]
		if stack.Frames[i+1].Method != ByTable || !u.disputed(u.site(f.PC, !f.AfterCall)) {
			continue
		}
		if u.walk(stack, state, i); stack.Complete() {
			return
		}
		if u.walk(stack, state, -1); len(stack.Frames) <= last { // live memory may change
			return
		}
	}
}
