package record

import (
	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/internal/linux/tracee"
	"github.com/backtrail/backtrail/internal/translate"
	"github.com/backtrail/backtrail/x86"
)

// runAlone runs an instruction that can't be translated where it is.
func (s *translator) runAlone(t *softThread, inst *x86.Inst) error {
	t.lone, t.loneAddr, t.loneSP = *inst, t.regs.Rip, t.regs.Rsp
	switch {
	case translate.UsesGS(inst):
		return errUsesGS
	case t.regs.Rip&^(pageSize-1) == vsyscallStart:
		return s.emulateVsyscall(t)
	case isSyscall(inst):
		return t.start(toSyscall)
	}
	return t.start(alone)
}

// settleAlone logs the lone instruction, if it has run.
func (s *translator) settleAlone(t *softThread) {
	if t.regs.Rip == t.loneAddr {
		return
	}
	if t.lone.Len == 0 { // userfaultfd may have brought it in since
		t.memory.space.snapshot(t.id, t.loneAddr&^(pageSize-1))
		_ = x86.Decode(t.memory.space.read(make([]byte, x86.MaxLen), t.loneAddr), x86.Mode64, &t.lone)
	}
	now := s.out.ticks()
	switch after := t.loneAddr + uint64(t.lone.Len); {
	case t.lone.Len == 0:
		s.warn("thread %d ran an instruction at %#x that backtrail cannot decode; the trace omits it", t.id, t.loneAddr)
		t.log.Interrupt(t.loneAddr, now)
	case t.lone.Op == x86.OpInt:
		t.log.Enable(t.loneAddr, t.loneSP, now)
		t.log.Disable(now)
	case t.lone.Branch == x86.BranchIndirect:
		t.log.Enable(t.loneAddr, t.loneSP, now)
		t.log.Jump(t.regs.Rip)
	case t.lone.Branch == x86.BranchUnconditional && t.lone.OpSize != 2:
		t.log.Enable(t.loneAddr, t.loneSP, now)
		t.log.Interrupt(t.regs.Rip, now)
	case t.lone.Branch == x86.BranchNone: // xbegin, whose transaction the step aborts
		t.log.Enable(t.loneAddr, t.loneSP, now)
		t.log.Interrupt(after, now)
	default:
		s.warn("thread %d ran a branch at %#x that could not be translated; the trace omits it", t.id, t.loneAddr)
		t.log.Interrupt(t.loneAddr, now)
	}
}

// emulateVsyscall does what the kernel does for a call into the vsyscall page,
// which would return to untranslated code.
func (s *translator) emulateVsyscall(t *softThread) error {
	number, known := map[uint64]uint64{0: unix.SYS_GETTIMEOFDAY, 0x400: unix.SYS_TIME, 0x800: unix.SYS_GETCPU}[t.regs.Rip-vsyscallStart]
	returnAddr, readable := t.memory.readWord(t.regs.Rsp)
	if !known || !readable {
		return t.start(alone) // it faults
	}
	var result uint64
	err := t.traced.Borrow(func(c *tracee.Caller) (err error) {
		result, err = c.Call(number, t.regs.Rdi, t.regs.Rsi, 0)
		return err
	})
	if err != nil {
		return err
	}
	t.log.Interrupt(t.regs.Rip, s.out.ticks())
	t.regs.Rax, t.regs.Rip, t.regs.Rsp = result, returnAddr, t.regs.Rsp+8
	return s.enter(t)
}
