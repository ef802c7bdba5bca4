package probe

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/internal/linux/ptrace"
	"github.com/backtrail/backtrail/internal/linux/regset"
	"github.com/backtrail/backtrail/internal/linux/signals"
	"github.com/backtrail/backtrail/internal/linux/tracee"
)

// A task is a process: its threads share signal handlers and unfinished calls.
type task struct {
	pid     int
	space   *space // nil if its program can't be probed
	threads int
	pending map[frame]*call
	// resuming holds the frames whose next pass through the first instruction of
	// a function is no new call.
	resuming map[frame]*function
	// trapHandler is what the program has chosen for SIGTRAP. gotTrap says that
	// it has received one since.
	trapHandler uint64
	gotTrap     bool
}

func newTask(pid int, sp *space) *task {
	if sp != nil {
		sp.users++
	}
	return &task{pid: pid, space: sp, pending: map[frame]*call{}, resuming: map[frame]*function{}}
}

type thread struct {
	traced *tracee.Thread
	id     ptrace.Thread
	task   *task

	stop    tracee.Kind
	signal  unix.Signal // to resume with
	regs    regset.Regs
	loaded  bool // regs are those of this stop
	changed bool // and need storing

	// mayBeInCall says that the stop may have interrupted a system call.
	mayBeInCall bool
	watched     int    // how many more system calls it stops at
	serialSeen  uint64 // the session's, when it was last found asleep

	fresh, exiting, parked bool
	awaited                bool // it must stop once more before we can leave
	// mask is the signal mask that the program last asked for.
	mask signals.Set
	// ownMask, unless 0, is its mask before a breakpoint unblocked SIGTRAP.
	ownMask signals.Set
	// home is an address in the stack that the thread was given.
	home  uint64
	stack ptrace.Mapping // the one around home, if it has been needed
	// interrupted is the last frame in which a signal came before the first instruction.
	interrupted frame
	mapping     bool // it is in a system call that may map code
	// formerAction is where the system call that it is in puts SIGTRAP's action, and
	// setsAction says that the call changes that.
	formerAction uint64
	setsAction   bool
	// calls holds its unfinished calls, oldest first, except those of goroutines.
	calls   []*call
	sampler *sampler
	memory  threadMemory
}

// stopAt starts the handling of a stop.
func (t *thread) stopAt(event tracee.Event) {
	t.id, t.stop, t.signal = t.traced.ID, event.Kind, 0
	t.loaded, t.changed, t.parked, t.mayBeInCall = false, false, false, true
}

// isSealed says that the thread's breakpoints can't be removed, so it needs us until it ends.
func (t *thread) isSealed() bool { return t.task.space != nil && t.task.space.sealed }

// load reads the registers, once for each stop.
func (t *thread) load() error {
	if t.loaded {
		return nil
	}
	const room = 512
	raw, err := t.id.ReadRegset(uint32(abi.General), slices.Grow(t.regs.Raw[:0], room)[:room])
	if err != nil {
		return err
	}
	if t.regs, t.loaded = regset.Of(raw), true; t.regs.Target != t.task.space.target.Target {
		return fmt.Errorf("thread %d has switched to another word size", t.id)
	}
	return nil
}

func (t *thread) store() error {
	if !t.changed {
		return nil
	}
	t.changed = false
	return t.id.SetRegset(uint32(abi.General), t.regs.Raw)
}

// greet prepares a new thread at its first stop.
func (s *session) greet(t *thread) error {
	if t.fresh = false; t.task.space == nil && !s.underway {
		return s.enterProgram(t)
	} else if t.task.space == nil {
		return nil
	}
	if err := t.load(); err != nil {
		return err
	}
	t.home = t.regs.SP()
	return s.sampleThread(t)
}

// born takes on a new thread. parent is nil if that is not known.
func (s *session) born(traced *tracee.Thread, parent *thread) (err error) {
	t := &thread{traced: traced, id: traced.ID, task: s.tasks[traced.Process], fresh: !traced.Attached, awaited: true}
	status, _ := t.id.Status()
	if t.memory.thread, t.mask = t, status.Blocked; parent != nil {
		t.mask, t.ownMask = parent.mask, parent.ownMask
		parent.loaded, parent.changed = false, false
		err = s.demote(parent)
	}
	if t.task == nil {
		var taskErr error
		t.task, taskErr = s.newProcess(t, parent, &status)
		s.tasks[traced.Process], t.watched, err = t.task, watchedCalls, cmp.Or(err, taskErr)
	}
	if traced.Attached {
		sleep, _ := t.id.Sleep()
		t.home = cmp.Or(mainStack(t.id, t.task.pid), sleep.SP)
	}
	t.task.threads++
	s.threads[traced] = t
	return err
}

// newProcess returns the task for the first thread of one.
func (s *session) newProcess(t, parent *thread, status *ptrace.Status) (k *task, err error) {
	pid := t.traced.Process.PID
	switch {
	case parent != nil && parent.task.space != nil:
		sp, err := s.spaceOfChild(parent, t.id)
		t.traced.Process.Leaving = parent.traced.Process.Leaving && sp == parent.task.space
		return s.child(parent.task, pid, sp), err
	case parent != nil:
		return s.child(parent.task, pid, nil), nil
	case s.ended != nil && s.ended.space != nil:
		return s.child(s.ended, pid, s.copySpace(s.ended.space, t.id)), nil
	}
	if k = newTask(pid, nil); status.Ignored.Has(unix.SIGTRAP) {
		k.trapHandler = ignoreSignal
	}
	return k, nil
}

// child returns a process that k has made. The unfinished calls stay with
// the parent, so that each is reported once.
func (s *session) child(k *task, pid int, sp *space) *task {
	if sp != nil && sp.net != 0 {
		s.netted[pid] = true
	}
	child := newTask(pid, sp)
	child.trapHandler, child.gotTrap = k.trapHandler, k.gotTrap
	return child
}

func (s *session) removeThread(t *thread, outcome Outcome) {
	s.stopSampling(t)
	for len(t.calls) > 0 {
		s.giveUp(t.task, t.calls[len(t.calls)-1].frame, outcome)
	}
	delete(s.threads, t.traced)
	s.ended = t.task
	if t.task.threads--; t.task.threads == 0 {
		if delete(s.tasks, t.traced.Process); outcome == Abandoned {
			delete(s.netted, t.task.pid)
		}
		s.leaveProgram(t.task, outcome)
	}
}

func (s *session) leaveProgram(k *task, outcome Outcome) {
	s.giveUpAll(k, outcome)
	if k.space != nil {
		if k.space.users--; k.space.users == 0 && !s.ending {
			k.space.close()
		}
	}
}

// enterProgram sets up a thread that is about to run a new program's first instruction.
func (s *session) enterProgram(t *thread) error {
	if t.sampler != nil { // its uprobes are in the new program too
		s.stopSampling(t)
		s.kernel.closing.Wait()
	}
	s.leaveProgram(t.task, Abandoned)
	if t.task.space = nil; t.task.trapHandler != ignoreSignal {
		t.task.trapHandler = defaultAction
	}
	t.loaded = false
	sp, err := s.openSpace(t.id)
	if err != nil && s.underway {
		s.warn("process %d is not probed: %v", t.id, err)
		return nil
	} else if err != nil {
		return err
	}
	t.task.space, sp.users, sp.loading = sp, 1, true
	if err := t.load(); err != nil || s.leaves(t) {
		return err
	}
	if runsValgrind(t.id) {
		s.letGo(t.traced.Process, t.task, errors.New("valgrind would read the breakpoints as its program's code"))
		return nil
	}
	if s.wantsNet(t) {
		if err := s.spreadNet(t); err != nil {
			return err
		}
	}
	t.home, t.stack = t.regs.SP(), ptrace.Mapping{}
	if err := s.rescan(t); err != nil {
		return err
	}
	return s.hookStart(t)
}
