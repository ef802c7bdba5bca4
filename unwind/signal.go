package unwind

import (
	"bytes"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/internal/cfi"
)

// trampoline is code that returns from a signal handler. Any C library's is the
// same, since all that it does is a system call, so no table is needed.
type trampoline struct {
	code    string
	offset  uint64 // of the instruction that the PC is at
	context int32  // from the stack pointer to the kernel's struct sigcontext
}

const (
	amd64Return      = "\x48\xc7\xc0\x0f\x00\x00\x00\x0f\x05" // mov $15, %rax; syscall
	amd64ShortReturn = "\xb8\x0f\x00\x00\x00\x0f\x05"
	i386Return       = "\xb8\xad\x00\x00\x00\xcd\x80"
	i386OldReturn    = "\x58\xb8\x77\x00\x00\x00\xcd\x80" // for handlers without SA_SIGINFO; it pops first
	arm64Return      = "\x68\x11\x80\xd2\x01\x00\x00\xd4"
	s390Return       = "\x0a\xad"
	s390OldReturn    = "\x0a\x77"
)

var trampolines = map[abi.Arch][]trampoline{
	abi.AMD64: {{amd64Return, 0, 40}, {amd64Return, 7, 40}, {amd64ShortReturn, 0, 40}, {amd64ShortReturn, 5, 40}},
	abi.I386:  {{i386Return, 0, 160}, {i386Return, 5, 160}, {i386OldReturn, 0, 4}, {i386OldReturn, 1, 0}, {i386OldReturn, 6, 0}},
	abi.ARM64: {{arm64Return, 0, 304}, {arm64Return, 4, 304}},
	abi.S390X: {{s390Return, 0, 336}, {s390OldReturn, 0, 176}},
	abi.S390:  {{s390Return, 0, 256}, {s390OldReturn, 0, 112}},
}

// signalRule returns the rule of a trampoline, or nil if s is in none.
func (u *Unwinder) signalRule(s *site) *rule {
	for _, t := range trampolines[u.target.arch] {
		if (t.offset == 0 || s.interrupted) && bytes.Equal(u.code(s, s.pc-t.offset, uint64(len(t.code))), []byte(t.code)) {
			return u.contextRule(t.context)
		}
	}
	return nil
}

// contextRule reads the registers from a struct sigcontext.
func (u *Unwinder) contextRule(context int32) *rule {
	t := &u.target
	word := func(n int) cfi.Location { return atReg(t.sp, context+int32(n)*int32(t.word)) }
	full := cfi.Rule{CFA: isReg(t.sp, 0), Signal: true}
	switch t.arch {
	case abi.AMD64:
		for n, reg := range [...]abi.Reg{8, 9, 10, 11, 12, 13, 14, 15, 5, 4, 6, 3, 1, 0, 2, 7} {
			full.Regs[reg] = word(n)
		}
		full.Return = word(16)
	case abi.I386:
		for reg := range 8 { // after four segment registers, in reverse
			full.Regs[reg] = word(11 - reg)
		}
		full.Return = word(14)
	case abi.ARM64:
		for reg := range 32 { // after the fault address
			full.Regs[reg] = word(1 + reg)
		}
		full.Return = word(33)
	default:
		const firstFloat = 27 // after the general and access registers and the control word
		for reg, float := range [...]int{0, 2, 4, 6, 1, 3, 5, 7, 8, 10, 12, 14, 9, 11, 13, 15} {
			full.Regs[reg], full.Regs[16+reg] = word(2+reg), undefined
			if t.arch == abi.S390X {
				full.Regs[16+reg] = word(firstFloat + float)
			}
		}
		full.Return = word(1)
	}
	return u.intern(&full)
}
