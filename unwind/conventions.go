package unwind

import (
	"encoding/binary"
	"math"
	"slices"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/internal/cfi"
)

// addConventions adds what holds in most code, where there is no table.
func (u *Unwinder) addConventions(s *site) {
	t := &u.target
	if slices.ContainsFunc(s.ways, func(w way) bool { return w.method == ByTable }) || s.isEntryFunction() || t.arch == abi.UnknownArch {
		return
	}
	entry := way{rule: u.entryRule(), method: ByCall, guess: true}
	chain := way{rule: u.chainRule(), method: ByFramePointer, guess: true}
	if ahead, passedCall := u.lookAhead(s, part{0, math.MaxUint64}, longLook); ahead != nil && u.hasCode(s) {
		if ahead.cfa == chain.rule.cfa {
			s.add(way{rule: ahead, method: ByFramePointer})
		} else {
			s.add(way{rule: ahead, method: ByCode, guess: passedCall && !s.generated()})
		}
	}
	switch {
	case !s.interrupted:
		chain.guess = !u.keepsChain(s)
		s.add(chain)
	case t.isX86() || !u.hasCode(s) || s.at == s.start && s.file != nil:
		// In a frame, the top of the stack is seldom a return address.
		s.add(entry)
		if t.isX86() {
			s.add(way{rule: u.pushedRule(), method: ByFramePointer, guess: true})
		}
		s.add(chain)
	default:
		s.add(chain)
		s.add(entry)
	}
}

// entryRule holds at a function's first instruction.
func (u *Unwinder) entryRule() *rule {
	t := &u.target
	if t.isX86() {
		return u.intern(&cfi.Rule{CFA: isReg(t.sp, int32(t.word)), Return: atCFA(-int32(t.word))})
	}
	return u.intern(&cfi.Rule{CFA: isReg(t.sp, int32(t.saveArea)), Return: isReg(t.link, 0)})
}

// pushedRule holds between the two instructions that set up an x86 frame pointer.
func (u *Unwinder) pushedRule() *rule { return u.recordRule(u.target.sp) }

// recordRule holds where base points to the caller's frame pointer and the return address.
func (u *Unwinder) recordRule(base abi.Reg) *rule {
	word := int32(u.target.word)
	full := cfi.Rule{CFA: isReg(base, 2*word), Return: atCFA(-word)}
	full.Regs[u.target.fp] = atCFA(-2 * word)
	return u.intern(&full)
}

// chainRule follows the frame pointer, or on s390 the back chain: a frame starts
// with the caller's stack pointer, and the registers are saved there in order.
func (u *Unwinder) chainRule() *rule {
	t := &u.target
	if !t.isS390() {
		return u.recordRule(t.fp)
	}
	return &rule{cfa: atReg(t.sp, 0), ret: atCFA(int32(t.word) * int32(t.link))}
}

// keepsChain reports whether an arm64 or s390 function links its frame to its
// caller's on the way to s.
func (u *Unwinder) keepsChain(s *site) bool {
	const longestPrologue = 256
	t := &u.target
	if s.file == nil || t.isX86() {
		return false
	}
	for code := u.code(s, s.start, min(s.pc-s.start, longestPrologue)); len(code) >= 6; code = code[t.flowAt(code, 0).size:] {
		switch word := t.arch.ByteOrder().Uint32(code); {
		case t.arch == abi.ARM64 && word&0xffc003ff == 0x910003fd, // add x29, sp, #N
			t.arch == abi.S390 && word&0xff0fffff == 0x5000f000,                                               // st %rN, 0(%r15)
			t.arch == abi.S390X && word&0xff0fffff == 0xe300f000 && binary.BigEndian.Uint16(code[4:]) == 0x24: // stg
			return true
		}
	}
	return false
}
