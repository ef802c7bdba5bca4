// Package abi holds what each target's binary interface says: its registers,
// and where arguments and results lie. It does no I/O, and works on any host.
package abi

import "encoding/binary"

// Arch is the instruction set and word size of a program.
type Arch uint8

// The targets.
const (
	UnknownArch Arch = iota
	AMD64
	I386
	ARM64
	S390X
	S390 // 31-bit
)

// Reg is a register's number in the target's DWARF numbering. On s390, 16 to 31
// are floating-point registers, in which compilers save general ones.
type Reg uint8

// NumRegs bounds the register numbers that a [State] holds.
const NumRegs = 32

type archFacts struct {
	name     string
	wordSize int
	sp, fp   Reg
	regs     []string
}

var s390Regs = []string{
	"r0", "r1", "r2", "r3", "r4", "r5", "r6", "r7", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15",
	"f0", "f2", "f4", "f6", "f1", "f3", "f5", "f7", "f8", "f10", "f12", "f14", "f9", "f11", "f13", "f15",
}

var arches = [...]archFacts{
	UnknownArch: {name: "unknown", wordSize: 8},
	AMD64: {"x86-64", 8, 7, 6, []string{
		"rax", "rdx", "rcx", "rbx", "rsi", "rdi", "rbp", "rsp", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15",
	}},
	I386: {"i386", 4, 4, 5, []string{"eax", "ecx", "edx", "ebx", "esp", "ebp", "esi", "edi"}},
	ARM64: {"arm64", 8, 31, 29, []string{
		"x0", "x1", "x2", "x3", "x4", "x5", "x6", "x7", "x8", "x9", "x10", "x11", "x12", "x13", "x14", "x15",
		"x16", "x17", "x18", "x19", "x20", "x21", "x22", "x23", "x24", "x25", "x26", "x27", "x28", "x29", "x30", "sp",
	}},
	S390X: {"s390x", 8, 15, 11, s390Regs},
	S390:  {"s390", 4, 15, 11, s390Regs},
}

func (a Arch) facts() *archFacts {
	if int(a) >= len(arches) {
		a = UnknownArch
	}
	return &arches[a]
}

func (a Arch) String() string { return a.facts().name }

// WordSize returns the size of a pointer in bytes.
func (a Arch) WordSize() int { return a.facts().wordSize }

// ByteOrder returns the order of bytes in memory.
func (a Arch) ByteOrder() binary.ByteOrder {
	if a == S390X || a == S390 {
		return binary.BigEndian
	}
	return binary.LittleEndian
}

// SP returns the stack pointer's number.
func (a Arch) SP() Reg { return a.facts().sp }

// FP returns the number of the register that compilers use as frame pointer.
func (a Arch) FP() Reg { return a.facts().fp }

// RegName returns a register's lower-case name, or "" if there is no such register.
func (a Arch) RegName(r Reg) string {
	if names := a.facts().regs; int(r) < len(names) {
		return names[r]
	}
	return ""
}
