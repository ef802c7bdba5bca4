// Package isa holds what a breakpoint needs to know of each instruction set:
// where a function returns, and how to run an instruction away from its place.
// It does no I/O.
package isa

import (
	"errors"
	"fmt"

	"github.com/backtrail/backtrail/abi"
)

// MaxLen is the length of the longest instruction of any target.
const MaxLen = 15

// flow says where control goes after an instruction.
type flow uint8

const (
	onward   flow = iota
	padding       // onward, but also found after a function's end
	call          // and normally back
	ret           // to the caller
	jump          // to the target
	branch        // to the target, or onward
	indirect      // anywhere
	halt          // nowhere
)

type inst struct {
	len    int
	flow   flow
	target uint64 // of a direct jump, branch or call
	data   uint64 // an address that it computes from its own, or 0
}

var (
	errInvalid   = errors.New("there is no valid instruction")
	errUnmovable = errors.New("the instruction can't run in another place")
	errTooFar    = errors.New("the instruction refers to an address that is too far from free memory")
)

type family interface {
	decode(code []byte, addr uint64) (inst, error)
	displace(d *Detour, code []byte) error
}

// A Target describes an instruction set in one word size.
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
	// Reach is how far a detour may be from its instruction.
	Reach uint64
	// Mmap and Sigaction number the system calls mmap2, or else mmap, and rt_sigaction.
	Mmap, Sigaction uint64
	// Link holds the return address at a function's entry, or is None if the stack does.
	Link Reg
	// Result holds an integer result, of a function and of a system call.
	Result Reg
	// Goroutine points to Go's current goroutine, or is None if thread-local memory does.
	Goroutine Reg

	family
	word        int
	size        int // of the general register set, in words
	pc, sp      Reg
	number      Reg // of a system call
	restart     Reg // keeps the number while the kernel may restart the call
	syscallArgs []Reg
	perfOrder   []Reg
}

var targets = map[abi.Arch]*Target{
	abi.AMD64: {
		Trap: []byte{0xcc}, Overshoot: 1, Syscall: []byte{0x0f, 0x05}, Align: 1, Reach: 1 << 30,
		Mmap: 9, Sigaction: 13, Link: None, Result: 10, Goroutine: 1,
		family: x86Family{64}, size: 27, pc: 16, sp: 19, number: 10, restart: 15, syscallArgs: []Reg{14, 13, 12, 7, 9, 8},
		perfOrder: []Reg{10, 5, 11, 12, 13, 14, 4, 19, 16, None, 17, None, None, None, None, None, 9, 8, 7, 6, 3, 2, 1, 0},
	},
	abi.I386: {
		Trap: []byte{0xcc}, Overshoot: 1, Syscall: []byte{0xcd, 0x80}, Align: 1, Reach: 1 << 32,
		Mmap: 192, Sigaction: 174, Link: None, Result: 6, Goroutine: None,
		family: x86Family{32}, size: 17, pc: 12, sp: 15, number: 6, restart: 11, syscallArgs: span(0, 6),
		perfOrder: []Reg{6, 0, 1, 2, 3, 4, 5, 15, 12, None, 13},
	},
	abi.ARM64: {
		Trap: []byte{0, 0, 0x20, 0xd4}, Syscall: []byte{1, 0, 0, 0xd4}, Align: 4, Reach: 100 << 20,
		Mmap: 222, Sigaction: 134, Link: 30, Result: 0, Goroutine: 28,
		family: arm64Family{}, size: 34, pc: 32, sp: 31, number: 8, restart: None, syscallArgs: span(0, 6),
		perfOrder: span(0, 33),
	},
	abi.S390X: s390Target(abi.S390X, 90, 27),
	abi.S390:  s390Target(abi.S390, 192, 35),
}

func s390Target(arch abi.Arch, mmap uint64, size int) *Target {
	order := span(s390R0, 16)
	for range 16 { // the floating-point registers
		order = append(order, None)
	}
	return &Target{
		Trap: []byte{0, 1}, Overshoot: 2, Syscall: []byte{0x0a, 0}, Align: 2, Reach: 1 << 30,
		Mmap: mmap, Sigaction: 174, Link: s390R0 + 14, Result: s390R0 + 2, Goroutine: s390R0 + 13,
		family: s390Family{arch}, size: size, pc: 1, sp: s390R0 + 15, number: s390R0 + 1, restart: None,
		syscallArgs: span(s390R0+2, 6), perfOrder: append(order, 0, 1),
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

// FollowsCall says whether code ends in a call instruction.
func (t *Target) FollowsCall(code []byte) bool {
	for n := int(t.Align); n <= len(code); n += int(t.Align) {
		if i, err := t.decode(code[len(code)-n:], 0); err == nil && i.len == n && i.flow == call {
			return true
		}
	}
	return false
}

// A Detour does the work of an instruction that a breakpoint has replaced: by
// Emulate if that is set, and else by Code, which ends by going back.
type Detour struct {
	From, At uint64 // the addresses of the instruction and of Code
	Len      uint64 // of the instruction
	Emulate  func(*Regs)
	Code     []byte
	// Blocks says that the instruction is a system call.
	Blocks bool

	stages []stage
}

// A stage says what the program should see of a thread from an offset in Code on.
type stage struct {
	offset     int
	pc, pushed uint64
}

// Displace makes the detour, to be placed at the address at, for the instruction
// that code begins with and that lies at from.
func (t *Target) Displace(code []byte, from, at uint64) (*Detour, error) {
	d := &Detour{From: from, At: at}
	i, err := t.decode(code, from)
	if err == nil {
		d.Len = uint64(i.len)
		d.mark(from, 0)
		err = t.displace(d, code[:i.len:i.len])
	}
	if err != nil {
		return nil, fmt.Errorf("at %#x %w", from, err)
	}
	return d, nil
}

func (d *Detour) here() uint64           { return d.At + uint64(len(d.Code)) }
func (d *Detour) next() uint64           { return d.From + d.Len }
func (d *Detour) emit(code ...byte)      { d.Code = append(d.Code, code...) }
func (d *Detour) mark(pc, pushed uint64) { d.stages = append(d.stages, stage{len(d.Code), pc, pushed}) }

func (d *Detour) emulateJump(target uint64) { d.Emulate = func(r *Regs) { r.SetPC(target) } }

// Leave moves a thread that is inside Code to the same state in the program's own
// code, before the instruction or after it. It reports false if it is elsewhere.
func (d *Detour) Leave(r *Regs) bool {
	offset := r.PC() - d.At
	if offset >= uint64(len(d.Code)) {
		return false
	}
	var now stage
	for _, s := range d.stages {
		if uint64(s.offset) <= offset {
			now = s
		}
	}
	r.SetPC(now.pc)
	r.SetSP(r.SP() + now.pushed)
	return true
}

// fits says whether a distance can be written as a signed number of so many bits.
func fits(distance uint64, bits int) bool { return (distance+1<<(bits-1))>>bits == 0 }
