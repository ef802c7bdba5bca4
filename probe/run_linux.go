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
	"github.com/backtrail/backtrail/internal/perfevent"
	"github.com/backtrail/backtrail/internal/ptrace"
	"github.com/backtrail/backtrail/internal/standin"
	"github.com/backtrail/backtrail/unwind"
)

// tickPeriod bounds how long a call waits in the kernel before it is reported.
const tickPeriod = 20 * time.Millisecond

// A session is one run. All of it but the atomic fields belongs to the tracer's thread.
type session struct {
	Options
	tracer *ptrace.Tracer
	relay  *standin.Relay
	result Result

	threads map[ptrace.Thread]*thread
	// early holds the first stops of threads whose parent has yet to announce them.
	early    map[ptrace.Thread]ptrace.Stop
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
	frames    map[frameKey]Frame
	window    window
	spare     []*call
	serial    uint64
}

func run(ctx context.Context, options Options) (Result, error) {
	s := &session{
		Options: options, threads: map[ptrace.Thread]*thread{}, early: map[ptrace.Thread]ptrace.Stop{},
		frames: map[frameKey]Frame{}, warned: map[string]bool{}, beganAt: perfevent.Now(), floats: make([]byte, 1024),
	}
	s.catalog = newCatalog(options.Probes, s.warn)
	if err := s.kernel.choose(options.Engine); err != nil {
		return Result{}, err
	}
	s.relay = standin.NewRelay(options.RelaySignals && s.launched())
	defer func() { s.relay.Close() }()
	err := ptrace.OnOwnThread(func() error { return s.trace(ctx) })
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
	s.tracer.Hurry()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer s.tick(ctx)()
	for relaying := s.RelaySignals && s.launched(); len(s.threads) > 0 && s.failure == nil && !s.cancelled.Load() && s.next(); {
		if _, ended := s.tracer.Ended(); ended && relaying && len(s.threads) > 0 {
			// Only descendants are left. A signal now asks us to let them go.
			told, stop := ending.Context(ctx)
			defer stop()
			context.AfterFunc(told, cancel)
			s.relay.Close()
			s.relay, relaying = standin.NewRelay(false), false
		}
	}
	if s.failure != nil && s.launched() && !s.underway {
		_ = unix.Kill(s.tracer.PID(), unix.SIGKILL) // it has done nothing yet
	}
	s.detach()
	s.result.Unmatched = s.catalog.unmatched()
	if s.Finished != nil {
		s.Finished()
	}
	if s.launched() {
		_, err := s.tracer.ExitStatus()
		s.fail(err)
	}
	if status, ended := s.tracer.Ended(); ended && status.Signaled() {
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
	if s.tracer, err = ptrace.Start(path, s.Command, stdio); err != nil {
		return standin.StartError(path, err)
	}
	s.relay.Start(s.tracer.PID())
	t := s.addThread(ptrace.Thread(s.tracer.PID()), newTask(s.tracer.PID(), nil))
	t.stop = ptrace.Paused
	status, err := t.id.Status()
	if t.mask = status.Blocked; status.Ignored.Has(unix.SIGTRAP) {
		t.task.trapHandler = ignoreSignal
	}
	s.fail(cmp.Or(err, s.enterProgram(t)))
	s.fail(s.resume(t))
	return nil
}

// tick wakes the tracer when it has work other than stops.
func (s *session) tick(ctx context.Context) (stop func()) {
	wake, quit := s.tracer.Waker(), make(chan struct{})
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
				wake()
			}
		}
	})
	return func() {
		close(quit)
		ticker.Wait()
	}
}

// next handles one stop or tick. It reports false if there will be no more.
func (s *session) next() bool {
	stop, err := s.tracer.Wait(len(s.threads) > 1 && !s.ending)
	switch {
	case err == nil:
		s.handle(stop)
	case errors.Is(err, ptrace.ErrWoken):
		for _, t := range s.threads {
			s.drain(t)
			if s.ending && t.awaited && !t.isSealed() {
				_ = t.id.Interrupt() // the signal that it was let run into may have gone to another
			}
		}
	case errors.Is(err, io.EOF):
		return false
	default:
		s.fail(err)
		return false
	}
	return true
}

func (s *session) handle(stop ptrace.Stop) {
	if stop.Kind == ptrace.Exec {
		s.takeOverID(stop.Thread)
	}
	t := s.threads[stop.Thread]
	switch {
	case stop.Kind == ptrace.Gone:
		delete(s.early, stop.Thread)
		if t != nil {
			s.removeThread(t, Abandoned)
			s.adoptOrphans(t.task)
		}
		return
	case t == nil:
		s.early[stop.Thread] = stop
		return
	}
	if stop.Signal == unix.SIGSTOP { // most likely a brake, which need not wait
		defer s.drain(t)
	} else {
		s.drain(t)
	}
	t.stop, t.signal, t.loaded, t.changed = stop.Kind, 0, false, false
	if t.fresh {
		s.fail(s.greet(t))
	}
	switch stop.Kind {
	case ptrace.Signal:
		s.fail(s.signalled(t, stop.Signal))
	case ptrace.Syscall:
		s.fail(s.atSyscall(t))
	case ptrace.Clone:
		s.fail(s.cloned(t))
	case ptrace.Exec:
		s.fail(s.enterProgram(t))
	case ptrace.Exiting:
		t.exiting = true
	case ptrace.Paused, ptrace.Suspended:
		if t.task.pid == s.tracer.PID() {
			s.relay.ProgramSuspended(stop.Kind == ptrace.Suspended)
		}
	}
	s.fail(s.resume(t))
}

func (s *session) resume(t *thread) error {
	if s.ending && !t.isSealed() {
		return s.release(t)
	}
	if err := t.store(); err != nil {
		return err
	}
	switch {
	case t.stop == ptrace.Suspended:
		return t.id.Listen()
	case t.task.space != nil && t.task.space.needsSyscalls():
		return t.id.ResumeUntilSyscall(t.signal)
	}
	return t.id.Resume(t.signal)
}
