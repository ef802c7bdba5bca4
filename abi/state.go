package abi

// State is what an unwinder needs of a thread: the program counter, and those
// general registers that are known.
type State struct {
	Arch  Arch
	Known uint32 // bit N is set if Regs[N] holds a value
	PC    uint64
	Regs  [NumRegs]uint64
}

// Get returns a register's value, if it is known.
func (s *State) Get(r Reg) (value uint64, known bool) {
	if r >= NumRegs || s.Known&(1<<r) == 0 {
		return 0, false
	}
	return s.Regs[r], true
}

// Set gives a register a value. It ignores numbers from [NumRegs] up.
func (s *State) Set(r Reg, value uint64) {
	if r < NumRegs {
		s.Regs[r] = value
		s.Known |= 1 << r
	}
}

// SP returns the stack pointer, or 0 if it is unknown.
func (s *State) SP() uint64 {
	sp, _ := s.Get(s.Arch.SP())
	return sp
}
