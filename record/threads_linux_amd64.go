package record

import (
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/backtrail/backtrail/internal/linux/ptrace"
	"github.com/backtrail/backtrail/internal/linux/tracee"
	"github.com/backtrail/backtrail/perfdata"
)

// A recorded is what every engine keeps of a thread.
type recorded struct {
	traced *tracee.Thread
	id     ptrace.Thread // the one that stream is for
	name   string
	stream *stream
	// unparked is what to do once it is no longer parked.
	unparked func() error
}

func (t *recorded) pid() int { return t.traced.Process.PID }

// drive records until nothing is traced any more. handle must leave no thread stopped that is not parked.
func (s *session) drive(handle func(tracee.Event)) error {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.tree.Untraced != nil {
		s.warn("the program ran unrecorded, because %v", s.tree.Untraced)
	}
	getUnderway := sync.OnceFunc(func() { close(s.underway) })
	for {
		if !s.leaving && (s.stopping || s.failure != nil || s.out.err != nil || s.tree.Root.Len() == 0) {
			s.leaveAll()
		}
		s.mutex.Unlock()
		event, err := s.tree.Next()
		s.mutex.Lock()
		switch {
		case errors.Is(err, io.EOF):
			return s.failure
		case err != nil:
			return err
		case event.Kind == tracee.Woken:
			continue
		case event.Thread.Process == s.tree.Root && (event.Kind == tracee.Paused || event.Kind == tracee.Suspended):
			s.relay.ProgramSuspended(event.Kind == tracee.Suspended)
		case event.Kind == tracee.Born && s.leaving:
			event.Thread.Process.Leaving = true
		}
		if handle(event); event.Kind != tracee.Born {
			getUnderway()
		}
	}
}

// leaveAll ends the recording. A daemon that the program started must neither
// die nor keep us waiting.
func (s *session) leaveAll() {
	s.leaving = true
	children := 0
	for p := range s.tree.Processes() {
		children++
		p.Dismiss(nil)
	}
	if children > 0 && s.tree.Root.Len() == 0 && s.failure == nil {
		s.warn("the program left child processes running (%d); they go on unrecorded", children)
	}
}

// A yield is a reason to stop recording a process that is no failure: the program
// needs something that we hold.
type yield struct{ error }

// giveUp says why a process is let go, unless that has been decided already.
func (s *session) giveUp(p *tracee.Process, reason error, remedy string) {
	if p.Leaving {
		return
	}
	name, _ := ptrace.Thread(p.PID).Name()
	err := fmt.Errorf("process %d (%s) ran on unrecorded, because %w", p.PID, name, reason)
	switch _, yields := errors.AsType[yield](reason); {
	case yields:
		s.warn("%v", err)
	case p == s.tree.Root && s.failure == nil:
		s.failure = fmt.Errorf("%w%s", err, remedy)
	default:
		s.warn("%v%s", err, remedy)
	}
}

// giveWay lets go of the process, if any, that must be untraced for the system call
// which a thread is about to make. It reports whether the thread has to wait for that.
func (s *session) giveWay(t *recorded, number uint64, args [6]uint64, then func() error) bool {
	p, reason := t.traced.NeedsUntraced(number, args)
	if p == nil {
		return false
	}
	s.giveUp(p, yield{reason}, "")
	p.Dismiss(t.traced)
	t.park(p.AllParked, then)
	return true
}

func (t *recorded) park(until func() bool, then func() error) {
	t.unparked = then
	t.traced.Park(until)
}

// announceThread starts the trace of a thread that was just born. parent may be nil.
func (s *session) announceThread(thread *tracee.Thread, parent *recorded) recorded {
	t := recorded{traced: thread, id: thread.ID}
	pid, tid := t.pid(), int(t.id)
	if parent != nil {
		t.name = parent.name
		s.out.write(pid, tid, &perfdata.Fork{ParentPID: int32(parent.pid()), ParentTID: int32(parent.id)})
	} else {
		t.name, _ = t.id.Name()
		if !s.begun {
			s.out.write(pid, pid, &perfdata.Comm{Name: t.name, Exec: true})
		}
		if creator := int32(thread.Process.ParentPID); tid != pid || s.begun {
			if tid != pid {
				creator = int32(pid)
			}
			s.out.write(pid, tid, &perfdata.Fork{ParentPID: creator, ParentTID: creator})
			s.out.write(pid, tid, &perfdata.Comm{Name: t.name})
		}
	}
	t.stream, s.begun = s.out.openStream(pid, tid), true
	return t
}

// announceProgram notes an exec. A thread that has taken its leader's ID gets a new trace.
func (s *session) announceProgram(t *recorded) {
	if former := *t; t.id != t.traced.ID {
		t.id, t.stream = t.traced.ID, s.out.openStream(t.pid(), int(t.traced.ID))
		s.out.closeStream(former.stream)
		s.announceExit(&former)
	}
	t.name, _ = t.id.Name()
	s.out.write(t.pid(), int(t.id), &perfdata.Comm{Name: t.name, Exec: true})
}

// announceName notes that a thread may have changed its name.
func (s *session) announceName(t *recorded) {
	if name, err := t.id.Name(); err == nil && name != t.name {
		t.name = name
		s.out.write(t.pid(), int(t.id), &perfdata.Comm{Name: name})
	}
}

func (s *session) announceExit(t *recorded) {
	parent := int32(t.traced.Process.ParentPID)
	s.out.write(t.pid(), int(t.id), &perfdata.Exit{ParentPID: parent, ParentTID: parent})
}
