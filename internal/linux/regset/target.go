// Package regset reads and changes a thread's general registers in the layout that
// ptrace has for each target. It does no I/O.
package regset

import "github.com/backtrail/backtrail/abi"

// A Target describes the registers and traps of an instruction set in one word size.
type Target struct {
	Arch abi.Arch
	// Trap is the breakpoint instruction, and Overshoot how far past it the
	// thread is when it stops.
	Trap      []byte
	Overshoot uint64
	// Syscall is an instruction that makes a system call.
	Syscall []byte
	// Align is the alignment of instructions.
	Align uint64
	// These number the system calls mmap2, or else mmap, rt_sigaction and close.
	Mmap, Sigaction, Close uint64
	// Link holds the return address at a function's entry, or is None if the stack does.
	Link Reg
	// Result holds an integer result, of a function and of a system call.
	Result Reg
	// Goroutine points to Go's current goroutine, or is None if thread-local memory does.
	Goroutine Reg
	// Number holds the number of a system call. Restart, unless it is None, keeps
	// that while the kernel may restart the call.
	Number, Restart Reg

	word        int
	size        int // of the general register set, in words
	pc, sp      Reg
	syscallArgs []Reg
	perfOrder   []Reg
}

var targets = map[abi.Arch]*Target{
	abi.AMD64: {
		Trap: []byte{0xcc}, Overshoot: 1, Syscall: []byte{0x0f, 0x05}, Align: 1,
		Mmap: 9, Sigaction: 13, Close: 3, Link: None, Result: 10, Goroutine: 1,
		size: 27, pc: 16, sp: 19, Number: 10, Restart: 15, syscallArgs: []Reg{14, 13, 12, 7, 9, 8},
		perfOrder: []Reg{10, 5, 11, 12, 13, 14, 4, 19, 16, None, 17, None, None, None, None, None, 9, 8, 7, 6, 3, 2, 1, 0},
	},
	abi.I386: {
		Trap: []byte{0xcc}, Overshoot: 1, Syscall: []byte{0xcd, 0x80}, Align: 1,
		Mmap: 192, Sigaction: 174, Close: 6, Link: None, Result: 6, Goroutine: None,
		size: 17, pc: 12, sp: 15, Number: 6, Restart: 11, syscallArgs: span(0, 6),
		perfOrder: []Reg{6, 0, 1, 2, 3, 4, 5, 15, 12, None, 13},
	},
	abi.ARM64: {
		Trap: []byte{0, 0, 0x20, 0xd4}, Syscall: []byte{1, 0, 0, 0xd4}, Align: 4,
		Mmap: 222, Sigaction: 134, Close: 57, Link: 30, Result: 0, Goroutine: 28,
		size: 34, pc: 32, sp: 31, Number: 8, Restart: None, syscallArgs: span(0, 6),
		perfOrder: span(0, 33),
	},
	abi.S390X: s390Target(90, 27),
	abi.S390:  s390Target(192, 35),
}

// S390R0 is where the general registers of s390 begin, after the program status word.
const S390R0 Reg = 2

func s390Target(mmap uint64, size int) *Target {
	order := span(S390R0, 16)
	for range 16 { // the floating-point registers
		order = append(order, None)
	}
	return &Target{
		Trap: []byte{0, 1}, Overshoot: 2, Syscall: []byte{0x0a, 0}, Align: 2,
		Mmap: mmap, Sigaction: 174, Close: 6, Link: S390R0 + 14, Result: S390R0 + 2, Goroutine: S390R0 + 13,
		size: size, pc: 1, sp: S390R0 + 15, Number: S390R0 + 1, Restart: None,
		syscallArgs: span(S390R0+2, 6), perfOrder: append(order, 0, 1),
	}
}

func span(first Reg, n int) (regs []Reg) {
	for i := range Reg(n) {
		regs = append(regs, first+i)
	}
	return regs
}

func init() {
	for arch, t := range targets {
		t.Arch, t.word = arch, arch.WordSize()
	}
}

// For returns the target, or nil if there is no such one.
func For(arch abi.Arch) *Target { return targets[arch] }

// Size returns the number of bytes in the general registers.
func (t *Target) Size() int { return t.size * t.word }

// Word decodes a pointer-sized number.
func (t *Target) Word(b []byte) uint64 {
	if t.word == 4 {
		return uint64(t.Arch.ByteOrder().Uint32(b))
	}
	return t.Arch.ByteOrder().Uint64(b)
}

// PutWord is the reverse of [Target.Word].
func (t *Target) PutWord(b []byte, v uint64) {
	if t.word == 4 {
		t.Arch.ByteOrder().PutUint32(b, uint32(v))
	} else {
		t.Arch.ByteOrder().PutUint64(b, v)
	}
}

// Pushed returns how many bytes a call puts on the stack.
func (t *Target) Pushed() uint64 {
	if t.Link != None {
		return 0
	}
	return uint64(t.word)
}
