package probe

import (
	"cmp"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/internal/ptrace"
	"github.com/backtrail/backtrail/probe/internal/isa"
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
	id   ptrace.Thread
	task *task

	stop    ptrace.StopKind
	signal  unix.Signal // to resume with
	regs    isa.Regs
	loaded  bool // regs are those of this stop
	changed bool // and need storing

	fresh, exiting bool
	awaited        bool // it must stop once more before we can leave
	// mask is the signal mask that the program last asked for.
	mask ptrace.SignalSet
	// home is an address in the stack that the thread was given.
	home  uint64
	stack ptrace.Mapping // the one around home, if it has been needed
	// interrupted is the last frame in which a signal came before the first instruction.
	interrupted frame
	mapping     bool // it is in a system call that may map code
	// formerAction is where the system call that it is in puts an ignored SIGTRAP's action.
	formerAction uint64
	// calls holds its unfinished calls, oldest first, except those of goroutines.
	calls   []*call
	retried bool // its last stop was in a wait that we had the kernel restart
	sampler *sampler
	memory  threadMemory
}

func (s *session) addThread(id ptrace.Thread, owner *task) *thread {
	t := &thread{id: id, task: owner}
	t.memory.thread = t
	owner.threads++
	s.threads[id] = t
	return t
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
	t.regs, t.loaded = isa.Regs{Target: t.task.space.target, Raw: raw}, true
	if !t.regs.Fit() {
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
	t.fresh = false
	if t.task.space == nil {
		return nil
	}
	if err := t.load(); err != nil {
		return err
	}
	t.home = t.regs.SP()
	return s.sampleThread(t)
}

func (s *session) cloned(parent *thread) error {
	id, err := parent.id.Related()
	if err != nil {
		return err
	}
	status, err := id.Status()
	if err != nil || s.threads[id] != nil {
		return err
	}
	if err = s.demote(parent); status.PID == parent.task.pid {
		s.adopt(id, parent.task, parent.mask)
		return err
	}
	sp := parent.task.space
	if sp != nil {
		var forkErr error
		sp, forkErr = s.spaceOfChild(parent, id)
		err = cmp.Or(err, forkErr)
	}
	s.adopt(id, parent.task.child(status.PID, sp), parent.mask)
	return err
}

// child returns a process that this one has made. The unfinished calls stay with
// the parent, so that each is reported once.
func (k *task) child(pid int, sp *space) *task {
	child := newTask(pid, sp)
	child.trapHandler, child.gotTrap = k.trapHandler, k.gotTrap
	return child
}

func (s *session) adopt(id ptrace.Thread, owner *task, mask ptrace.SignalSet) {
	t := s.addThread(id, owner)
	t.fresh, t.awaited, t.mask = true, true, mask
	if stop, ok := s.early[id]; ok {
		delete(s.early, id)
		s.handle(stop)
	}
}

// adoptOrphans takes on the processes that a dead one made but never announced.
func (s *session) adoptOrphans(dead *task) {
	for id := range s.early {
		status, err := id.Status()
		if err != nil || s.threads[ptrace.Thread(status.ParentPID)] != nil || status.PID != int(id) || dead.threads > 0 {
			continue
		}
		var sp *space
		if dead.space != nil {
			sp = s.copySpace(dead.space, id)
		}
		s.adopt(id, dead.child(status.PID, sp), status.Blocked)
	}
}

// takeOverID gives a thread that has called exec the ID of its process.
func (s *session) takeOverID(id ptrace.Thread) {
	former, err := id.Related()
	t := s.threads[former]
	if err != nil || former == id || t == nil {
		return
	}
	if leader := s.threads[id]; leader != nil {
		s.removeThread(leader, Abandoned)
	}
	s.drain(t)
	delete(s.threads, former)
	t.id, s.threads[id] = id, t
}

func (s *session) removeThread(t *thread, outcome Outcome) {
	s.stopSampling(t)
	for len(t.calls) > 0 {
		s.giveUp(t.task, t.calls[len(t.calls)-1].frame, outcome)
	}
	delete(s.threads, t.id)
	if t.task.threads--; t.task.threads == 0 {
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
	if err := t.load(); err != nil || s.ending {
		return err
	}
	t.home, t.stack = t.regs.SP(), ptrace.Mapping{}
	if err := s.rescan(t); err != nil {
		return err
	}
	return sp.hookStart(t.id)
}
