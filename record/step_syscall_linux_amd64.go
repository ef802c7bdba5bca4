package record

import (
	"github.com/backtrail/backtrail/internal/ptrace"
	"github.com/backtrail/backtrail/perfdata"
	"github.com/backtrail/backtrail/x86"
)

// A call is a system call in progress.
type call struct {
	number uint32
	args   [3]uint64
	i386   bool // the table of numbers, and the size of a pointer
}

func isSyscall(inst *x86.Inst) bool {
	const intN, linuxVector = 0xcd, 0x80
	return inst.Op == x86.OpSyscall || inst.Op == x86.OpInt && inst.Opcode == intN && uint8(inst.Imm) == linuxVector
}

func newCall(inst *x86.Inst, regs *ptrace.Regs) call {
	if inst.Op == x86.OpSyscall && inst.Mode == x86.Mode64 {
		return call{uint32(regs.Orig_rax), [3]uint64{regs.Rdi, regs.Rsi, regs.Rdx}, false}
	}
	const low = 1<<32 - 1
	return call{uint32(regs.Orig_rax), [3]uint64{regs.Rbx & low, regs.Rcx & low, regs.Rdx & low}, true}
}

// clones reports whether the call is clone, fork, vfork or clone3.
func (c *call) clones() bool {
	if c.i386 {
		return c.number == 120 || c.number == 2 || c.number == 190 || c.number == 435
	}
	return c.number == 56 || c.number == 57 || c.number == 58 || c.number == 435
}

// isSigaction reports whether the call is rt_sigaction or sigaction.
func (c *call) isSigaction() bool {
	if c.i386 {
		return c.number == 174 || c.number == 67
	}
	return c.number == 13
}

func (c *call) isRseq() bool { return c.i386 && c.number == 386 || !c.i386 && c.number == 334 }

func (s *stepper) onSyscall(t *thread) error {
	if t.activity == inSyscall {
		return s.onSyscallExit(t)
	}
	t.call = newCall(&t.next.Inst, &t.regs)
	// The fast 32-bit entries do not keep the address that they came from.
	if t.call.i386 || t.regs.Rip == t.next.addr+uint64(t.next.Len) {
		s.record(t, t.regs.Rip)
	} else {
		s.warn("thread %d ran unrecorded from %#x to the system call before %#x", t.id, t.next.addr, t.regs.Rip)
		t.stream.Interrupt(t.next.addr)
	}
	t.activity, t.cloning = inSyscall, t.call.clones()
	t.beforeSigaction()
	if t.call.isRseq() {
		// Each step would abort a critical section, so none could ever finish.
		t.regs.Orig_rax = noSyscall
		if err := t.id.WriteRegs(&t.regs); err != nil {
			return err
		}
	}
	return s.continueSyscall(t)
}

func (s *stepper) continueSyscall(t *thread) error {
	if s.leaving {
		return s.release(t, 0)
	}
	return t.id.UntilSyscall()
}

// onSyscallExit looks for new mappings and names after every call, which costs
// little beside stepping and needs no list of the calls that change them.
func (s *stepper) onSyscallExit(t *thread) error {
	t.activity, t.cloning = idle, false
	t.afterSigaction()
	t.process.space.refresh(t.id)
	if name, err := t.id.Name(); err == nil && name != t.name {
		t.name = name
		s.out.write(t.process.pid, int(t.id), &perfdata.Comm{Name: name})
	}
	s.adoptOrphans()
	return s.resume(t)
}
