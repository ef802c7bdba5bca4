package profile

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"runtime"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/internal/base/ending"
	"github.com/backtrail/backtrail/internal/linux/ptrace"
	"github.com/backtrail/backtrail/internal/perfevent"
	"github.com/backtrail/backtrail/internal/standin"
)

// The rings are read this often at least, so that a binary is opened before it is gone.
const (
	firstDrain  = 10 * time.Millisecond
	drainPeriod = 50 * time.Millisecond
)

// A session is one run of the profiler.
type session struct {
	options  Options
	source   *source
	recorder *recorder
	stopping atomic.Bool
}

func run(options Options) (Result, error) {
	if err := ptrace.CheckProc(); err != nil {
		return Result{}, err
	}
	s := &session{options: options}
	if options.PID != 0 {
		return s.attach()
	}
	return s.launch()
}

func (s *session) open() (err error) {
	options := s.options
	if options.Frequency == 0 {
		options.Frequency = min(DefaultFrequency, cmp.Or(perfevent.MaxRate(), DefaultFrequency))
	}
	s.source, err = openSource(options)
	return err
}

func (s *session) launch() (Result, error) {
	path, err := standin.FindProgram(s.options.Command[0])
	if err != nil {
		return Result{}, err
	}
	// The kernel sleeps for some ticks when it opens a machine's first event.
	opened := make(chan error)
	go func() { opened <- s.open() }()
	relay := standin.NewRelay(true)
	defer relay.Close()
	if err := <-opened; err != nil {
		return Result{}, err
	}
	defer s.source.rings.Close()
	if s.recorder, err = newRecorder(s.options.Output, s.source); err != nil {
		return Result{}, err
	}
	var status unix.WaitStatus
	started, ended := make(chan error), make(chan error, 1)
	go func() {
		// The program inherits its events from this thread, which does nothing else.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		pid, err := 0, s.source.followChild()
		if err == nil {
			pid, err = relay.StartUntraced(path, s.options.Command)
		}
		if started <- err; err == nil {
			// Long before the first samples are read, but once exec has made the stack.
			touching := time.AfterFunc(time.Millisecond, func() { touchStack(int32(pid)) })
			status, err = relay.Wait(pid)
			touching.Stop()
			s.stop()
			relay.Retire()
			ended <- err
		}
	}()
	if err := <-started; err != nil {
		s.recorder.file.Discard()
		return Result{}, err
	}
	result, failure := s.sample(func() bool { return false })
	failure = cmp.Or(<-ended, failure)
	if result.Status = status.ExitStatus(); status.Signaled() {
		result.Status = 128 + int(status.Signal())
	}
	if info, err := os.Stat(path); err == nil && result.Samples == 0 && info.Mode()&(os.ModeSetuid|os.ModeSetgid) != 0 {
		result.Warnings = append(result.Warnings, path+" is set-user-ID or set-group-ID, and the kernel does not sample a program that gains privileges")
	}
	return result, failure
}

func (s *session) attach() (Result, error) {
	status, err := ptrace.Thread(s.options.PID).Status()
	if err != nil {
		return Result{}, fmt.Errorf("there is no process %d", s.options.PID)
	}
	if err := s.open(); err != nil {
		return Result{}, err
	}
	defer s.source.rings.Close()
	pid := status.PID
	told, stop := ending.Context(context.Background())
	defer stop()
	if err := s.source.followProcess(pid); err != nil {
		return Result{}, fmt.Errorf("process %d: %w", pid, err)
	}
	if s.recorder, err = newRecorder(s.options.Output, s.source); err != nil {
		return Result{}, err
	}
	s.recorder.running = int32(pid)
	if s.options.Attached != nil {
		s.options.Attached()
	}
	return s.sample(func() bool { return told.Err() != nil || ptrace.Thread(pid).ProcessHasEnded() })
}

// stop ends sample, from another goroutine.
func (s *session) stop() {
	s.stopping.Store(true)
	s.source.rings.Wake()
}

// sample records until stop is called, the time is up or isOver says so.
func (s *session) sample(isOver func() bool) (Result, error) {
	const checkPeriod = 100 * time.Millisecond
	s.recorder.file.Keep()
	drain, recorded := newDrain(s.source, s.options.PID != 0), make(chan struct{})
	go func() {
		defer close(recorded)
		s.recorder.record(drain)
	}()
	var failure error
	start := time.Now()
	for checked := start; failure == nil && !s.stopping.Load() && !s.recorder.failed.Load(); {
		timeout := min(max(time.Since(start), firstDrain), drainPeriod)
		if s.options.Duration != 0 {
			if timeout = min(timeout, s.options.Duration-time.Since(start)); timeout <= 0 {
				break
			}
		}
		if time.Since(checked) > checkPeriod {
			if checked = time.Now(); isOver() {
				break
			}
		}
		failure = s.source.rings.Wait(timeout)
		drain.run()
	}
	lost := s.source.stop()
	drain.run()
	close(drain.full)
	s.source.rings.Close() // while the recorder catches up; a program that runs on pays nothing more
	<-recorded
	result, err := s.recorder.finish(lost)
	if rate := s.source.attr.Sample; s.options.Frequency == 0 && rate < DefaultFrequency {
		result.Warnings = append(result.Warnings, fmt.Sprintf("sampled at %d Hz, the most that kernel.perf_event_max_sample_rate allows", rate))
	}
	if drain.throttled {
		result.Warnings = append(result.Warnings, "the kernel held the rate of samples down at times; ask for a lower --frequency")
	}
	return result, cmp.Or(failure, err)
}
