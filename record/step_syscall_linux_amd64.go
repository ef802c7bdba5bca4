package record

import "time"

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
	t.activity, t.entered = inSyscall, time.Now()
	t.beforeSigaction()
	if t.call.isRseq() {
		// Each step would abort a critical section, so none could ever finish.
		t.regs.Orig_rax = noSyscall
		if err := t.id.WriteRegs(&t.regs); err != nil {
			return err
		}
	}
	proceed := func() error { return s.continueSyscall(t) }
	if !t.call.i386 && s.giveWay(&t.recorded, uint64(t.call.number), t.call.args, proceed) {
		return nil
	}
	return proceed()
}

func (s *stepper) continueSyscall(t *thread) error {
	if t.traced.Process.Leaving {
		return s.release(t, 0)
	}
	return t.id.UntilSyscall()
}

// onSyscallExit looks for new mappings and names after every call, which costs
// little beside stepping and needs no list of the calls that change them.
func (s *stepper) onSyscallExit(t *thread) error {
	t.activity = idle
	t.afterSigaction()
	t.process.space.refresh(t.id)
	s.announceName(&t.recorded)
	return s.resume(t)
}
