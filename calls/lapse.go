package calls

// A gap loses the stack pointer of a trace that gives it. For a while such a
// trace is followed by return addresses alone, as one from hardware is.

// unsureSP is set in the stack pointer after a gap, and so in the entry of each
// frame that is pushed before a return to an older one puts it right.
const unsureSP = 1 << 62

func (s *stack) lapse() {
	s.exact, s.lapsed = false, true
	s.sp |= unsureSP
}

// endLapse goes by the stack pointer again, now that it is known, unless part of the stack is still hidden.
func (s *stack) endLapse(sp uint64) {
	if s.last >= interrupts || s.top().kind == switcherFrame {
		return
	}
	recent := s.frames[max(0, len(s.frames)-searchDepth):]
	for i := range recent {
		if recent[i].kind == gapFrame {
			return
		}
	}
	for i := range recent {
		if recent[i].entry&unsureSP != 0 {
			recent[i].entry += sp - s.sp
		}
	}
	s.sp, s.exact, s.lapsed = sp, true, false
}
