package probe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/internal/base/ending"
	"github.com/backtrail/backtrail/internal/engine/leftover"
	"github.com/backtrail/backtrail/internal/linux/ptrace"
	"github.com/backtrail/backtrail/internal/linux/tracee"
	"github.com/backtrail/backtrail/internal/perfevent"
	"github.com/backtrail/backtrail/internal/standin"
	"github.com/backtrail/backtrail/unwind"
)

// tickPeriod bounds how long a call waits in the kernel before it is reported.
const tickPeriod = 20 * time.Millisecond

// A session is one run. All of it but the atomic fields belongs to the tracer's thread.
type session struct {
	Options
	tree   *tracee.Tree
	relay  *standin.Relay
	result Result

	threads  map[*tracee.Thread]*thread
	tasks    map[*tracee.Process]*task
	ended    *task        // the last to have lost a thread, which may have left an orphan
	netted   map[int]bool // the processes that may have a net
	gaveWay  bool
	catalog  catalog
	kernel   kernelEngine
	warned   map[string]bool
	beganAt  uint64 // on the clock of uprobes
	underway bool   // the program has run code of its own

	failure   error
	reportErr error
	cancelled atomic.Bool
	ticking   atomic.Bool
	ending    bool

	// Scratch space.
	registers abi.Registers
	floats    []byte
	info      ptrace.Siginfo
	unwinder  unwind.Unwinder
	stack     unwind.Stack
	frames    map[frameKey]stackSite
	window    window
	spare     []*call
	serial    uint64
}

func run(ctx context.Context, options Options) (Result, error) {
	s := &session{
		Options: options, threads: map[*tracee.Thread]*thread{}, tasks: map[*tracee.Process]*task{}, netted: map[int]bool{},
		frames: map[frameKey]stackSite{}, warned: map[string]bool{}, beganAt: perfevent.Now(), floats: make([]byte, 1024),
	}
	s.catalog = newCatalog(options.Probes, s.warn)
	if err := s.kernel.choose(options.Engine); err != nil {
		return Result{}, err
	}
	s.relay = standin.NewRelay(options.RelaySignals && s.launched())
	defer func() { s.relay.Close() }()
	err := tracee.OnOwnThread(func() error { return s.trace(ctx) })
	for pid := range s.netted {
		tracee.AwaitUntraced(ptrace.Thread(pid))
		leftover.Remove(pid)
	}
	return s.result, err
}

func (s *session) launched() bool { return len(s.Command) > 0 }

func (s *session) now() time.Duration { return time.Duration(perfevent.Now() - s.beganAt) }

func (s *session) warn(format string, args ...any) {
	const most = 20
	message := fmt.Sprintf(format, args...)
	if len(s.warned) >= most {
		message = "further warnings are not listed"
	}
	if !s.warned[message] && s.Warn != nil {
		s.Warn(message)
	}
	s.warned[message] = true
}

// fail ends the probing, unless err only says that a thread was killed.
func (s *session) fail(err error) {
	if err != nil && s.failure == nil && !ptrace.IsGone(err) {
		s.failure = err
	}
}

func (s *session) trace(ctx context.Context) error {
	begin := s.attach
	if s.launched() {
		begin = s.launch
	}
	if err := begin(); err != nil {
		return err
	}
	if s.failure == nil && s.Started != nil {
		s.Started()
	}
	defer s.tree.Close()
	s.tree.Hurry()
	s.tree.TimeWaits(s.stillAsleep)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer s.tick(ctx)()
	for relaying := s.RelaySignals && s.launched(); len(s.threads) > 0 && s.failure == nil && !s.cancelled.Load() && s.next(); {
		if _, ended := s.tree.Ended(); ended && relaying && len(s.threads) > 0 {
			// Only descendants are left. A signal now asks us to let them go.
			told, stop := ending.Context(ctx)
			defer stop()
			context.AfterFunc(told, cancel)
			s.relay.Close()
			s.relay, relaying = standin.NewRelay(false), false
		}
	}
	if s.failure != nil && s.launched() && !s.underway {
		_ = unix.Kill(s.tree.Root.PID, unix.SIGKILL) // it has done nothing yet
	}
	s.detach()
	if !s.gaveWay { // or else they may have come later
		s.result.Unmatched = s.catalog.unmatched()
	}
	if s.Finished != nil {
		s.Finished()
	}
	if s.launched() {
		_, err := s.tree.ExitStatus(s.relay.ProgramSuspended)
		s.fail(err)
	}
	if status, ended := s.tree.Ended(); ended && status.Signaled() {
		s.result.Status = 128 + int(status.Signal())
	} else if ended {
		s.result.Status = status.ExitStatus()
	}
	return s.failure
}

func (s *session) launch() error {
	path, err := standin.FindProgram(s.Command[0])
	if err != nil {
		return err
	}
	stdio := [3]*os.File{cmp.Or(s.Stdin, os.Stdin), cmp.Or(s.Stdout, os.Stdout), cmp.Or(s.Stderr, os.Stderr)}
	if s.tree, err = tracee.Start(path, s.Command, stdio); err != nil {
		return standin.StartError(path, err)
	}
	s.relay.Start(s.tree.Root.PID)
	if s.tree.Untraced != nil {
		s.gaveWay = true
		s.warn("the program ran unprobed, because %v", s.tree.Untraced)
		return nil
	}
	s.next() // its birth
	return nil
}

// tick wakes the tracer when it has work other than stops.
func (s *session) tick(ctx context.Context) (stop func()) {
	quit := make(chan struct{})
	var ticker sync.WaitGroup
	ticker.Go(func() {
		for ticks, done := time.Tick(tickPeriod), ctx.Done(); ; {
			select {
			case <-quit:
				return
			case <-done:
				s.cancelled.Store(true)
				done = nil
			case <-ticks:
			}
			if s.cancelled.Load() || s.ticking.Load() {
				s.tree.Wake()
			}
		}
	})
	return func() {
		close(quit)
		ticker.Wait()
	}
}

// next handles one event. It reports false if there will be no more.
func (s *session) next() bool {
	event, err := s.tree.Next()
	if err == nil {
		s.handle(event)
	} else if !errors.Is(err, io.EOF) {
		s.fail(err)
	}
	return err == nil
}

func (s *session) handle(event tracee.Event) {
	switch t := s.threads[event.Thread]; {
	case event.Kind == tracee.Woken:
		s.woken()
	case event.Kind == tracee.Born:
		s.fail(s.born(event.Thread, s.threads[event.Parent]))
	case t == nil:
	case event.Kind == tracee.Gone:
		s.removeThread(t, Abandoned)
	case event.Kind == tracee.Unparked:
		t.parked = false
		s.fail(s.resume(t))
	default:
		s.stopped(t, event)
	}
}

func (s *session) woken() {
	for _, t := range s.threads {
		s.drain(t)
		if s.leaves(t) && t.awaited && !t.parked {
			_ = t.id.Interrupt() // the signal that it was let run into may have gone to another
		}
	}
}

// stillAsleep watches a thread's call if others keep passing through the kernel's signal
// delivery, where they would take a signal that has woken this one.
func (s *session) stillAsleep(traced *tracee.Thread) {
	t := s.threads[traced]
	if t == nil || t.task.threads == 1 || t.watched > 0 || t.serialSeen == s.serial || s.leaves(t) {
		return
	}
	t.serialSeen = s.serial
	if sp := t.task.space; sp != nil && sp.target.Arch == abi.AMD64 && traced.NeedsWatching() {
		t.watched = 1
		traced.Recall()
	}
}

func (s *session) stopped(t *thread, event tracee.Event) {
	if event.Signal == unix.SIGSTOP || event.Signal == unix.SIGURG { // most likely a brake, which need not wait
		defer s.drain(t)
	} else {
		s.drain(t)
	}
	t.stopAt(event)
	if s.reclaim(t); t.fresh {
		s.fail(s.greet(t))
	}
	switch event.Kind {
	case tracee.Signal:
		s.fail(s.signalled(t, event.Signal))
	case tracee.Syscall:
		s.fail(s.atSyscall(t))
	case tracee.Exec:
		s.fail(cmp.Or(t.blockTrapAgain(), s.enterProgram(t)))
	case tracee.Exiting:
		t.exiting = true
	case tracee.Paused, tracee.Suspended:
		if t.task.pid == s.tree.Root.PID {
			s.relay.ProgramSuspended(event.Kind == tracee.Suspended)
		}
	}
	if !t.parked {
		s.fail(s.resume(t))
	}
}

// leaves says whether a thread is to be let go.
func (s *session) leaves(t *thread) bool {
	return (s.ending || t.traced.Process.Leaving) && !t.isSealed()
}

func (s *session) resume(t *thread) error {
	if s.leaves(t) {
		return s.release(t)
	}
	if err := t.store(); err != nil {
		return err
	}
	if t.stop == tracee.Suspended {
		return t.id.Listen()
	}
	if t.mayBeInCall {
		if finishing, err := t.traced.FinishCall(); finishing || err != nil {
			if t.task.threads > 1 { // the next signal that wakes it may be taken by another
				t.watched = watchedCalls
			}
			return err
		}
	}
	if t.task.space != nil && (t.watched > 0 || t.task.space.needsSyscalls()) {
		return t.id.ResumeUntilSyscall(t.signal)
	}
	return t.id.Resume(t.signal)
}
