package abi

import (
	"fmt"
	"slices"
	"strings"
)

// Convention is a calling convention.
type Convention uint8

// The conventions.
const (
	Native   Convention = iota // that of C programs on the target
	SystemV                    // x86-64
	Windows                    // x86-64; gcc's ms_abi
	Cdecl                      // i386; also stdcall and the kernel's asmlinkage
	Fastcall                   // i386, as gcc has it
	Regparm1                   // i386
	Regparm2                   // i386
	Regparm3                   // i386; that of its kernel
	AAPCS64                    // arm64
	S390ELF                    // s390x and 31-bit s390
	Go                         // what the Go compiler uses: registers, except on i386
	GoStack                    // Go's ABI0: assembly, and compilers from before the register ABI
	Syscall                    // a system call that the kernel has entered
)

// conventionNames holds each convention's name, and then its other names.
var conventionNames = [...][]string{
	Native: {"native"}, SystemV: {"sysv", "sysv_abi"}, Windows: {"win64", "ms_abi", "ms", "windows"},
	Cdecl: {"cdecl", "asmlinkage", "stdcall", "regparm0"}, Fastcall: {"fastcall"},
	Regparm1: {"regparm1"}, Regparm2: {"regparm2"}, Regparm3: {"regparm3"},
	AAPCS64: {"aapcs64"}, S390ELF: {"s390", "s390x"},
	Go: {"go"}, GoStack: {"go-stack", "abi0"}, Syscall: {"syscall"},
}

func (c Convention) String() string {
	if int(c) >= len(conventionNames) {
		return "unknown"
	}
	return conventionNames[c][0]
}

// ParseConvention returns the convention that has the name. "" is [Native].
func ParseConvention(name string) (Convention, error) {
	// regparm(3) and regparm=3 are how gcc spells it.
	plain := strings.NewReplacer("(", "", ")", "", "=", "").Replace(strings.ToLower(name))
	var all []string
	for c, names := range conventionNames {
		if name == "" || slices.Contains(names, plain) {
			return Convention(c), nil
		}
		all = append(all, names[0])
	}
	return 0, fmt.Errorf("unknown calling convention %q: the conventions are %s", name, strings.Join(all, " "))
}

// rules is what a convention says on one target.
type rules struct {
	ints, floats             string // argument registers, in order
	intResults, floatResults string
	stack                    int  // from the stack pointer at entry to the first stack argument
	pairs                    bool // a 64-bit integer may take two 32-bit registers
	positional               bool // an argument uses up a register of each kind
	golang                   bool // Go's types, packing and several results
	noStack                  bool
}

// rulesOf returns false if the target lacks the convention.
func rulesOf(arch Arch, c Convention) (rules, bool) {
	if c == GoStack || c == Go && arch == I386 {
		// One word lies before the arguments: the return address, or room for it.
		return rules{stack: arch.WordSize(), golang: true}, arch.file().byName != nil && arch != S390
	}
	switch arch {
	case AMD64:
		return amd64Rules(c)
	case I386:
		return i386Rules(c)
	case ARM64:
		return arm64Rules(c)
	case S390X, S390:
		return s390Rules(arch, c)
	}
	return rules{}, false
}

func goRules(ints, floats string) rules {
	return rules{ints: ints, floats: floats, intResults: ints, floatResults: floats, stack: 8, golang: true}
}

func amd64Rules(c Convention) (rules, bool) {
	r := rules{intResults: "rax", floatResults: "xmm0.low"}
	switch c {
	case Native, SystemV:
		r.ints, r.floats, r.stack = "rdi rsi rdx rcx r8 r9", series("xmm#.low", 0, 8), 8
	case Windows:
		r.ints, r.floats, r.stack, r.positional = "rcx rdx r8 r9", series("xmm#.low", 0, 4), 40, true
	case Go:
		r = goRules("rax rbx rcx rdi rsi r8 r9 r10 r11", series("xmm#.low", 0, 15))
	case Syscall:
		r = rules{ints: "rdi rsi rdx r10 r8 r9", intResults: "rax", noStack: true}
	default:
		return r, false
	}
	return r, true
}

func i386Rules(c Convention) (rules, bool) {
	r := rules{intResults: "eax edx", floatResults: "st0.mantissa", stack: 4, pairs: true}
	switch c {
	case Native, Cdecl:
	case Fastcall:
		r.ints, r.pairs = "ecx edx", false
	case Regparm1:
		r.ints = "eax"
	case Regparm2:
		r.ints = "eax edx"
	case Regparm3:
		r.ints = "eax edx ecx"
	case Syscall:
		r = rules{ints: "ebx ecx edx esi edi ebp", intResults: "eax", pairs: true, noStack: true}
	default:
		return r, false
	}
	return r, true
}

func arm64Rules(c Convention) (rules, bool) {
	switch c {
	case Native, AAPCS64:
		return rules{ints: series("x#", 0, 8), floats: series("d#", 0, 8), intResults: "x0", floatResults: "d0"}, true
	case Go:
		return goRules(series("x#", 0, 16), series("d#", 0, 16)), true
	case Syscall:
		return rules{ints: series("x#", 0, 6), intResults: "x0", noStack: true}, true
	}
	return rules{}, false
}

func s390Rules(arch Arch, c Convention) (rules, bool) {
	r := rules{ints: series("r#", 2, 7), floats: "f0 f2 f4 f6", intResults: "r2 r3", floatResults: "f0", stack: 160, pairs: true}
	if arch == S390 {
		r.floats, r.stack = "f0 f2", 96
	}
	switch c {
	case Native, S390ELF:
		return r, true
	case Go:
		return goRules(series("r#", 2, 10), series("f#", 0, 16)), arch == S390X
	case Syscall:
		// The kernel overwrites r2, and keeps the first argument apart.
		return rules{ints: "orig_gpr2 " + series("r#", 3, 8), intResults: "r2", pairs: true, noStack: true}, true
	}
	return r, false
}
