package profile

import (
	"cmp"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/internal/ptrace"
	"github.com/backtrail/backtrail/internal/standin"
)

// drainPeriod is short, so that a binary is opened before its process has gone.
const drainPeriod = 25 * time.Millisecond

// A session is one run of the profiler.
type session struct {
	options  Options
	source   *source
	recorder *recorder
	stopping atomic.Bool
	wakeup   *os.File // an eventfd, which stop makes readable
}

func run(options Options) (Result, error) {
	type outcome struct {
		Result
		error
	}
	done := make(chan outcome)
	go func() {
		runtime.LockOSThread() // the program inherits its events from this thread
		defer runtime.UnlockOSThread()
		result, err := runOnThread(options)
		done <- outcome{result, err}
	}()
	o := <-done
	return o.Result, o.error
}

func runOnThread(options Options) (Result, error) {
	s := &session{options: options}
	fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
	if err != nil {
		return Result{}, fmt.Errorf("eventfd: %w", err)
	}
	s.wakeup = os.NewFile(uintptr(fd), "eventfd")
	defer s.wakeup.Close()
	if s.source, err = openSource(options); err != nil {
		return Result{}, err
	}
	defer s.source.rings.Close()
	if options.PID != 0 {
		return s.attach()
	}
	return s.launch()
}

func (s *session) launch() (Result, error) {
	path, err := standin.FindProgram(s.options.Command[0])
	if err != nil {
		return Result{}, err
	}
	if err := s.source.followChild(); err != nil {
		return Result{}, err
	}
	if s.recorder, err = newRecorder(s.options.Output, s.source); err != nil {
		return Result{}, err
	}
	relay := standin.NewRelay(true)
	defer relay.Close()
	pid, err := relay.StartUntraced(path, s.options.Command)
	if err != nil {
		s.recorder.file.Discard()
		return Result{}, err
	}
	var status unix.WaitStatus
	waited := make(chan error, 1)
	go func() {
		var err error
		status, err = relay.Wait(pid)
		s.stop()
		waited <- err
	}()
	result, failure := s.sample(func() bool { return false })
	s.source.rings.Close() // a program that runs on pays nothing more
	failure = cmp.Or(<-waited, failure)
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
	pid := status.PID
	signals := make(chan os.Signal, 1)
	for _, sig := range []os.Signal{unix.SIGINT, unix.SIGTERM, unix.SIGHUP} {
		if sig != unix.SIGHUP || !signal.Ignored(sig) { // a shell starts background jobs with SIGINT ignored
			signal.Notify(signals, sig)
		}
	}
	defer signal.Stop(signals)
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
	return s.sample(func() bool { return len(signals) > 0 || processHasEnded(ptrace.Thread(pid)) })
}

func processHasEnded(leader ptrace.Thread) bool {
	if !hasEnded(leader) {
		return false
	}
	threads, _ := leader.Siblings()
	return !slices.ContainsFunc(threads, func(t ptrace.Thread) bool { return !hasEnded(t) })
}

// stop ends sample, from another goroutine.
func (s *session) stop() {
	s.stopping.Store(true)
	_, _ = s.wakeup.Write([]byte{1, 0, 0, 0, 0, 0, 0, 1}) // not 0 in either byte order
}

// sample records until stop is called, the time is up or isOver says so.
func (s *session) sample(isOver func() bool) (Result, error) {
	const checkPeriod = 100 * time.Millisecond
	drain, recorded := newDrain(s.source, s.options.PID != 0), make(chan struct{})
	go func() {
		defer close(recorded)
		s.recorder.record(drain)
	}()
	var failure error
	start, wakeup := time.Now(), int(s.wakeup.Fd())
	for checked := start; failure == nil && !s.stopping.Load() && !s.recorder.failed.Load(); {
		timeout := drainPeriod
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
		failure = s.source.rings.Wait(timeout, wakeup)
		drain.run()
	}
	lost := s.source.stop()
	drain.run()
	close(drain.full)
	<-recorded
	result, err := s.recorder.finish(lost)
	if drain.throttled {
		result.Warnings = append(result.Warnings, "the kernel held the rate of samples down at times; ask for a lower --frequency")
	}
	return result, cmp.Or(failure, err)
}
