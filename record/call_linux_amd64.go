package record

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/internal/linux/ptrace"
	"github.com/backtrail/backtrail/x86"
)

// A call is a system call in progress.
type call struct {
	number uint32
	args   [6]uint64
	i386   bool // the table of numbers, and the size of a pointer
}

func isSyscall(inst *x86.Inst) bool {
	const intN, linuxVector = 0xcd, 0x80
	return inst.Op == x86.OpSyscall || inst.Op == x86.OpInt && inst.Opcode == intN && uint8(inst.Imm) == linuxVector
}

func newCall(inst *x86.Inst, regs *ptrace.Regs) call {
	if inst.Op == x86.OpSyscall && inst.Mode == x86.Mode64 {
		return call{uint32(regs.Orig_rax), syscallArgs(regs), false}
	}
	const low = 1<<32 - 1
	return call{uint32(regs.Orig_rax), [6]uint64{regs.Rbx & low, regs.Rcx & low, regs.Rdx & low}, true}
}

func syscallArgs(r *ptrace.Regs) [6]uint64 { return [6]uint64{r.Rdi, r.Rsi, r.Rdx, r.R10, r.R8, r.R9} }

// opensForWriting reports whether the call may return a descriptor that can be written to.
func (c *call) opensForWriting() bool {
	open, openat, creat := uint32(unix.SYS_OPEN), uint32(unix.SYS_OPENAT), uint32(unix.SYS_CREAT)
	if c.i386 {
		open, openat, creat = 5, 295, 8
	}
	return c.number == open && c.args[1]&unix.O_ACCMODE != 0 || c.number == openat && c.args[2]&unix.O_ACCMODE != 0 ||
		c.number == creat || c.number == unix.SYS_OPENAT2
}

// mayChangeCode32 reports whether the call is one of i386's that map, unmap, protect or empty memory.
func (c *call) mayChangeCode32() bool {
	const mmap, munmap, ipc, mprotect, mremap, mmap2, madvise, remapFilePages, pkeyMprotect, shmat, shmdt = 90, 91, 117, 125, 163, 192, 219, 257, 380, 397, 398
	return slices.Contains([]uint32{mmap, munmap, ipc, mprotect, mremap, mmap2, madvise, remapFilePages, pkeyMprotect, shmat, shmdt, unix.SYS_PROCESS_MADVISE}, c.number)
}

// isSigaction reports whether the call is rt_sigaction or sigaction.
func (c *call) isSigaction() bool {
	if c.i386 {
		return c.number == 174 || c.number == 67
	}
	return c.number == 13
}

func (c *call) isRseq() bool { return c.i386 && c.number == 386 || !c.i386 && c.number == 334 }
