package core

import (
	"fmt"
	"strings"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/internal/loaded"
)

// Signal is the signal that ended or stopped a program, in Linux's numbering.
type Signal struct {
	Number int // 0 if there was none
	Code   int // si_code, if the core has it
	// Addr is the address at fault, if HasAddr.
	Addr    uint64
	HasAddr bool
	// Sender is the process that sent the signal, or 0.
	Sender int
}

const (
	sigILL  = 4
	sigTRAP = 5
	sigBUS  = 7
	sigFPE  = 8
	sigSEGV = 11

	codeUser   = 0
	codeQueue  = -1
	codeTkill  = -6
	codeKernel = 0x80
)

// takeInfo reads a siginfo_t, unless that is about another signal.
func (s *Signal) takeInfo(arch abi.Arch, data []byte) {
	order, details := arch.ByteOrder(), 8+arch.WordSize()
	if len(data) < details+8 || s.Number == 0 || int(order.Uint32(data)) != s.Number {
		return
	}
	s.Code = int(int32(order.Uint32(data[8:])))
	switch {
	case s.Code == codeUser || s.Code == codeQueue || s.Code == codeTkill:
		s.Sender = int(order.Uint32(data[details:]))
	case s.Code > 0 && s.Code != codeKernel && s.faults() != nil:
		s.Addr, s.HasAddr = loaded.Word(arch, data[details:]), true
	}
}

// Name returns a name such as "SIGSEGV".
func (s Signal) Name() string {
	names := strings.Fields(`HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT
		CHLD CONT STOP TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS`)
	if s.Number < 1 || s.Number > len(names) {
		return fmt.Sprintf("signal %d", s.Number)
	}
	return "SIG" + names[s.Number-1]
}

// faults returns the meanings of the codes from 1 up, or nil if the signal is no fault.
func (s Signal) faults() []string {
	switch s.Number {
	case sigILL:
		return []string{"illegal opcode", "illegal operand", "illegal addressing mode", "illegal trap", "privileged opcode", "privileged register"}
	case sigTRAP:
		return []string{"breakpoint", "trace trap"}
	case sigBUS:
		return []string{"misaligned address", "no such page", "hardware error", "memory error", "memory error"}
	case sigFPE:
		return []string{"integer division by zero", "integer overflow", "division by zero", "overflow", "underflow", "inexact result", "invalid operation"}
	case sigSEGV:
		return []string{"address not mapped", "access not permitted", "out of bounds", "denied by protection key"}
	}
	return nil
}

// String returns the name with the cause, such as "SIGSEGV (address not mapped) at 0x10".
func (s Signal) String() string {
	text := s.Name()
	if faults := s.faults(); s.Code >= 1 && s.Code <= len(faults) {
		text += " (" + faults[s.Code-1] + ")"
	}
	if s.HasAddr {
		text += fmt.Sprintf(" at %#x", s.Addr)
	} else if s.Sender != 0 {
		text += fmt.Sprintf(" from process %d", s.Sender)
	}
	return text
}
