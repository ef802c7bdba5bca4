package record

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"runtime"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/internal/ptrace"
)

// tickPeriod bounds what a killed recorder loses.
const tickPeriod = 250 * time.Millisecond

// A session is the state of one recording that does not depend on the engine.
type session struct {
	options Options
	tracer  *ptrace.Tracer
	relay   *relay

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
	path, err := findProgram(options.Command[0])
	if err != nil {
		return Result{}, err
	}
	out, err := createOutput(options, options.Engine)
	if err != nil {
		return Result{}, err
	}
	s := &session{options: options, out: out, relay: newRelay(options.RelaySignals), signals: map[unix.Signal]Death{}}
	defer s.relay.close()
	s.tracer, err = ptrace.Start(path, options.Command, [3]*os.File{options.Stdin, options.Stdout, options.Stderr})
	if err != nil {
		out.discard()
		return Result{}, startError(path, err)
	}
	s.relay.start(s.tracer.PID())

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

func findProgram(name string) (string, error) {
	path, err := exec.LookPath(name)
	if err == nil || errors.Is(err, exec.ErrDot) { // a shell would run that too
		return path, nil
	}
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err) // the wrappers only repeat the name
	}
	return "", fmt.Errorf("cannot run %s: %w", name, err)
}

func startError(path string, err error) error {
	var hint string
	switch {
	case errors.Is(err, fs.ErrNotExist):
		hint = " (the file exists, so its #! interpreter or dynamic loader is missing)"
	case errors.Is(err, unix.ENOEXEC):
		hint = " (it is neither an x86 Linux program nor a script that starts with #!)"
	}
	return fmt.Errorf("cannot run %s: %w%s", path, err, hint)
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
	s.relay.programGot(signal)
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
