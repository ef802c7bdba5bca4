package x86

import (
	"strconv"
	"strings"
)

// Op is an instruction's role in control flow, as Linux perf classifies it.
type Op uint8

// The operations. Near and far forms share one; [Inst.Far] tells them apart.
const (
	OpOther   Op = iota
	OpCall       // call, vmcall
	OpRet        // ret
	OpJcc        // conditional jumps, and jcxz (opcode E3), which tests no flag
	OpJmp        // jmp, jmpabs
	OpLoop       // loop, loope, loopne
	OpIret       // iret, uiret
	OpInt        // int, int1, int3, into
	OpSyscall    // syscall, sysenter
	OpSysret     // sysret, sysexit
	OpVMEntry    // vmlaunch, vmresume
	OpErets      // erets
	OpEretu      // eretu
)

var ops = [...]struct {
	name, description string
	flags             PerfFlags
}{
	OpOther:   {"other", "continues with the next instruction", 0},
	OpCall:    {"call", "calls a procedure", PerfBranch | PerfCall},
	OpRet:     {"ret", "returns from a procedure", PerfBranch | PerfReturn},
	OpJcc:     {"jcc", "jumps if a condition holds", PerfBranch | PerfConditional},
	OpJmp:     {"jmp", "jumps unconditionally", PerfBranch},
	OpLoop:    {"loop", "decrements the count register and jumps unless done", PerfBranch | PerfConditional},
	OpIret:    {"iret", "returns from an interrupt", PerfBranch | PerfReturn | PerfInterrupt},
	OpInt:     {"int", "raises a software interrupt", PerfBranch | PerfCall | PerfInterrupt},
	OpSyscall: {"syscall", "enters the kernel for a system call", PerfBranch | PerfCall | PerfSyscallRet},
	OpSysret:  {"sysret", "returns from a system call", PerfBranch | PerfReturn | PerfSyscallRet},
	OpVMEntry: {"vmentry", "enters a virtual machine", PerfBranch | PerfCall | PerfVMEntry},
	OpErets:   {"erets", "returns from a FRED event to the kernel", PerfBranch | PerfReturn | PerfInterrupt},
	OpEretu:   {"eretu", "returns from a FRED event to user mode", PerfBranch | PerfReturn | PerfInterrupt},
}

// String returns the operation's lower-case name.
func (o Op) String() string {
	if int(o) >= len(ops) {
		return "Op(" + strconv.Itoa(int(o)) + ")"
	}
	return ops[o].name
}

// Description says in one line what the operation does.
func (o Op) Description() string {
	if int(o) >= len(ops) {
		return "unknown operation"
	}
	return ops[o].description
}

// PerfFlags returns the flags that perf gives a branch of this operation.
func (o Op) PerfFlags() PerfFlags {
	if int(o) >= len(ops) {
		return 0
	}
	return ops[o].flags
}

// Branch says what a tracer must know to follow an instruction.
type Branch uint8

// The branch kinds.
const (
	BranchNone          Branch = iota
	BranchConditional          // relative; a trace says whether it was taken
	BranchUnconditional        // relative; a trace says nothing
	BranchIndirect             // a trace gives the target: also returns, far transfers and jmpabs
)

var branchNames = [...]string{"none", "conditional", "unconditional", "indirect"}

// String returns the branch kind's lower-case name.
func (b Branch) String() string {
	if int(b) >= len(branchNames) {
		return "Branch(" + strconv.Itoa(int(b)) + ")"
	}
	return branchNames[b]
}

func (b Branch) isRelative() bool { return b-BranchConditional < 2 }

// PerfFlags is a set of perf's PERF_IP_FLAG_* bits.
type PerfFlags uint32

// The flags, with perf's values.
const (
	PerfBranch PerfFlags = 1 << iota
	PerfCall
	PerfReturn
	PerfConditional
	PerfSyscallRet
	PerfAsync
	PerfInterrupt
	PerfTxAbort
	PerfTraceBegin
	PerfTraceEnd
	PerfInTx
	PerfVMEntry
	PerfVMExit
)

var perfFlagNames = [...]string{
	"branch", "call", "return", "conditional", "syscallret", "async", "interrupt",
	"tx_abort", "trace_begin", "trace_end", "in_tx", "vmentry", "vmexit",
}

// String joins the flags' names with "|". The empty set is "none".
func (f PerfFlags) String() string {
	if f == 0 {
		return "none"
	}
	var names []string
	for bit, name := range perfFlagNames {
		if f&(1<<bit) != 0 {
			names = append(names, name)
			f &^= 1 << bit
		}
	}
	if f != 0 {
		names = append(names, "0x"+strconv.FormatUint(uint64(f), 16))
	}
	return strings.Join(names, "|")
}
