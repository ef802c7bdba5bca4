package record

import (
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/internal/linux/ptrace"
	"github.com/backtrail/backtrail/internal/linux/tracee"
	"github.com/backtrail/backtrail/x86"
)

type process struct {
	space       *space // nil until it is needed
	threads     int
	ignoresTrap bool
}

type thread struct {
	recorded
	process *process

	enabledAt uint64 // when tracing last came on
	position  uint64 // where the trace has got to, while it is on

	activity activity
	regs     ptrace.Regs
	next     instruction
	code     [x86.MaxLen]byte
	call     call
	entered  time.Time // when that began
	trap     trapState
}

// onBirth starts recording a new thread. parent is nil if it is unknown.
func (s *stepper) onBirth(traced *tracee.Thread, parent *thread) {
	t := &thread{process: s.processes[traced.Process]}
	if t.process == nil {
		status, _ := traced.ID.Status()
		t.process = &process{ignoresTrap: status.Ignored.Has(unix.SIGTRAP) || parent != nil && parent.process.ignoresTrap}
		s.processes[traced.Process] = t.process
	}
	t.process.threads++
	if s.threads[traced] = t; parent != nil {
		t.recorded = s.announceThread(traced, &parent.recorded)
	} else {
		t.recorded = s.announceThread(traced, nil)
	}
}

func (s *stepper) openSpace(t *thread) error {
	space, err := openSpace(s.out, t.pid(), t.id)
	if err != nil {
		return fmt.Errorf("its memory is closed to us, as it is if the program's file is unreadable: %w", err)
	}
	if old := t.process.space; old != nil {
		old.close()
	}
	t.process.space = space
	return nil
}

func (s *stepper) onExec(t *thread) error {
	s.announceProgram(&t.recorded)
	t.stream.Restart()
	if err := s.openSpace(t); err != nil {
		return err
	}
	return s.continueSyscall(t)
}

func (s *stepper) onExiting(t *thread) error {
	_ = s.settle(t, false) // the flags of a dying thread do not matter
	s.noteExit(t.process.space, t.stream, &t.regs)
	s.endThread(t)
	// A leader that stayed traced would report nothing more until all of its
	// threads had ended, and could not be let go.
	return t.traced.Release(0)
}

func (s *stepper) endThread(t *thread) {
	s.forget(t)
	s.announceExit(&t.recorded)
}

// release lets a stopped thread run on untraced, and passes it signal.
func (s *stepper) release(t *thread, signal unix.Signal) error {
	_ = t.revealTrapMask() // if this fails, so does Release
	t.traced.Entered = t.entered
	err := t.traced.Release(signal)
	if !ptrace.IsGone(err) {
		s.forget(t)
	}
	return err
}

func (s *stepper) forget(t *thread) {
	t.stream.Interrupt(t.position)
	s.out.closeStream(t.stream)
	delete(s.threads, t.traced)
	p := t.process
	if p.threads--; p.threads == 0 {
		delete(s.processes, t.traced.Process)
		if p.space != nil {
			p.space.close()
		}
	}
}
