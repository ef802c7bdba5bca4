package isa

import "github.com/backtrail/backtrail/abi"

// Reg is the index of a word in the general register set.
type Reg int

// None is no register.
const None Reg = -1

// Registers that locate thread-local memory on x86.
const (
	AMD64FSBase Reg = 21
	I386GS      Reg = 10
)

// Regs is a thread's general register set, as ptrace has it.
type Regs struct {
	Target *Target
	Raw    []byte
}

// Fit says whether Raw has the size that the target's registers have.
func (r *Regs) Fit() bool { return uint(len(r.Raw)/r.Target.word-r.Target.size) <= 1 } // s390 pads

// RetryWait has the kernel restart a system call that has failed with EINTR, unless
// a handler runs. It reports whether there was such a call, which only x86 tells.
func (r *Regs) RetryWait() bool {
	const interrupted, restartUnlessHandled = -4, 514
	t := r.Target
	sysClose := map[abi.Arch]int64{abi.AMD64: 3, abi.I386: 6}[t.Arch] // it has closed, even so
	if t.restart == None || r.Signed(t.restart) < 0 || r.Signed(t.restart) == sysClose || r.Signed(t.Result) != interrupted {
		return false
	}
	r.Set(t.Result, ^uint64(restartUnlessHandled-1))
	return true
}

// MayRestart says whether the result of a system call asks the kernel to restart it.
func (r *Regs) MayRestart() bool {
	const first, last = 512, 516
	errno := -r.Signed(r.Target.Result)
	return first <= errno && errno <= last
}

// Get returns a register.
func (r *Regs) Get(reg Reg) uint64 { return r.Target.Word(r.Raw[int(reg)*r.Target.word:]) }

// Set changes a register.
func (r *Regs) Set(reg Reg, v uint64) { r.Target.PutWord(r.Raw[int(reg)*r.Target.word:], v) }

// Address returns what a register points to.
func (r *Regs) Address(reg Reg) uint64 { return r.Target.Arch.Address(r.Get(reg)) }

// PC returns the address of the next instruction.
func (r *Regs) PC() uint64 { return r.Address(r.Target.pc) }

// SetPC changes the address of the next instruction.
func (r *Regs) SetPC(pc uint64) { r.Set(r.Target.pc, r.inMode(pc)) }

// inMode gives a code address the bit by which s390 knows 31-bit addressing.
func (r *Regs) inMode(addr uint64) uint64 {
	if r.Target.Arch == abi.S390 {
		return addr | r.Get(r.Target.pc)&(1<<31)
	}
	return addr
}

// SetLink sets the return address, on a target that has a register for it.
func (r *Regs) SetLink(addr uint64) { r.Set(r.Target.Link, r.inMode(addr)) }

// SP returns the stack pointer.
func (r *Regs) SP() uint64 { return r.Address(r.Target.sp) }

// SetSP changes the stack pointer, unless it points there already.
func (r *Regs) SetSP(sp uint64) {
	if sp != r.SP() {
		r.Set(r.Target.sp, sp)
	}
}

// Divert sends the thread to pc, and keeps the kernel from taking it for being in
// an interrupted system call.
func (r *Regs) Divert(pc uint64) {
	r.SetPC(pc)
	r.Set(r.Target.Result, 0)
	if r.Target.restart != None {
		r.Set(r.Target.restart, ^uint64(0))
	}
}

// SetSyscall loads the number and the arguments of a system call.
func (r *Regs) SetSyscall(number uint64, args ...uint64) {
	r.Set(r.Target.number, number)
	for i, arg := range args {
		r.Set(r.Target.syscallArgs[i], arg)
	}
}

// Signed returns a register as a signed number.
func (r *Regs) Signed(reg Reg) int64 {
	if r.Target.word == 4 {
		return int64(int32(r.Get(reg)))
	}
	return int64(r.Get(reg))
}

// PerfMask returns the sample_regs_user that [Regs.LoadPerf] needs.
func (t *Target) PerfMask() (mask uint64) {
	for bit, reg := range t.perfOrder {
		if reg != None {
			mask |= 1 << bit
		}
	}
	return mask
}

// LoadPerf takes the registers from a perf sample, which next yields one by one.
func (r *Regs) LoadPerf(next func() uint64) {
	t := r.Target
	if len(r.Raw) != t.size*t.word {
		r.Raw = make([]byte, t.size*t.word)
	}
	for _, reg := range t.perfOrder {
		if reg != None {
			r.Set(reg, next())
		}
	}
}
