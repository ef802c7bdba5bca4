package record

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/internal/ptrace"
	"github.com/backtrail/backtrail/perfdata"
	"github.com/backtrail/backtrail/x86"
)

type process struct {
	pid, parentPID int
	space          *space
	threads        int
	ignoresTrap    bool
}

type thread struct {
	id      ptrace.Thread
	process *process
	name    string

	stream    *stream
	enabledAt uint64 // when tracing last came on
	position  uint64 // where the trace has got to, while it is on

	activity activity
	regs     ptrace.Regs
	next     instruction
	code     [x86.MaxLen]byte
	call     call
	cloning  bool // it may be about to report a new thread
	trap     trapState
}

func (s *stepper) startFirstThread() {
	id := ptrace.Thread(s.tracer.PID())
	status, _ := id.Status()
	p := &process{pid: int(id), parentPID: os.Getpid(), ignoresTrap: status.Ignored.Has(unix.SIGTRAP)}
	s.processes[p.pid] = p
	t := s.addThread(id, p)
	if err := s.loadProgram(t); err != nil {
		s.check(t, err)
		return
	}
	s.check(t, s.onStop(t, ptrace.Stop{Thread: id, Kind: ptrace.Paused}))
}

func (s *stepper) addThread(id ptrace.Thread, p *process) *thread {
	t := &thread{id: id, process: p, stream: s.out.openStream(p.pid, int(id))}
	s.threads[id] = t
	p.threads++
	return t
}

// loadProgram describes a process that has just called exec.
func (s *stepper) loadProgram(t *thread) error {
	t.name, _ = t.id.Name()
	s.out.write(t.process.pid, int(t.id), &perfdata.Comm{Name: t.name, Exec: true})
	t.stream.Restart()
	return s.openSpace(t)
}

func (s *stepper) openSpace(t *thread) error {
	space, err := openSpace(s.out, t.process.pid, t.id)
	if err != nil {
		return fmt.Errorf("its memory is closed to us, as it is if the program's file is unreadable: %w", err)
	}
	if old := t.process.space; old != nil {
		old.close()
	}
	t.process.space = space
	return nil
}

func (s *stepper) onExec(id ptrace.Thread) {
	former, err := id.Related()
	if err != nil {
		return // it was killed
	}
	t := s.threads[former]
	if t == nil {
		_ = id.Detach(0)
		return
	}
	if former != id {
		// The thread has taken the ID of the leader, which ends unannounced.
		if leader := s.threads[id]; leader != nil {
			s.endThread(leader)
		}
		successor := s.addThread(id, t.process)
		successor.activity = inSyscall
		s.endThread(t)
		t = successor
	}
	if err = s.loadProgram(t); err == nil {
		err = s.continueSyscall(t)
	}
	s.check(t, err)
}

func (s *stepper) onClone(parent *thread) error {
	id, err := parent.id.Related()
	if err != nil {
		return err
	}
	parent.cloning = false
	if !s.leaving && s.threads[id] == nil {
		s.adopt(id, parent)
	}
	s.adoptOrphans()
	return s.continueSyscall(parent)
}

// onStranger takes the stop of a thread that is new, or was let go.
func (s *stepper) onStranger(stop ptrace.Stop) {
	delete(s.unclaimed, stop.Thread)
	switch {
	case stop.Kind == ptrace.Gone:
	case stop.Kind == ptrace.Signal:
		_ = stop.Thread.Detach(stop.Signal)
	case stop.Kind == ptrace.Exiting || s.leaving:
		_ = stop.Thread.Detach(0)
	default:
		s.unclaimed[stop.Thread] = stop
		s.adoptOrphans()
	}
}

// adoptOrphans starts the new threads whose parents were killed before they
// could report them.
func (s *stepper) adoptOrphans() {
	if len(s.unclaimed) == 0 {
		return
	}
	for _, t := range s.threads {
		if t.cloning {
			return
		}
	}
	for id := range s.unclaimed {
		s.adopt(id, nil)
	}
}

// adopt starts recording a new thread. parent is nil if it is unknown.
func (s *stepper) adopt(id ptrace.Thread, parent *thread) {
	stop, stopped := s.unclaimed[id]
	delete(s.unclaimed, id)
	status, err := id.Status()
	if err != nil {
		_ = id.Detach(0) // it was killed
		return
	}
	fork := &perfdata.Fork{ParentPID: int32(status.ParentPID), ParentTID: int32(status.ParentPID)}
	if parent != nil {
		fork.ParentPID, fork.ParentTID = int32(parent.process.pid), int32(parent.id)
	} else if status.PID != int(id) {
		fork.ParentPID, fork.ParentTID = int32(status.PID), int32(status.PID)
	}
	s.out.write(status.PID, int(id), fork)

	p := s.processes[status.PID]
	if p == nil {
		p = &process{pid: status.PID, parentPID: status.ParentPID, ignoresTrap: parent != nil && parent.process.ignoresTrap}
		s.processes[p.pid] = p
	}
	t := s.addThread(id, p)
	if parent != nil {
		t.name = parent.name
	}
	if stopped {
		s.check(t, s.onStop(t, stop))
	}
}

func (s *stepper) onExiting(t *thread) error {
	_ = s.settle(t, false) // the flags of a dying thread do not matter
	s.noteExit(t.process.space, t.stream, &t.regs)
	s.endThread(t)
	// A leader that stayed traced would report nothing more until all of its
	// threads had ended, and could not be let go.
	return t.id.Detach(0)
}

func (s *stepper) endThread(t *thread) {
	s.forget(t)
	parent := int32(t.process.parentPID)
	s.out.write(t.process.pid, int(t.id), &perfdata.Exit{ParentPID: parent, ParentTID: parent})
	s.adoptOrphans()
}

// release lets a stopped thread run on untraced, and passes it signal.
func (s *stepper) release(t *thread, signal unix.Signal) error {
	_ = t.revealTrapMask() // if this fails, so does Detach
	s.forget(t)
	if err := t.id.Detach(signal); !ptrace.IsGone(err) {
		return err
	}
	return nil
}

func (s *stepper) forget(t *thread) {
	if s.threads[t.id] != t {
		return
	}
	t.stream.Interrupt(t.position)
	s.out.closeStream(t.stream)
	delete(s.threads, t.id)
	p := t.process
	if p.threads--; p.threads == 0 {
		delete(s.processes, p.pid)
		if p.space != nil {
			p.space.close()
		}
	}
}

// leaveAll ends the recording. A daemon that the program started must neither
// die nor keep us waiting.
func (s *stepper) leaveAll() {
	s.leaving = true
	for id := range s.unclaimed {
		_ = id.Detach(0)
	}
	clear(s.unclaimed)
	for id := range s.threads {
		_ = id.Interrupt()
	}
	if n := len(s.processes); n > 0 && s.processes[s.tracer.PID()] == nil && s.failure == nil {
		s.warn("the program left child processes running (%d); they go on unrecorded", n)
	}
}
