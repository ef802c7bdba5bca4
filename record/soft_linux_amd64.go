package record

import (
	"errors"
	"fmt"
	"time"

	"github.com/backtrail/backtrail/internal/linux/ptrace"
	"github.com/backtrail/backtrail/internal/linux/signals"
	"github.com/backtrail/backtrail/internal/linux/tracee"
	"github.com/backtrail/backtrail/internal/translate"
)

// A translator is the soft engine. Threads run translated code, which logs
// their branches. For anything rare (a signal, a new thread, a change of code) a
// thread is given its own registers back, the kernel does its work on those,
// and the thread enters translated code again from wherever that left it.
type translator struct {
	*session
	threads   map[*tracee.Thread]*softThread
	memories  map[*softMemory]struct{}
	crashing  map[*tracee.Process]*softThread // the one whose signal is about to dump core
	writers   writers
	lifelines lifelines
	recheckAt time.Time
	started   bool // the first thread has had its first stop

	snapshotsOwed int // by threads, for the one being taken
}

// errand is what a thread was last resumed to do.
type errand uint8

const (
	waiting    errand = iota // nothing: it stops before any instruction
	translated               // run translated code
	toSyscall                // run its own system call instruction, up to the kernel's door
	inOwnCall                // finish that call
	alone                    // run one instruction that can't be translated
)

func newTranslator(s *session) *translator {
	return &translator{
		session: s, threads: map[*tracee.Thread]*softThread{}, memories: map[*softMemory]struct{}{},
		crashing: map[*tracee.Process]*softThread{}, writers: writers{},
	}
}

func (s *translator) run() error {
	defer s.lifelines.close()
	s.mutex.Lock()
	s.onTick, s.lookAround = s.collectAll, s.recheckAll
	s.mutex.Unlock()
	return s.drive(s.handle)
}

func (s *translator) handle(event tracee.Event) {
	switch t := s.threads[event.Thread]; {
	case event.Kind == tracee.Born:
		s.onBirth(event.Thread, s.threads[event.Parent])
	case t != nil:
		s.check(t, s.onStop(t, event))
	}
}

// check gives up on a process that can't be recorded, and lets it run on.
func (s *translator) check(t *softThread, err error) {
	if err == nil || ptrace.IsGone(err) || s.threads[t.traced] != t {
		return // a killed thread has a last stop to come
	}
	var remedy string
	if s.options.PID == 0 && s.wanted == nil {
		remedy = "; --engine step can record it"
	}
	s.giveUp(t.traced.Process, err, remedy)
	s.abandon(t)
}

func (s *translator) onStop(t *softThread, event tracee.Event) (err error) {
	switch {
	case event.Kind == tracee.Gone:
		if t.errand == translated && t.log.EndAtSyscall() {
			t.errand = waiting
		}
		s.endThread(t)
		return nil
	case t.killed && event.Kind == tracee.Exiting:
		return s.onExiting(t)
	case event.Kind != tracee.Unparked:
		if err := t.traced.ID.ReadRegs(&t.regs); err != nil || s.refuse32Bit(t) {
			return err
		}
	}
	defer func() {
		// Translated code can't run without us, so even our own fault must end in letting go.
		if fault := recover(); fault != nil {
			_, _ = s.leave(t)
			err = fmt.Errorf("backtrail has a fault (%v)", fault)
		}
		t.killed = ptrace.IsGone(err)
	}()
	switch event.Kind {
	case tracee.Signal:
		return s.onSignal(t, event.Signal)
	case tracee.Syscall:
		return s.onSyscall(t)
	case tracee.Clone:
		if t.attached { // it began the call before it could be stopped
			return t.id.Deliver(0)
		}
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

func (s *translator) onPause(t *softThread, suspended bool) error {
	// In these two cases, a signal is about to come.
	due := t.errand == alone || t.errand == translated && t.log.Trapping(t.regs.Rip)
	if !due && t.errand != waiting && (suspended || s.recalled(t)) {
		if _, err := s.leaveForGood(t); err != nil {
			return err
		}
	}
	switch {
	case suspended && !t.releasing():
		return t.id.Listen()
	case t.errand == waiting:
		return s.goOn(t)
	}
	return t.resume()
}

// resume sends a thread on with its errand.
func (t *softThread) resume() error {
	switch t.errand {
	case toSyscall, inOwnCall:
		return t.id.UntilSyscall()
	case alone:
		return t.id.Step()
	}
	return t.id.Continue()
}

// leave gives t.regs the program's own values. The thread itself gets them only when it is
// next resumed. Until then it can run on by itself only if it has stopped at the trap.
func (s *translator) leave(t *softThread) (translate.Place, error) {
	was := t.errand
	if t.errand = waiting; was != translated {
		return translate.Outside, nil
	}
	regs := t.general()
	place, err := t.log.Leave(&regs, s.out.ticks)
	if mask, changed := t.log.Mask(); changed {
		_ = t.id.SetBlocked(signals.Set(mask)) // it fails only if the thread was killed
	}
	if t.regs.Gs_base = 0; err != nil {
		return place, err
	}
	if place != translate.AfterSyscall {
		t.regs.Orig_rax = noSyscall
	} else if !t.log.InSyscall(t.regs.Rip) {
		t.regs.Orig_rax = t.log.LastSyscall()
	}
	t.setGeneral(&regs)
	if ticks, triggered := t.log.Triggered(); triggered && place != translate.Outside {
		s.onTrigger(t, ticks)
	}
	return place, nil
}

// leaveForGood is leave for a thread that has stopped anywhere.
func (s *translator) leaveForGood(t *softThread) (translate.Place, error) {
	place, err := s.leave(t)
	if err != nil {
		return place, err
	}
	return place, errors.Join(t.unmute(), t.id.WriteRegs(&t.regs))
}

// noSyscall in orig_rax keeps the kernel from taking rax for a call to restart.
const noSyscall = ^uint64(0)

// onTrap serves a thread that has stopped itself.
func (s *translator) onTrap(t *softThread) error {
	place, err := s.leave(t)
	switch {
	case err != nil:
		return err
	case place == translate.BeforeSyscall && t.releasing():
		s.abandon(t) // its call may be one that translated code must not see
		return nil
	case place == translate.BeforeSyscall && !s.recalled(t):
		return s.beforeSyscall(t)
	}
	return s.goOn(t)
}

// goOn resumes a thread from the program's own registers.
func (s *translator) goOn(t *softThread) error {
	if t.releasing() {
		return s.release(t)
	}
	if t.attached {
		if err := s.welcome(t); err != nil {
			return err
		}
	}
	t.stream.signal = nil
	if err := t.unmute(); err != nil {
		return err
	}
	if held, err := s.holdForCrash(t); held || err != nil {
		return err
	}
	if t.regs.CodeBits() != 64 {
		return err32Bit
	}
	if err := s.equip(t); err != nil {
		return err
	}
	if t.knownSP != 0 && t.knownSP == t.regs.Rsp {
		s.logCallers(t)
	}
	if t.knownSP = 0; t.owesSnapshot {
		s.saveSnapshot(t)
	}
	if finishing, err := s.finishCall(t); finishing || err != nil {
		return err
	}
	if t.regs.ResumePC() != t.regs.Rip {
		// The kernel is about to move it back to its system call.
		return t.start(toSyscall)
	}
	return s.enter(t)
}

// finishCall is [tracee.Thread.FinishCall] for a thread that has left translated code.
func (s *translator) finishCall(t *softThread) (bool, error) {
	if !tracee.MayNeedFinishing(int64(t.regs.Orig_rax), int64(t.regs.Rax)) {
		return false, nil
	}
	if err := t.id.WriteRegs(&t.regs); err != nil {
		return false, err
	}
	if t.log != nil {
		now := s.out.ticks()
		if entered := t.log.DisabledAt(now); entered != 0 {
			t.traced.Entered = time.Now().Add(-time.Duration(s.out.conversion.Time(now) - s.out.conversion.Time(entered)))
		}
	}
	return t.traced.FinishCall()
}

func (s *translator) enter(t *softThread) error {
	if t.log.Full() {
		s.collect(t)
		t.log.Rewind()
		s.settleSink()
	}
	regs := t.general()
	obstacle, err := t.log.Enter(guest{s, t}, &regs, s.out.ticks)
	if err == nil && obstacle != nil && t.memory.space.find(t.regs.Rip) == nil {
		// Another thread may have mapped it just now.
		t.memory.space.refresh(t.id)
		if err = s.placeHooks(t); err == nil {
			obstacle, err = t.log.Enter(guest{s, t}, &regs, s.out.ticks)
		}
	}
	switch {
	case err != nil:
		return err
	case obstacle != nil:
		return s.runAlone(t, obstacle)
	}
	return t.startTranslated(&regs)
}

func (t *softThread) startTranslated(regs *translate.Registers) error {
	t.setGeneral(regs)
	t.errand, t.regs.Orig_rax, t.regs.Gs_base = translated, noSyscall, t.state.addr
	if err := t.id.WriteRegs(&t.regs); err != nil {
		return err
	}
	if err := t.mute(); err != nil {
		return err
	}
	return t.resume()
}

func (t *softThread) start(e errand) error {
	t.errand = e
	if err := t.id.WriteRegs(&t.regs); err != nil {
		return err
	}
	return t.resume()
}

var (
	errUsesGS = errors.New("it uses the GS register")
	err32Bit  = errors.New("it runs 32-bit code")
)

// collect moves a thread's new packets into the recording.
func (s *translator) collect(t *softThread) {
	if t.log != nil {
		s.out.append(t.stream, t.log.Take())
	}
}

func (s *translator) collectAll() {
	for _, t := range s.threads {
		s.collect(t)
	}
}

// slots lists the general registers in the order of their numbers.
func (t *softThread) slots() [16]*uint64 {
	r := &t.regs
	return [...]*uint64{&r.Rax, &r.Rcx, &r.Rdx, &r.Rbx, &r.Rsp, &r.Rbp, &r.Rsi, &r.Rdi, &r.R8, &r.R9, &r.R10, &r.R11, &r.R12, &r.R13, &r.R14, &r.R15}
}

func (t *softThread) general() translate.Registers {
	regs := translate.Registers{IP: t.regs.Rip, Flags: t.regs.Eflags}
	for i, slot := range t.slots() {
		regs.General[i] = *slot
	}
	return regs
}

func (t *softThread) setGeneral(regs *translate.Registers) {
	t.regs.Rip, t.regs.Eflags = regs.IP, regs.Flags
	for i, slot := range t.slots() {
		*slot = regs.General[i]
	}
}
