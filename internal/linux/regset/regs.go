package regset

import (
	"runtime"
	"slices"

	"github.com/backtrail/backtrail/abi"
)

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

// Of returns the registers that raw holds, whose size tells their target. That is
// nil if there is no such one on this machine.
func Of(raw []byte) Regs {
	for _, arch := range hosted[runtime.GOARCH] {
		if t := targets[arch]; uint(len(raw)/t.word-t.size) <= 1 { // s390 pads
			return Regs{t, raw}
		}
	}
	return Regs{Raw: raw}
}

var hosted = map[string][]abi.Arch{"amd64": {abi.AMD64, abi.I386}, "arm64": {abi.ARM64}, "s390x": {abi.S390X, abi.S390}}

// Clone returns a copy.
func (r *Regs) Clone() *Regs { return &Regs{r.Target, slices.Clone(r.Raw)} }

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
func (r *Regs) SetPC(pc uint64) { r.Set(r.Target.pc, r.InMode(pc)) }

// InMode gives a code address the bit by which s390 knows 31-bit addressing.
func (r *Regs) InMode(addr uint64) uint64 {
	if r.Target.Arch == abi.S390 {
		return addr | r.Get(r.Target.pc)&(1<<31)
	}
	return addr
}

// SetLink sets the return address, on a target that has a register for it.
func (r *Regs) SetLink(addr uint64) { r.Set(r.Target.Link, r.InMode(addr)) }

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
	r.ForgetSyscall()
}

// ForgetSyscall makes the result of the last system call final, on x86.
func (r *Regs) ForgetSyscall() {
	if r.Target.Restart != None {
		r.Set(r.Target.Restart, ^uint64(0))
	}
}

// SetSyscall loads the number and the arguments of a system call.
func (r *Regs) SetSyscall(number uint64, args ...uint64) {
	r.Set(r.Target.Number, number)
	for i, arg := range args {
		r.Set(r.Target.syscallArgs[i], arg)
	}
}

// SyscallArgs returns what the registers for the arguments of a system call hold.
func (r *Regs) SyscallArgs() (args [6]uint64) {
	for i, reg := range r.Target.syscallArgs {
		args[i] = r.Get(reg)
	}
	return args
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
