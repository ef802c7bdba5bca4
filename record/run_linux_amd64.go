package record

import (
	"cmp"
	"fmt"
	"os"
	"runtime"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/internal/ptrace"
	"github.com/backtrail/backtrail/internal/standin"
)

// tickPeriod bounds what a killed recorder loses.
const tickPeriod = 250 * time.Millisecond

// A session is the state of one recording that does not depend on the engine.
type session struct {
	options Options
	tracer  *ptrace.Tracer
	relay   *standin.Relay

	// mutex guards the rest. The engine holds it except while it waits.
	mutex        sync.Mutex
	out          *output
	instructions uint64
	onTick       func() // if set, brings the streams up to date before they are saved
	warnings     []string
	signals      map[unix.Signal]Death // the latest of each kind in the first process
}

func run(options Options) (result Result, err error) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		// The thread stays locked and so ends with this goroutine, which kills
		// any tracee that an error has left stopped.
		runtime.LockOSThread()
		result, err = runOnThread(options)
	}()
	<-done
	return result, err
}

func runOnThread(options Options) (Result, error) {
	path, err := standin.FindProgram(options.Command[0])
	if err != nil {
		return Result{}, err
	}
	out, err := createOutput(options, options.Engine)
	if err != nil {
		return Result{}, err
	}
	s := &session{options: options, out: out, relay: standin.NewRelay(options.RelaySignals), signals: map[unix.Signal]Death{}}
	defer s.relay.Close()
	s.tracer, err = ptrace.Start(path, options.Command, [3]*os.File{options.Stdin, options.Stdout, options.Stderr})
	if err != nil {
		out.discard()
		return Result{}, standin.StartError(path, err)
	}
	s.relay.Start(s.tracer.PID())

	stopTicking := s.startTicking()
	var failure error
	if options.Engine == EngineStep {
		failure = newStepper(s).run()
	} else {
		failure = newTranslator(s).run()
	}
	stopTicking()
	failure = cmp.Or(failure, out.finish())
	status, err := s.tracer.ExitStatus()
	if err != nil {
		return Result{}, cmp.Or(failure, err)
	}
	return s.result(status), failure
}

// startTicking saves the recording at intervals, even while the program sleeps,
// and reports progress.
func (s *session) startTicking() (stop func()) {
	quit := make(chan struct{})
	var ticking sync.WaitGroup
	ticking.Go(func() {
		for tick := time.Tick(tickPeriod); ; {
			select {
			case <-quit:
				return
			case <-tick:
			}
			s.mutex.Lock()
			s.tick()
			s.out.flush()
			s.mutex.Unlock()
			s.reportProgress()
		}
	})
	return func() {
		close(quit)
		ticking.Wait()
	}
}

func (s *session) tick() {
	if s.onTick != nil {
		s.onTick()
	}
}

// reportProgress is silent while the program waits, so that a progress line does
// not wipe out its prompt.
func (s *session) reportProgress() {
	if s.options.Progress == nil {
		return
	}
	count := func() Progress {
		s.mutex.Lock()
		defer s.mutex.Unlock()
		s.tick()
		return Progress{s.instructions, s.out.traceBytes}
	}
	before := count()
	time.Sleep(tickPeriod / 25)
	if after := count(); after != before {
		s.options.Progress(after)
	}
}

func (s *session) warn(format string, args ...any) {
	const maxWarnings = 10
	switch {
	case len(s.warnings) < maxWarnings:
		s.warnings = append(s.warnings, fmt.Sprintf(format, args...))
	case len(s.warnings) == maxWarnings:
		s.warnings = append(s.warnings, "further warnings are not listed")
	}
}

// noteSignal remembers where a signal reached process pid, in case it is fatal.
func (s *session) noteSignal(pid int, thread ptrace.Thread, pc uint64, info *ptrace.Siginfo) {
	if pid != s.tracer.PID() {
		return
	}
	signal := unix.Signal(info.Signal)
	death := Death{TID: int(thread), PC: pc, Code: int(info.Code), HasAddr: info.HasAddr()}
	if death.HasAddr {
		death.Addr = info.Addr
	}
	s.signals[signal] = death
	s.relay.ProgramGot(signal)
}

func (s *session) result(status unix.WaitStatus) Result {
	for _, warning := range s.out.moduleWarnings() {
		s.warn("%s", warning)
	}
	result := Result{PID: s.tracer.PID(), Status: status.ExitStatus(), Instructions: s.instructions, Warnings: s.warnings}
	if status.Signaled() {
		death := s.signals[status.Signal()]
		death.Signal, death.CoreDumped = status.Signal(), status.CoreDump()
		result.Status, result.Death = 128+int(death.Signal), &death
	}
	return result
}
