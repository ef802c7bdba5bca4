package unwind

import (
	"slices"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/internal/cfi"
)

// evidence is how well the code before a return address fits the frame that
// returns there.
type evidence uint8

const (
	impossible evidence = iota
	unlikely            // it calls something that doesn't lead to this function
	possible            // it could call anything
	certain
)

// place is where a frame is.
type place struct{ pc, sp uint64 }

const maxJumps = 1024

// step finds the caller of s by its ways from the one with the index first on.
// It takes the first whose result passes the checks, or else the least doubtful.
func (u *Unwinder) step(s *site, first int) (*site, Method, End) {
	var best struct {
		way
		evidence
		next  *site
		state abi.State
	}
	end := goOn
	for i := first; u.hasWay(s, i); i++ {
		w := s.ways[i]
		if w.guess && best.next != nil && !best.guess {
			break
		}
		if !w.guess {
			u.recoverFramePointer(s, w.rule)
		}
		next, fit, why := u.try(s, w)
		if fit == certain || fit == possible && !w.guess {
			return u.commit(s, w, next, &u.trial)
		}
		if fit > best.evidence {
			best.way, best.evidence, best.next, best.state = w, fit, next, u.trial
		}
		if end == goOn && (!w.guess || why == MemoryEnds && s.generated()) {
			end = why
		}
		// The end of a copy of the stack is no reason to doubt a rule.
		if why == MemoryEnds && !w.guess && (!s.interrupted || w.method == ByCode) && u.justBeyond(w.rule) {
			break
		}
	}
	switch {
	case best.next == nil:
		return nil, 0, u.deadEnd(s, end)
	case !best.guess && (best.method == ByTable || best.method == ByGoTable):
		s.confirmed = best.rule == s.ways[0].rule && !u.disputed(s)
	case best.evidence == unlikely || !s.generated() && u.hasCode(s):
		u.unproven = true
	}
	return u.commit(s, best.way, best.next, &best.state)
}

// justBeyond reports whether a rule's frame is where the stack goes on.
func (u *Unwinder) justBeyond(r *rule) bool {
	const largestFrame = 1 << 20
	base, _ := u.state.Get(r.cfa.Reg)
	return base-u.state.Regs[u.target.sp] < largestFrame
}

// deadEnd says why s has no caller, given why its first way failed.
func (u *Unwinder) deadEnd(s *site, why End) End {
	switch {
	case s.ending != goOn:
		return s.ending
	case s.isEntryFunction() || u.inContextStart(s):
		return Outermost
	case why != goOn:
		return why
	case s.file == nil && s.mapping != nil && !s.generated():
		return NoFile
	}
	return NoRule
}

// hasCode is false where a call through a bad pointer lands.
func (u *Unwinder) hasCode(s *site) bool {
	return s.mapping != nil && (s.file == nil || s.inCode(s.at))
}

// try applies a way, leaving the result in u.trial, and checks it.
func (u *Unwinder) try(s *site, w way) (*site, evidence, End) {
	t, r := &u.target, w.rule
	if end := u.apply(r, s); end != goOn {
		return nil, impossible, end
	}
	pc, sp, oldSP := u.trial.PC, u.trial.Regs[t.sp], u.state.Regs[t.sp]
	if r.interrupts {
		return u.site(pc, true), certain, goOn
	}
	inRegister := r.ret.Kind == cfi.IsReg
	switch {
	case sp&(t.word-1) != 0, inRegister && !s.interrupted && pc == s.pc:
		return nil, impossible, BadStack
	case sp > oldSP, sp == oldSP && inRegister && s.interrupted:
	case !w.switches || sp == oldSP:
		return nil, impossible, BadStack
	}
	next := u.site(pc, false)
	if !next.returnable {
		return nil, impossible, BadReturn
	}
	if s.confirmed && r == s.ways[0].rule {
		return next, certain, goOn
	}
	return next, u.judgeCall(next, s), goOn
}

func (u *Unwinder) commit(s *site, w way, next *site, state *abi.State) (*site, Method, End) {
	sp := u.target.sp
	// The table of longjmp describes where it is going, and skips the frames between.
	if s.interrupted && w.method == ByTable && !w.rule.interrupts && w.rule.saved&(1<<sp) != 0 {
		u.unproven = true
	}
	if to := (place{state.PC, state.Regs[sp]}); w.rule.interrupts || to.sp < u.state.Regs[sp] {
		if len(u.jumps) == maxJumps || slices.Contains(u.jumps, to) {
			return nil, 0, BadStack
		}
		u.jumps = append(u.jumps, to)
	}
	u.state = *state
	if w.method == ByFramePointer && u.target.arch == abi.ARM64 {
		u.placeByFrameRecord(next)
	}
	if w.rule.interrupts && w.method == ByTable {
		return next, BySignal, goOn
	}
	return next, w.method, goOn
}

// placeByFrameRecord corrects the stack pointer after a step by frame pointer on
// arm64, where a frame's record may lie anywhere in it. The caller's own table
// says how far its record is from its stack pointer.
func (u *Unwinder) placeByFrameRecord(s *site) {
	t := &u.target
	if !u.hasWay(s, 0) || s.ways[0].method != ByTable {
		return
	}
	r := s.ways[0].rule
	for _, save := range r.saves {
		if save.reg == t.fp && save.Kind == cfi.AtCFA && r.cfa.Kind == cfi.IsReg && r.cfa.Reg == t.sp {
			u.state.Regs[t.sp] = max(u.state.Regs[t.sp], u.state.Regs[t.fp]-uint64(save.Offset)-uint64(r.cfa.Offset))
		}
	}
}
