package record

import (
	"encoding/binary"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/internal/linux/ptrace"
	"github.com/backtrail/backtrail/internal/linux/tracee"
	"github.com/backtrail/backtrail/internal/remark"
	"github.com/backtrail/backtrail/internal/stackop"
	"github.com/backtrail/backtrail/record/internal/branchenc"
	"github.com/backtrail/backtrail/x86"
)

// vsyscallStart begins a page whose functions the kernel emulates.
const vsyscallStart = 0xffffffffff600000

// A stepper is the step engine. Before a thread resumes, it decodes the next
// instruction; once the thread's next stop shows that the instruction has run,
// it records it.
//
// Only plain instructions run under the trap flag. System calls and signal
// deliveries use stops of their own, so the flag never gets into r11, a signal
// frame or a new thread.
type stepper struct {
	*session
	threads   map[*tracee.Thread]*thread
	processes map[*tracee.Process]*process
}

// activity is what a thread was last resumed to do.
type activity uint8

const (
	idle            activity = iota // nothing: it stops before any instruction
	stepping                        // run its instruction
	enteringSyscall                 // run its instruction, up to the kernel's door
	inSyscall                       // finish the system call
)

// An instruction is one that a thread is about to run.
type instruction struct {
	x86.Inst        // zero if the bytes are unreadable or invalid
	addr     uint64 // differs from rip if the kernel is about to move that
	rip, sp  uint64
	count    uint64 // rcx
	mode     x86.Mode
	time     uint64 // when it was fetched; set only if tracing is off
}

func newStepper(s *session) *stepper {
	return &stepper{session: s, threads: map[*tracee.Thread]*thread{}, processes: map[*tracee.Process]*process{}}
}

func (s *stepper) handle(event tracee.Event) {
	switch t := s.threads[event.Thread]; {
	case event.Kind == tracee.Born:
		s.onBirth(event.Thread, s.threads[event.Parent])
	case t != nil:
		s.check(t, s.onStop(t, event))
	}
}

// check gives up on a process that cannot be recorded, and lets it run on.
func (s *stepper) check(t *thread, err error) {
	if err == nil || ptrace.IsGone(err) || s.threads[t.traced] != t {
		return // a killed thread has a last stop to come
	}
	s.giveUp(t.traced.Process, err, "")
	t.traced.Process.Dismiss(t.traced)
	_ = s.release(t, 0)
}

func (s *stepper) onStop(t *thread, event tracee.Event) error {
	if event.Kind == tracee.Gone {
		s.endThread(t)
		return nil
	}
	if err := t.traced.ID.ReadRegs(&t.regs); err != nil {
		return err
	}
	switch event.Kind {
	case tracee.Signal:
		return s.onSignal(t, event.Signal)
	case tracee.Syscall:
		return s.onSyscall(t)
	case tracee.Clone:
		return s.continueSyscall(t)
	case tracee.Exec:
		return s.onExec(t)
	case tracee.Unparked:
		return t.unparked()
	case tracee.Exiting:
		return s.onExiting(t)
	}
	return s.onPause(t, event.Kind == tracee.Suspended)
}

func (s *stepper) onPause(t *thread, suspended bool) error {
	switch {
	case suspended && !t.traced.Process.Leaving:
		return t.id.Listen()
	case t.activity == stepping:
		// The instruction may have run, with its trap still pending. Either
		// way the next stop tells.
		return t.id.Step()
	}
	return s.resume(t)
}

func (s *stepper) onSignal(t *thread, signal unix.Signal) error {
	var info ptrace.Siginfo
	if err := t.id.ReadSiginfo(&info); err != nil {
		return err
	}
	stepped := t.activity == stepping && signal == unix.SIGTRAP && t.isStepTrap(&info)
	ours := stepped && !t.trap.ownFlag
	if err := s.settle(t, stepped); err != nil {
		return err
	}
	if ours || signal == unix.SIGTRAP && t.withholdTrap(&info) {
		t.traced.Discard()
		return s.resume(t)
	}
	t.stream.Interrupt(t.position)
	s.noteSignal(t.pid(), t.stream, t.regs.Rip, &info)
	if t.traced.Process.Leaving {
		return s.release(t, signal)
	}
	if finishing, err := t.finishCall(); finishing || err != nil {
		return err
	}
	if err := t.revealTrapMask(); err != nil {
		return err
	}
	return t.id.Deliver(signal)
}

// settle records the thread's instruction if it has run. An instruction that
// raises a signal has run if the thread is past it, as after int3.
func (s *stepper) settle(t *thread, stepped bool) error {
	was := t.activity
	t.activity = idle
	if was != stepping && was != enteringSyscall {
		return nil
	}
	stayed := t.regs.Rip == t.next.addr
	repeating := stayed && t.next.IsRepString()
	ran := stepped && !repeating || !stayed && t.regs.Rip != t.next.rip
	if t.next.IsRepString() && (ran || stayed) {
		t.enable()
		t.stream.Rounds(t.next.addr, (t.next.count-t.regs.Rcx)&(1<<(8*t.next.AddrSize)-1))
	}
	if ran {
		s.recordStep(t)
	}
	return t.hideTrapFlag(ran)
}

// recordStep records how the thread got from its instruction to where it is.
func (s *stepper) recordStep(t *thread) {
	at := t.regs.Rip
	after := t.next.addr + uint64(t.next.Len)
	if at != after && delaysTrap(&t.next.Inst) {
		s.record(t, after)
		s.fetch(t, after)
	}
	target, direct := t.next.Target(t.next.addr)
	after = t.next.addr + uint64(t.next.Len)
	switch branch := t.next.Branch; {
	case t.next.Len == 0:
		s.warn("thread %d ran an instruction at %#x that backtrail cannot decode; the trace omits it", t.id, t.next.addr)
		t.stream.Interrupt(t.next.addr)
	case branch == x86.BranchIndirect,
		branch != x86.BranchNone && at == target,
		branch != x86.BranchUnconditional && at == after:
		s.record(t, at)
	case direct && at == target: // xbegin: stepping aborts every transaction
		s.record(t, after)
		t.stream.Interrupt(after)
	default:
		s.warn("thread %d went from %#x to %#x, which its code does not explain (a restartable sequence, or code that another thread changed); the trace omits that step", t.id, t.next.addr, at)
		t.stream.Interrupt(t.next.addr)
	}
}

// delaysTrap reports whether a step over inst can run the next instruction too:
// it loads SS, or is a system instruction that the kernel may emulate.
func delaysTrap(inst *x86.Inst) bool {
	const popSS, movToSegment, ss = 0x17, 0x8e, 2
	if inst.Encoding != x86.Legacy || inst.Branch != x86.BranchNone {
		return false
	}
	return inst.Map == 0 && (inst.Opcode == popSS || inst.Opcode == movToSegment && inst.Reg()&7 == ss) ||
		inst.Map == 1 && inst.Opcode <= 1
}

// enable turns tracing on, if it is off, before the thread's instruction.
func (t *thread) enable() {
	if !t.stream.On() {
		t.stream.Enable(t.next.addr, t.next.mode, t.next.time)
		t.stream.Remark(remark.Stack, 0, t.next.sp)
		t.enabledAt, t.position = t.next.time, t.next.addr
	}
}

// record adds the thread's instruction to its trace.
func (s *stepper) record(t *thread, next uint64) {
	t.enable()
	t.stream.Execute(&t.next.Inst, t.next.addr, next, x86.Mode(t.regs.CodeBits()))
	t.position = next
	switch kind, _ := stackop.Of(&t.next.Inst); {
	case kind.MaySwitch():
		t.stream.Time(s.out.ticks())
		t.stream.Remark(remark.Move, next, t.regs.Rsp)
	case kind.NeedsLog():
		t.stream.Remark(remark.Stack, next, t.regs.Rsp)
	}
	if t.stream.Len() >= maxBuffered {
		s.out.save(t.stream)
	}
	s.instructions++
	if s.options.executed != nil {
		s.options.executed(int(t.id), t.next.addr)
	}
}

// resume starts a thread, whose registers are fresh, on its next instruction.
func (s *stepper) resume(t *thread) error {
	if t.traced.Process.Leaving {
		return s.release(t, 0)
	}
	t.stream.signal = nil
	if finishing, err := t.finishCall(); finishing || err != nil {
		return err
	}
	if t.regs.CodeBits() == 0 {
		return fmt.Errorf("it uses a code segment of its own (selector %#x)", t.regs.Cs)
	}
	if t.process.space == nil {
		if err := s.openSpace(t); err != nil {
			return err
		}
	}
	addr := t.regs.ResumePC()
	if addr&^(pageSize-1) == vsyscallStart {
		// The kernel does the function's work and its return, with no trap.
		var returnAddr [8]byte
		t.process.space.read(returnAddr[:], t.regs.Rsp)
		t.stream.Interrupt(addr)
		addr = binary.LittleEndian.Uint64(returnAddr[:])
	}
	s.fetch(t, addr)
	t.trap.ownFlag = t.regs.Eflags&ptrace.TrapFlag != 0

	adjustMask, proceed := t.hideTrapMask, t.id.Step
	t.activity = stepping
	if branchenc.EntersKernel(&t.next.Inst) {
		adjustMask = t.revealTrapMask
	}
	if isSyscall(&t.next.Inst) {
		t.activity, proceed = enteringSyscall, t.id.UntilSyscall
	}
	if err := adjustMask(); err != nil {
		return err
	}
	return proceed()
}

// finishCall is [tracee.Thread.FinishCall] for a thread whose registers are fresh.
func (t *thread) finishCall() (bool, error) {
	if !tracee.MayNeedFinishing(int64(t.regs.Orig_rax), int64(t.regs.Rax)) && t.regs.SyscallError() != unix.EINTR {
		return false, nil
	}
	if err := t.revealTrapMask(); err != nil {
		return false, err
	}
	t.traced.Entered = t.entered
	return t.traced.FinishCall()
}

// fetch decodes the instruction at addr, and sees to it that a decoder will
// read the same bytes.
func (s *stepper) fetch(t *thread, addr uint64) {
	next, space := &t.next, t.process.space
	next.addr, next.rip, next.sp, next.mode = addr, t.regs.Rip, t.regs.Rsp, x86.Mode(t.regs.CodeBits())
	next.count = t.regs.Rcx
	// Bad code leaves Inst zero, and the CPU will raise the fault.
	_ = x86.Decode(space.read(t.code[:], addr), next.mode, &next.Inst)
	if space.publish(t.id, addr, next.Bytes()) > t.enabledAt {
		t.stream.Interrupt(addr) // a decoder looks for new code when tracing resumes
	}
	switch {
	case !t.stream.On():
		next.time = s.out.ticks()
	case t.stream.SyncDue():
		t.stream.Sync(addr, s.out.ticks())
		t.stream.Remark(remark.Stack, 0, next.sp)
	}
}
