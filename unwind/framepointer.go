package unwind

import (
	"github.com/backtrail/backtrail/internal/cfi"
	"github.com/backtrail/backtrail/internal/intervals"
)

// recoverFramePointer supplies the frame pointer if r needs it and it is unknown,
// as in a thread that could not be stopped.
func (u *Unwinder) recoverFramePointer(s *site, r *rule) {
	t := &u.target
	if _, known := u.state.Get(t.fp); known || !t.isX86() || s.file == nil || r.cfa.Reg != t.fp || r.cfa.Kind != cfi.IsReg && r.cfa.Kind != cfi.AtReg {
		return
	}
	sp := u.state.Regs[t.sp]
	if distance, ok := intervals.FramePointerAt(s.file, s.at-s.bias); ok {
		u.state.Set(t.fp, sp+uint64(distance))
		return
	}
	// The frame's size varies, as with alloca. Look for a call of this function
	// instead, though an earlier one may have left its return address behind.
	const farthest = 64 << 10
	for fp := sp; fp-sp < farthest && r.cfa == isReg(t.fp, 2*int32(t.word)); fp += t.word {
		pc, ok := u.memory.Load(fp+t.word, int(t.word))
		if !ok {
			return
		}
		if u.space.Find(pc) == nil {
			continue
		}
		if caller := u.site(pc, false); caller.returnable && u.judgeCall(caller, s) == certain {
			u.state.Set(t.fp, fp)
			u.unproven = true
			return
		}
	}
}
