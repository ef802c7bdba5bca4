package record

import (
	"errors"
	"fmt"
	"io"

	"github.com/backtrail/backtrail/internal/ptrace"
	"github.com/backtrail/backtrail/internal/translate"
)

// A translator is the soft engine. Threads run translated code, which logs
// their branches. For anything rare (a signal, a new thread, a change of code) a
// thread is given its own registers back, the kernel does its work on those,
// and the thread enters translated code again from wherever that left it.
type translator struct {
	*session
	threads   map[ptrace.Thread]*softThread
	processes map[int]*softProcess
	unclaimed map[ptrace.Thread]ptrace.Stop // new threads whose parent has yet to report them
	leaving   bool                          // threads are let go at their next stop
	failure   error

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
		session:   s,
		threads:   map[ptrace.Thread]*softThread{},
		processes: map[int]*softProcess{},
		unclaimed: map[ptrace.Thread]ptrace.Stop{},
	}
}

// run records the program that has been started, or else the attached threads.
func (s *translator) run(attached []ptrace.Thread) error {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.onTick = s.collectAll
	if attached != nil {
		s.adoptAttached(attached)
	} else {
		s.startFirstThread()
	}
	for {
		if !s.leaving && (s.stopping || s.failure != nil || s.out.err != nil || s.processes[s.tracer.PID()] == nil) {
			s.leaveAll()
		}
		stop, stopped, err := s.wait(len(s.threads) > 1)
		switch {
		case errors.Is(err, io.EOF):
			return s.failure
		case err != nil:
			return err
		case !stopped:
			continue
		}
		switch t := s.threads[stop.Thread]; {
		case stop.Kind == ptrace.Exec:
			s.onExec(stop.Thread)
		case t == nil:
			s.onStranger(stop)
		default:
			s.check(t, s.onStop(t, stop))
		}
	}
}

// check gives up on a process that can't be recorded, and lets it run on.
func (s *translator) check(t *softThread, err error) {
	if err == nil || ptrace.IsGone(err) {
		return // a killed thread has a last stop to come
	}
	err = fmt.Errorf("process %d (%s) ran on unrecorded, because %w", t.process.pid, t.name, err)
	if s.options.PID == 0 && s.wanted == nil {
		err = fmt.Errorf("%w; --engine step can record it", err)
	}
	switch {
	case t.memory != nil && t.memory.abandoned:
	case t.process.pid == s.tracer.PID() && s.failure == nil:
		s.failure = err
	default:
		s.warn("%v", err)
	}
	s.abandon(t)
}

func (s *translator) onStop(t *softThread, stop ptrace.Stop) (err error) {
	if stop.Kind == ptrace.Gone {
		if t.errand == translated && t.log.EndAtSyscall() {
			t.errand = waiting
		}
		s.endThread(t)
		return nil
	}
	if t.killed && stop.Kind == ptrace.Exiting {
		return s.onExiting(t)
	}
	if err := t.id.ReadRegs(&t.regs); err != nil {
		return err
	}
	defer func() {
		// Translated code can't run without us, so even our own fault must end in letting go.
		if fault := recover(); fault != nil {
			_, _ = s.leave(t)
			err = fmt.Errorf("backtrail has a fault (%v)", fault)
		}
		t.killed = ptrace.IsGone(err)
	}()
	switch stop.Kind {
	case ptrace.Signal:
		return s.onSignal(t, stop.Signal)
	case ptrace.Syscall:
		return s.onSyscall(t)
	case ptrace.Clone:
		return s.onClone(t)
	case ptrace.Exiting:
		return s.onExiting(t)
	}
	return s.onPause(t, stop.Kind == ptrace.Suspended)
}

func (s *translator) onPause(t *softThread, suspended bool) error {
	if t.process.pid == s.tracer.PID() {
		s.relay.ProgramSuspended(suspended)
	}
	switch {
	case suspended && !s.releasing(t):
		return t.id.Listen()
	case t.errand == waiting:
		return s.goOn(t)
	case !s.recalled(t) || t.errand == alone || t.errand == translated && t.log.AtTrap(t.regs.Rip):
		return t.resume() // in the last two cases, a signal is about to come
	}
	if _, err := s.leave(t); err != nil {
		return err
	}
	if !suspended {
		s.retryInterrupted(t)
	}
	return s.goOn(t)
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

// leave gives t.regs the program's own values. The thread itself gets them only
// when it is next resumed.
func (s *translator) leave(t *softThread) (translate.Place, error) {
	was := t.errand
	if t.errand = waiting; was != translated {
		return translate.Outside, nil
	}
	regs := t.general()
	place, err := t.log.Leave(&regs, s.out.ticks)
	if err != nil {
		return place, err
	}
	t.setGeneral(&regs)
	if place != translate.AfterSyscall {
		t.regs.Orig_rax = noSyscall
	}
	if ticks, triggered := t.log.Triggered(); triggered && place != translate.Outside {
		s.onTrigger(t, ticks)
	}
	return place, nil
}

// noSyscall in orig_rax keeps the kernel from taking rax for a call to restart.
const noSyscall = ^uint64(0)

// onTrap serves a thread that has stopped itself.
func (s *translator) onTrap(t *softThread) error {
	place, err := s.leave(t)
	switch {
	case err != nil:
		return err
	case place == translate.BeforeSyscall && !s.recalled(t):
		return s.beforeSyscall(t)
	}
	return s.goOn(t)
}

// goOn resumes a thread from the program's own registers.
func (s *translator) goOn(t *softThread) error {
	if t.attached {
		if err := s.welcome(t); err != nil {
			return err
		}
	}
	if s.releasing(t) && !t.owesStop {
		return s.releaseWhole(t)
	}
	t.stream.signal = nil
	if err := t.unmute(); err != nil {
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
	if t.regs.ResumePC() != t.regs.Rip {
		// The kernel is about to move it back to its system call.
		return t.start(toSyscall)
	}
	return s.enter(t)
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
	t.waited = 0
	t.regs.Orig_rax, t.regs.Gs_base = noSyscall, t.state.addr
	return t.start(translated)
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
