package flow

import (
	"math/bits"

	"github.com/backtrail/backtrail/x86"
)

// Registers, numbered as the instructions do.
const (
	ax      = 0
	sp      = 4
	fp      = 5
	numRegs = 16

	// InMemory and Nowhere stand for a register where there is none.
	InMemory = 0xfe
	Nowhere  = 0xff
)

// CalleeSaved returns the registers that a function must preserve.
func CalleeSaved(mode x86.Mode) x86.RegSet {
	if mode == x86.Mode32 {
		return 1<<3 | 1<<5 | 1<<6 | 1<<7
	}
	return 1<<3 | 1<<5 | 0xf<<12
}

// Place is an address in the stack: an offset from the CFA, or from the point
// to which the function aligned its stack pointer. The zero Place is unknown.
type Place int32

const (
	fromCFA     Place = 1
	fromAligned Place = 2
	origin      Place = 3
	maxOffset         = 1 << 28
)

// Offset returns the distance from the place's origin.
func (p Place) Offset() int32 { return int32(p >> 2) }

// FromCFA reports whether the offset counts from the CFA.
func (p Place) FromCFA() bool { return p&origin == fromCFA }

// From returns the distance from q to p, if that is known.
func (p Place) From(q Place) (int32, bool) {
	return p.Offset() - q.Offset(), p != 0 && p&origin == q&origin
}

func (p Place) plus(n int32) Place {
	sum := int64(p.Offset()) + int64(n)
	if p == 0 || sum <= -maxOffset || sum >= maxOffset {
		return 0
	}
	return Place(sum)<<2 | p&origin
}

func (p Place) below(q Place) bool {
	distance, ok := p.From(q)
	return ok && distance < 0
}

// Frame is what is known of a function's frame before an instruction.
type Frame struct {
	SP, FP Place // where the stack and frame pointers point
	// Base is the register that gives the CFA: it holds CFA+BaseOffset. If it is
	// InMemory, that value is stored at Home. If it is Nowhere, there is no rule.
	BaseOffset int32
	Home       Place
	Saves      [numRegs]Place // where each register's first value was stored
	Intact     uint16         // the registers that hold their first value
	Restored   uint16         // those that were loaded from Saves again
	Base       uint8
	Return     uint8 // the register with the return address, InMemory or Nowhere
	Outermost  bool  // there is no caller
	framed     bool  // the frame pointer points at its own saved value
}

// valueKind says what the machine knows of a register.
type valueKind uint8

const (
	unknown  valueKind = iota
	number             // it is n
	address            // it is the address n
	onStack            // it is the Place n
	indexed            // it is n plus an unknown index
	element            // it was loaded from the table at n
	relative           // it is base plus an element of the table at n
)

type value struct {
	n, base uint32
	kind    valueKind
	size    uint8 // of an element
}

func at(p Place) value {
	if p == 0 {
		return value{}
	}
	return value{n: uint32(p), kind: onStack}
}

func (v value) place() Place {
	if v.kind != onStack {
		return 0
	}
	return Place(v.n)
}

// state is the symbolic machine. Only its Frame is kept for each block.
type state struct {
	Frame
	regs   [numRegs]value
	word   int32
	saved  uint16 // the callee-saved registers
	cloned bool   // the last system call made a thread
	// odd means that the code did what a function that has just been entered
	// doesn't, such as using a callee-saved register's value.
	odd bool
}

func (p *Program) entryFrame() Frame {
	return Frame{
		SP: fromCFA.plus(-p.word), Base: sp, BaseOffset: -p.word, Return: InMemory,
		Intact: uint16(CalleeSaved(p.mode)),
	}
}

// resume returns a machine that knows only f.
func (p *Program) resume(f *Frame) state {
	s := state{Frame: *f, word: p.word, saved: uint16(CalleeSaved(p.mode))}
	s.regs[sp], s.regs[fp] = at(f.SP), at(f.FP)
	if f.Base < numRegs {
		s.regs[f.Base] = at(fromCFA.plus(f.BaseOffset))
	}
	return s
}

// atEntry reports whether the stack holds only the return address.
func (s *state) atEntry() bool { return s.Base == sp && s.BaseOffset == -s.word && !s.Outermost }

// surplus returns how many bytes more were popped than pushed.
func (s *state) surplus() int32 {
	if !s.SP.FromCFA() {
		return 0
	}
	return max(s.SP.Offset()+s.word, 0)
}

// agrees reports whether two frames find the CFA in the same way.
func (f *Frame) agrees(g *Frame) bool {
	if f.Base == InMemory && (f.Home != g.Home || f.FP != g.FP && f.FP&origin == fromAligned || f.FP&origin != fromAligned && f.SP != g.SP) {
		return false
	}
	return f.Base == g.Base && f.BaseOffset == g.BaseOffset && f.Outermost == g.Outermost
}

// set gives a register a new value, and keeps the frame's rules true.
func (s *state) set(reg uint8, v value) {
	if reg >= numRegs {
		return
	}
	s.regs[reg] = v
	bit := uint16(1) << reg
	if s.Intact&bit != 0 {
		if s.Restored&bit != 0 && s.Saves[reg].below(s.SP) {
			s.Saves[reg] = 0
		}
		s.odd = s.odd || s.saved&bit != 0 && s.Saves[reg] == 0
		s.Intact, s.Restored = s.Intact&^bit, s.Restored&^bit
	}
	if reg == s.Return {
		s.Return = Nowhere
	}
	switch reg {
	case sp:
		s.moveSP(v.place())
	case fp:
		s.FP, s.framed = v.place(), false
	}
	if reg == s.Base || reg == sp && s.SP.FromCFA() && !s.framed {
		s.rebase()
	}
}

// moveSP forgets the saved registers that the stack pointer leaves behind.
func (s *state) moveSP(to Place) {
	if s.SP.below(to) {
		for rest := s.saved &^ s.Restored; rest != 0; rest &= rest - 1 {
			if slot := &s.Saves[bits.TrailingZeros16(rest)]; slot.below(to) && !slot.below(s.SP) {
				*slot = 0
			}
		}
	}
	if s.SP = to; to.FromCFA() && to.Offset() > -s.word {
		if s.odd = true; s.Return == InMemory {
			s.Return = Nowhere
		}
	}
}

// rebase finds another way to the CFA.
func (s *state) rebase() {
	if s.useBase(sp) {
		s.Home = 0
		return
	}
	if s.Home != 0 {
		s.Base = InMemory
		return
	}
	for _, set := range []uint16{s.saved, ^s.saved} {
		for ; set != 0; set &= set - 1 {
			if s.useBase(uint8(bits.TrailingZeros16(set))) {
				return
			}
		}
	}
	s.Base, s.BaseOffset = Nowhere, 0
}

func (s *state) useBase(reg uint8) bool {
	p := s.regs[reg].place()
	if p.FromCFA() {
		s.Base, s.BaseOffset = reg, p.Offset()
	}
	return p.FromCFA()
}

func (s *state) clobber(set x86.RegSet) {
	for ; set != 0; set &= set - 1 {
		s.set(uint8(bits.TrailingZeros32(uint32(set))), value{})
	}
}

// store notes that a register, or Nowhere for anything else, is written to the stack.
func (s *state) store(p Place, reg uint8) {
	if p == 0 {
		return
	}
	// A register that was pushed only to fill a slot has not been saved.
	for rest := s.Intact & s.saved; rest != 0; rest &= rest - 1 {
		if r := bits.TrailingZeros16(rest); s.Saves[r] == p {
			s.Saves[r], s.Restored = 0, s.Restored&^(1<<r)
		}
	}
	switch bit := uint16(1) << (reg % numRegs); {
	case reg >= numRegs:
	case reg == s.Return && p == fromCFA.plus(-s.word):
		s.Return = InMemory
	case reg == s.Base && reg != sp && !s.framed && !p.FromCFA():
		s.Home, s.Base = p, InMemory
	case s.Intact&s.saved&bit != 0 && (s.Saves[reg] == 0 || s.Restored&bit != 0):
		if s.Saves[reg], s.Restored = p, s.Restored&^bit; s.word == 8 {
			s.Intact &= s.saved // after a prologue, nothing in rax is odd
		}
	}
}

// load gives a register the word at a place in the stack.
func (s *state) load(reg uint8, p Place) {
	switch {
	case p == 0 || reg >= numRegs:
		s.set(reg, value{})
	case p == s.Home:
		s.set(reg, at(fromCFA.plus(s.BaseOffset)))
		if s.Base == InMemory {
			s.Base = reg
		}
	case p == s.Saves[reg]:
		s.set(reg, value{})
		s.Saves[reg], s.Intact, s.Restored = p, s.Intact|1<<reg, s.Restored|1<<reg
	default:
		s.set(reg, value{})
	}
}

func (s *state) addSP(n int32) { s.set(sp, at(s.SP.plus(n))) }

func (s *state) push(reg uint8) {
	s.addSP(-s.word)
	s.store(s.SP, reg)
}

func (s *state) pop(reg uint8) {
	from := s.SP
	if reg == fp && s.framed && from == 0 {
		from = s.FP // what lies between was of a size that can't be known
	}
	holdsReturn := s.Return == InMemory && from == fromCFA.plus(-s.word)
	s.regs[sp], s.SP = at(from), from
	if s.load(reg, from); reg != sp {
		s.addSP(s.word)
	}
	if holdsReturn && reg < numRegs {
		s.Return = reg
	}
}
