package tracee

import (
	"errors"
	"io"
	"iter"
	"maps"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/internal/linux/ptrace"
)

// Kind says what has happened to a thread.
type Kind uint8

// The kinds of event. After all but Woken, Born and Gone the thread is stopped.
const (
	Woken     Kind = iota // to no thread: [Tree.Wake] was called
	Born                  // it is new to the tree
	Signal                // a signal is about to be delivered
	Syscall               // it is entering or leaving a system call
	Clone                 // it has made the thread that was just Born
	Exec                  // it has loaded a program, and now has the process's ID
	Paused                // it is new, was interrupted or continued, or is back from [Thread.FinishCall]
	Suspended             // job control has stopped its process
	Unparked              // what [Thread.Park] waited for has come
	Exiting               // it is about to end; not every thread reports this
	Gone                  // it has ended
)

// An Event is a thread's change of state.
type Event struct {
	Kind   Kind
	Thread *Thread
	// Signal is set for [Signal] and [Suspended].
	Signal unix.Signal
	// Parent, for [Born], is the stopped thread that has made this one. It is nil for
	// those that were there at the start, and if it was killed before it could tell.
	Parent *Thread
}

// A Process is a group of threads.
type Process struct {
	PID, ParentPID int
	// Leaving says that its threads are to be released at their next stop.
	Leaving bool

	threads      map[*Thread]struct{}
	parked       int
	signalsTaken int
	program
}

// Threads yields its traced threads.
func (p *Process) Threads() iter.Seq[*Thread] { return maps.Keys(p.threads) }

// Len returns how many those are.
func (p *Process) Len() int { return len(p.threads) }

// Dismiss sets Leaving, and recalls each thread but one that is stopped already, which may be nil.
func (p *Process) Dismiss(stopped *Thread) {
	if p.Leaving {
		return
	}
	p.Leaving = true
	for thread := range p.threads {
		if thread != stopped {
			thread.Recall()
		}
	}
}

// A Thread is a traced thread.
type Thread struct {
	ID      ptrace.Thread
	Process *Process
	// Attached says that it was running before it was traced.
	Attached bool
	// Entered may be set, at a stop, to when the thread began its last system call.
	Entered time.Time

	tree *Tree
	stop stop // the one that it really is at
	interruption
}

// A Tree is a program and its descendants.
type Tree struct {
	// Root is the first process.
	Root *Process
	// Untraced, unless it is nil, says why the program runs without being traced at all.
	Untraced error

	threads   map[ptrace.Thread]*Thread
	processes map[int]*Process
	strangers map[ptrace.Thread]stranger
	parked    map[*Thread]parking
	events    []Event

	waiter
	alarm
	surveyAt    time.Time // zero unless waits are timed
	stillAsleep func(*Thread)
}

// A stranger is a new thread that has stopped before its parent has told of it.
type stranger struct {
	stop
	since time.Time
}

// orphanTime is how long a parent may take to tell of a new thread.
const orphanTime = time.Second

func newTree(pid, parentPID int) *Tree {
	t := &Tree{
		threads: map[ptrace.Thread]*Thread{}, processes: map[int]*Process{},
		strangers: map[ptrace.Thread]stranger{}, parked: map[*Thread]parking{},
	}
	t.Root = &Process{PID: pid, ParentPID: parentPID, threads: map[*Thread]struct{}{}}
	t.root = pid
	return t
}

// Close frees what the tree holds. Threads that are still traced are let go, or killed
// if they were started by us, when the OS thread ends.
func (t *Tree) Close() {
	t.stopAlarm()
	for _, p := range t.processes {
		p.close()
	}
}

// Processes yields the processes that are traced.
func (t *Tree) Processes() iter.Seq[*Process] { return maps.Values(t.processes) }

// Backlog says whether [Tree.Next] has an event ready.
func (t *Tree) Backlog() bool { return len(t.events) > 0 || len(t.queue) > 0 }

// Next returns the next event, or io.EOF when nothing is traced any more. A thread
// that is stopped must be resumed, parked or released before the next call.
func (t *Tree) Next() (Event, error) {
	for len(t.events) == 0 {
		if t.woken.Swap(false) {
			return Event{Kind: Woken}, nil
		}
		if t.attend(); len(t.events) > 0 {
			break
		}
		t.restless.Store(len(t.strangers) > 0 || len(t.parked) > 0 || !t.surveyAt.IsZero())
		switch stop, err := t.next(t.threads); {
		case errors.Is(err, unix.ECHILD):
			return Event{}, io.EOF
		case err == nil:
			t.follow(stop)
		case !errors.Is(err, unix.EINTR):
			return Event{}, err
		}
	}
	event := t.events[0]
	t.events = slices.Delete(t.events, 0, 1)
	return event, nil
}

// attend does what is due at some time rather than at a stop.
func (t *Tree) attend() {
	t.unpark()
	if !t.surveyAt.IsZero() {
		t.survey()
	}
	for id, s := range t.strangers {
		if (len(t.threads) == 0 || time.Since(s.since) > orphanTime) && !t.hasNews() {
			t.adopt(id, nil)
		}
	}
}

// follow keeps the tree true, and turns a stop into events.
func (t *Tree) follow(s stop) {
	if s.kind == Exec {
		t.takeOverID(s.id)
	}
	thread := t.threads[s.id]
	if thread == nil {
		t.meet(s)
		return
	}
	thread.stop, thread.Entered = s, time.Time{}
	thread.unpark()
	switch s.kind {
	case Gone:
		thread.remove()
	case Clone:
		if id, err := s.id.Related(); err == nil {
			t.adopt(id, thread)
		}
	case Exec:
		thread.Process.close()
		thread.Process.program, thread.interruption = openProgram(s.id), interruption{}
	default:
		if s.kind = thread.noteStop(); s.kind == Woken {
			return
		}
	}
	t.events = append(t.events, Event{Kind: s.kind, Thread: thread, Signal: s.signal})
}

// meet takes the stop of a thread that is not in the tree.
func (t *Tree) meet(s stop) {
	delete(t.strangers, s.id)
	switch s.kind {
	case Gone:
	case Exiting, Exec:
		_ = s.id.Detach(0) // it fails only if the thread was killed
	default:
		s.consume()
		t.strangers[s.id] = stranger{s, time.Now()}
	}
}

// adopt adds a new thread, which is traced already.
func (t *Tree) adopt(id ptrace.Thread, parent *Thread) {
	early, stopped := t.strangers[id]
	delete(t.strangers, id)
	status, err := id.Status()
	if err != nil || status.TracerPID == 0 || t.threads[id] != nil {
		return // it was killed, or attaching has found it first
	}
	if t.processes[status.PID] == nil {
		p := &Process{PID: status.PID, ParentPID: status.ParentPID, threads: map[*Thread]struct{}{}, program: openProgram(id)}
		if t.processes[p.PID] = p; parent != nil {
			p.site, p.room = parent.Process.site, parent.Process.room
		}
	}
	t.add(id, t.processes[status.PID], parent)
	t.expect(id)
	if stopped {
		t.enqueue(early.stop)
	}
}

func (t *Tree) add(id ptrace.Thread, p *Process, parent *Thread) *Thread {
	thread := &Thread{ID: id, Process: p, tree: t}
	t.threads[id], t.processes[p.PID], p.threads[thread] = thread, p, struct{}{}
	t.events = append(t.events, Event{Kind: Born, Thread: thread, Parent: parent})
	return thread
}

// takeOverID gives a thread that has called exec the ID of its leader, which ends unannounced.
func (t *Tree) takeOverID(id ptrace.Thread) {
	former, err := id.Related()
	thread := t.threads[former]
	if err != nil || former == id || thread == nil {
		return
	}
	if leader := t.threads[id]; leader != nil {
		leader.remove()
		t.events = append(t.events, Event{Kind: Gone, Thread: leader})
	}
	delete(t.threads, former)
	thread.ID, t.threads[id] = id, thread
}

func (t *Thread) remove() {
	tree, p := t.tree, t.Process
	t.unpark()
	delete(tree.threads, t.ID)
	if delete(p.threads, t); len(p.threads) == 0 {
		delete(tree.processes, p.PID)
		p.close()
	}
}

// Release lets a stopped thread run on untraced. At a [Signal] stop it gets signal,
// unless that is 0. If the thread was killed, it stays in the tree until it is [Gone].
func (t *Thread) Release(signal unix.Signal) error {
	if signal == 0 {
		t.Discard()
	}
	if _, err := t.finishCall(true); err != nil {
		return err
	}
	if err := t.ID.Detach(signal); err != nil {
		return err
	}
	t.remove()
	return nil
}

// Recall makes a thread stop before its next instruction.
func (t *Thread) Recall() {
	if t.ID.Interrupt() == nil && t.tree.outlived { // it fails only if the thread was killed
		t.tree.recalled = append(t.tree.recalled, t.ID)
	}
}

// Discard says that the signal at which the thread has stopped is not the program's.
func (t *Thread) Discard() {
	t.stop.consume()
	if t.stop.kind == Signal {
		t.stop.signal = 0
	}
}

// Ended returns the status of the first process, if its end has been seen.
func (t *Tree) Ended() (unix.WaitStatus, bool) { return t.status, t.reaped }

// ExitStatus waits for the end of a program that we started, and that is no longer
// traced. It calls suspended whenever job control stops or resumes it.
func (t *Tree) ExitStatus(suspended func(bool)) (unix.WaitStatus, error) {
	for !t.reaped {
		switch _, err := unix.Wait4(t.root, &t.status, unix.WALL|unix.WUNTRACED|unix.WCONTINUED, nil); {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return 0, os.NewSyscallError("wait4", err)
		case t.status.Exited() || t.status.Signaled():
			t.reaped = true
		default:
			suspended(t.status.Stopped())
		}
	}
	return t.status, nil
}
