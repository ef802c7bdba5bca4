package ptrace

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// Regs holds the general registers, in the 64-bit layout even for 32-bit code.
type Regs unix.PtraceRegs

// TrapFlag is the bit of Eflags that makes the CPU trap after each instruction.
const TrapFlag = 1 << 8

// ReadRegs reads the registers into regs.
func (t Thread) ReadRegs(regs *Regs) error {
	return t.transfer(unix.PTRACE_GETREGS, 0, unsafe.Pointer(regs))
}

// WriteRegs sets the registers.
func (t Thread) WriteRegs(regs *Regs) error {
	return t.transfer(unix.PTRACE_SETREGS, 0, unsafe.Pointer(regs))
}

// CodeBits returns 64 or 32 for the kernel's flat code segments, and 0 for one
// that the program made.
func (r *Regs) CodeBits() int {
	switch r.Cs {
	case 0x33, 0xe033: // the second is Xen's
		return 64
	case 0x23:
		return 32
	}
	return 0
}

// SyscallError returns the error of the system call that the thread is leaving,
// or 0.
func (r *Regs) SyscallError() unix.Errno {
	const maxErrno = 4095
	result := int64(r.Rax)
	if r.CodeBits() == 32 {
		result = int64(int32(r.Rax))
	}
	if int32(r.Orig_rax) == -1 || result >= 0 || result < -maxErrno {
		return 0
	}
	return unix.Errno(-result)
}

// ResumePC returns the address of the next instruction, unless a signal handler
// comes first. It differs from Rip when the kernel is about to restart an
// interrupted system call.
func (r *Regs) ResumePC() uint64 {
	const restartSys, restartNoIntr, restartNoHand, restartBlock = 512, 513, 514, 516
	const syscallLen = 2
	switch r.SyscallError() {
	case restartSys, restartNoIntr, restartNoHand, restartBlock:
		return r.Rip - syscallLen
	}
	return r.Rip
}
