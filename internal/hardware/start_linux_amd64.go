package hardware

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/internal/choose"
	"github.com/backtrail/backtrail/internal/linux/ptrace"
	"github.com/backtrail/backtrail/internal/linux/tracee"
	"github.com/backtrail/backtrail/internal/perfevent"
	"github.com/backtrail/backtrail/internal/standin"
	"github.com/backtrail/backtrail/perfdata"
)

func (s *session) attach() (Result, error) {
	status, err := ptrace.Thread(s.options.PID).Status()
	if err != nil {
		return Result{}, fmt.Errorf("there is no process %d", s.options.PID)
	}
	pid := status.PID
	if err = s.prepareFilters(filesOf(pid)); err == nil {
		s.mu.Lock()
		if len(s.filterFiles) > 0 {
			// Where ptrace is refused, most threads still get the filters, and the rest a gap.
			if awaitRelease, err := s.holdRunning(pid); err == nil {
				defer awaitRelease()
			}
		}
		if err = s.followRunning(pid); err != nil {
			s.holder.leave()
		}
		s.mu.Unlock()
	}
	if err != nil {
		s.out.discard()
		return Result{}, fmt.Errorf("process %d: %w", pid, err)
	}
	const never = -1
	s.record(never, ptrace.Thread(pid).ProcessHasEnded)
	s.out.noteOutcome(pid, perfdata.Outcome{Fate: perfdata.Released, Attached: true})
	return s.finish(Result{PID: pid})
}

// followRunning starts to trace a process that has loaded its program.
func (s *session) followRunning(pid int) (err error) {
	if err := s.placeFilters(pid); err != nil {
		return err
	}
	if err := s.follow(func(visit func(int, bool) error) error { return eachThread(pid, visit) }); err != nil {
		return err
	}
	if s.out, err = s.createOutput(); err != nil {
		return err
	}
	if len(s.filterFiles) > 0 {
		s.out.filters = newFilterWatch(s.filterFiles, pid, !s.plan.perThread)
		s.out.filters.fixed = s.placed.fixed
		if s.options.PID != 0 && s.holder == nil {
			s.out.filters.released[int32(pid)] = 0
		} else if s.holder != nil && s.holder.beganUnwatched {
			s.out.filters.unwatched[int32(pid)] = 0
		}
		if s.placed.clipped {
			s.markGaps()
		}
	}
	// The sideband is on, so that nothing happens between this and its records.
	s.out.describe(pid)
	if err := s.enable(); err != nil {
		return err
	}
	if s.trigger != nil {
		s.trigger.armAll(pid)
	}
	return nil
}

func (s *session) finish(result Result) (Result, error) {
	if s.trigger != nil {
		result.Snapshots = s.trigger.fired
	}
	s.warnOfLimits()
	err := s.out.finish()
	if err == nil && s.trigger != nil && !s.trigger.found {
		err = choose.NotLoaded(s.trigger.Function)
	}
	result.Warnings = s.out.warnings
	return result, err
}

func (s *session) warnOfLimits() {
	shared := !s.plan.perThread && s.out.severalThreads
	switch {
	case s.out.traceBytes == 0 && s.trigger == nil:
		s.out.warn("the processor wrote no trace: the program slept throughout, or gained privileges, which ends tracing")
	case !s.out.clock.Valid:
		s.out.warn("the kernel's clock is not the time stamp counter, so threads and mappings can't be placed in the trace; use --engine soft")
	case shared && (s.options.Timing == TimingCoarse || !s.plan.pmu.hasMTC() && s.options.Timing != TimingCycles):
		s.out.warn("time is coarse in this trace, so threads that shared a CPU may be mixed up; use --per-thread")
	}
}

func (s *session) launch() (Result, error) {
	path, err := standin.FindProgram(s.options.Command[0])
	if err != nil {
		return Result{}, err
	}
	if err = s.prepareFilters([]string{path}); err != nil {
		return Result{}, err
	}
	ended, ending, err := os.Pipe()
	if err != nil {
		return Result{}, err
	}
	defer ended.Close()
	defer ending.Close()
	relay := standin.NewRelay(s.options.RelaySignals)
	defer relay.Close()
	var first tracee.Event
	start := func() (pid int, err error) {
		if s.plan.onExec {
			return s.startInheriting(path)
		}
		pid, first, err = s.startHeld(path, relay)
		return pid, err
	}
	held, release := make(chan struct{}), make(chan struct{})
	hold := func() {
		defer close(held)
		if s.holder != nil {
			s.holder.holdStarted(first)
		}
	}
	defer close(release)
	pid, err := relay.StandInFor(func() (int, error) { return fromIdleThread(start, hold, release) })
	if err != nil {
		s.close()
		s.out.discard()
		return Result{}, err
	}

	var status unix.WaitStatus
	var waitErr error
	waited := make(chan struct{})
	go func() {
		if s.holder != nil {
			status, waitErr = s.holder.awaitRoot()
		} else {
			status, waitErr = relay.Wait(pid)
		}
		close(waited)
		_ = ending.Close()
	}()
	s.record(int(ended.Fd()), func() bool { return false })
	outcome := perfdata.Outcome{Fate: perfdata.Released}
	select {
	case <-waited:
		if waitErr == nil {
			outcome = perfdata.Outcome{Fate: perfdata.Ended, Status: uint32(status)}
		}
		if waitErr == nil && status.Signaled() {
			s.out.noteDeath(pid, status.Signal())
		}
	default: // the file is finished at once, however long the program runs on
	}
	s.out.noteOutcome(pid, outcome)
	result, err := s.finish(Result{PID: pid})
	<-waited
	<-held // or its children would die with us
	result.Status = uint32(status)
	return result, cmp.Or(err, waitErr)
}

// fromIdleThread calls start and then hold on a thread that then runs no code until release is
// closed. It holds events for its child to inherit, and enabling the child's
// enables those too. Nor may it end, since a child can ask to die with its parent.
func fromIdleThread(start func() (int, error), hold func(), release <-chan struct{}) (pid int, err error) {
	started := make(chan struct{})
	go func() {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		pid, err = start()
		close(started)
		hold()
		const standardSignals = 1<<31 - 1
		var blocked, before unix.Sigset_t
		blocked.Val[0] = standardSignals
		_ = unix.PthreadSigmask(unix.SIG_BLOCK, &blocked, &before)
		<-release
		_ = unix.PthreadSigmask(unix.SIG_SETMASK, &before, nil)
	}()
	<-started
	return pid, err
}

// startInheriting starts a program that is traced from its exec on.
func (s *session) startInheriting(path string) (pid int, err error) {
	if err := s.follow(func(visit func(int, bool) error) error { return visit(perfevent.ThisThread, false) }); err != nil {
		return 0, err
	}
	if s.out, err = s.createOutput(); err != nil {
		return 0, err
	}
	stdio := s.options.Stdio
	defer runtime.KeepAlive(stdio)
	return standin.Spawn(path, s.options.Command, stdio)
}

// startHeld starts a program under ptrace: one thread's events, filters and breakpoints
// can't be made before it is there. It then lets go, or leaves it to a holder at a stop.
func (s *session) startHeld(path string, relay *standin.Relay) (pid int, event tracee.Event, err error) {
	tree, err := tracee.Start(path, s.options.Command, s.options.Stdio)
	if err != nil {
		return 0, event, standin.StartError(path, err)
	}
	pid = tree.Root.PID
	for tree.Backlog() && err == nil { // it is born, and then paused
		event, err = tree.Next()
	}
	if tree.Untraced != nil {
		// The kernel ends tracing at such an exec anyway, and the recording says so.
		tree.Close()
		s.out, err = s.createOutput()
		return pid, event, err
	}
	if err == nil {
		err = s.followRunning(pid)
	}
	if err == nil && s.trigger != nil {
		event, err = s.armWhileLoading(tree, event)
	}
	if err == nil && len(s.filterFiles) > 0 {
		s.holder = s.newHolder(tree, relay)
		return pid, event, nil
	}
	defer tree.Close()
	if err == nil {
		err = event.Thread.Release(event.Signal)
	}
	if err != nil {
		tree.Kill()
		return 0, event, err
	}
	return pid, event, nil
}

// armWhileLoading looks for the trigger's function in each library that the dynamic
// loader maps, up to the first system call from elsewhere. It returns the program's last stop.
func (s *session) armWhileLoading(tree *tracee.Tree, event tracee.Event) (_ tracee.Event, err error) {
	thread := event.Thread.ID
	loader := loaderOf(thread)
	for loader != nil && !s.trigger.isSpent() {
		if err := thread.UntilSyscall(); err != nil {
			return event, err
		}
		switch event, err = tree.Next(); {
		case err != nil:
			return event, err
		case event.Kind == tracee.Gone:
			return event, errors.New("the program was killed while it was being loaded")
		case event.Kind != tracee.Syscall:
			return event, nil
		}
		s.pass() // which arms at each new mapping
		if pc := pcOf(thread); pc < loader.Start || pc >= loader.End {
			break
		}
	}
	return event, nil
}

// loaderOf returns the code of the dynamic loader of a program that has not yet
// run, or nil.
func loaderOf(thread ptrace.Thread) *ptrace.Mapping {
	pc := pcOf(thread)
	program, _ := os.Readlink(fmt.Sprintf("/proc/%d/exe", thread))
	maps, _ := thread.CodeMappings()
	for _, m := range maps {
		if m.Start <= pc && pc < m.End && m.Name != program {
			return &m
		}
	}
	return nil
}

// pcOf returns where a stopped thread is, or 0.
func pcOf(thread ptrace.Thread) uint64 {
	var regs ptrace.Regs
	_ = thread.ReadRegs(&regs)
	return regs.Rip
}
