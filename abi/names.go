package abi

import (
	"strings"
	"sync"
)

// A slot is a register's index in [Registers]. Those below NumRegs are DWARF numbers.
type slot uint8

const (
	slotPC    slot = NumRegs
	slotMode  slot = NumRegs + 1 // what tells user from kernel: cs, pstate or psw.mask
	slotOther slot = NumRegs + 2
	numSlots       = 96
)

// A register is a slot, or its low bytes.
type register struct {
	slot slot
	size int
}

// A registerFile holds the names of a target's registers.
type registerFile struct {
	byName map[string]register
	listed []string // what All shows, in the order that the target's manuals use
	next   slot
}

var registerFiles = [...]func() *registerFile{
	UnknownArch: sync.OnceValue(func() *registerFile { return &registerFile{} }),
	AMD64:       sync.OnceValue(amd64File),
	I386:        sync.OnceValue(i386File),
	ARM64:       sync.OnceValue(arm64File),
	S390X:       sync.OnceValue(func() *registerFile { return s390File(S390X) }),
	S390:        sync.OnceValue(func() *registerFile { return s390File(S390) }),
}

func (a Arch) file() *registerFile {
	if int(a) >= len(registerFiles) {
		a = UnknownArch
	}
	return registerFiles[a]()
}

func newFile(arch Arch, pc, mode string, modeSize int) *registerFile {
	word := arch.WordSize()
	f := &registerFile{next: slotOther, byName: map[string]register{
		pc: {slotPC, word}, mode: {slotMode, modeSize},
		"pc": {slotPC, word}, "sp": {slot(arch.SP()), word}, "fp": {slot(arch.FP()), word},
	}}
	for i, name := range arch.facts().regs {
		f.byName[name] = register{slot(i), word}
		if name[0] == 'f' {
			f.byName[name] = register{slot(i), 8}
		}
	}
	return f
}

// define gives each new name a slot.
func (f *registerFile) define(size int, names string) {
	for name := range strings.FieldsSeq(names) {
		if _, ok := f.byName[name]; !ok {
			f.byName[name] = register{f.next, size}
			f.next++
		}
	}
}

func (f *registerFile) list(size int, names string) {
	f.define(size, names)
	f.listed = append(f.listed, strings.Fields(names)...)
}

// alias makes each of names mean the low bytes of its counterpart in targets.
func (f *registerFile) alias(size int, names, targets string) {
	to := strings.Fields(targets)
	for i, name := range strings.Fields(names) {
		f.byName[name] = register{f.byName[to[i]].slot, size}
	}
}

const (
	amd64Names     = "rax rbx rcx rdx rsi rdi rbp rsp rip eflags orig_rax"
	i386Names      = "eax ebx ecx edx esi edi ebp esp eip eflags orig_eax"
	x86KernelNames = "ax bx cx dx si di bp sp ip flags orig_ax"
)

func amd64File() *registerFile {
	f := newFile(AMD64, "rip", "cs", 2)
	f.list(8, "rax rbx rcx rdx rsi rdi rbp rsp "+series("r#", 8, 16)+"rip eflags")
	f.list(2, "cs ss ds es fs gs")
	f.list(8, "fs_base gs_base orig_rax")
	f.define(8, series("xmm#.low", 0, 16))
	f.alias(8, x86KernelNames+" rflags", amd64Names+" eflags")
	f.alias(4, i386Names+" "+series("r#d", 8, 16), amd64Names+" "+series("r#", 8, 16))
	return f
}

func i386File() *registerFile {
	f := newFile(I386, "eip", "cs", 2)
	f.list(4, "eax ebx ecx edx esi edi ebp esp eip eflags")
	f.list(2, "cs ss ds es fs gs")
	f.list(4, "fs_base gs_base orig_eax")
	f.define(8, "st0.mantissa")
	f.define(2, "st0.exponent")
	f.alias(4, x86KernelNames, i386Names)
	return f
}

func arm64File() *registerFile {
	f := newFile(ARM64, "pc", "pstate", 8)
	f.list(8, series("x#", 0, 31)+"sp pc pstate tpidr orig_x0")
	f.list(4, "syscallno")
	f.define(8, series("d#", 0, 32))
	f.alias(4, series("w#", 0, 31)+"cpsr", series("x#", 0, 31)+"pstate")
	f.alias(8, "lr", "x30")
	return f
}

func s390File(arch Arch) *registerFile {
	word := arch.WordSize()
	f := newFile(arch, "psw.addr", "psw.mask", word)
	f.list(word, "args psw.mask psw.addr "+series("r#", 0, 16))
	f.list(4, series("a#", 0, 16))
	f.list(word, "orig_gpr2 last_break")
	f.list(4, "system_call")
	f.list(2, "ilc trap")
	if arch == S390 {
		f.list(4, series("r#h", 0, 16))
	}
	f.alias(word, "pswm pswa orig_r2 lr", "psw.mask psw.addr orig_gpr2 r14")
	f.alias(4, series("acr#", 0, 16), series("a#", 0, 16))
	return f
}
