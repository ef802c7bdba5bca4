package record

import (
	"cmp"
	"fmt"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/internal/choose"
	"github.com/backtrail/backtrail/internal/engine/leftover"
	"github.com/backtrail/backtrail/internal/linux/tracee"
	"github.com/backtrail/backtrail/internal/standin"
	"github.com/backtrail/backtrail/unwind"
)

// tickPeriod bounds what a killed recorder loses.
const tickPeriod = 250 * time.Millisecond

// A session is the state of one recording that does not depend on the engine.
type session struct {
	options Options
	tree    *tracee.Tree
	relay   *standin.Relay

	// mutex guards the rest. The engine holds it except while it waits.
	mutex        sync.Mutex
	out          *output
	instructions uint64
	onTick       func()        // if set, brings the streams up to date before they are saved
	lookAround   func()        // if set, looks for what no stop tells of
	underway     chan struct{} // closed once the first thread is being recorded
	warnings     []string
	death        *Death // of the first process
	wanted       *wanted
	snapshots    int
	stopping     bool // the time is up, or the caller has asked to stop
	leaving      bool // all threads are let go at their next stop
	begun        bool // a thread has been announced
	failure      error
	unwinder     unwind.Unwinder
	stack        unwind.Stack
}

func run(options Options) (result Result, err error) {
	// The end of the thread kills any program of ours that an error has left stopped.
	err = tracee.OnOwnThread(func() (err error) {
		result, err = runOnThread(options)
		return err
	})
	return result, err
}

func runOnThread(options Options) (_ Result, err error) {
	s := &session{options: options, underway: make(chan struct{}), relay: standin.NewRelay(options.RelaySignals && options.PID == 0)}
	defer s.relay.Close()
	if s.wanted, err = newWanted(options); err != nil {
		return Result{}, err
	}
	if s.out, err = createOutput(options, options.Engine); err != nil {
		return Result{}, err
	}
	if options.PID != 0 {
		leftover.Remove(options.PID)
		s.tree, err = tracee.Attach(options.PID)
	} else {
		err = s.start()
	}
	if err != nil {
		s.out.discard()
		return Result{}, err
	}

	if options.PID != 0 {
		// A thread that was the last to need our memory may have ended before it could unmap it.
		defer leftover.RemoveFromTree(options.PID)
	}
	defer s.tree.Close()
	stopTicking := s.startTicking()
	var failure error
	if options.Engine == EngineStep {
		failure = s.drive(newStepper(s).handle)
	} else {
		failure = newTranslator(s).run()
	}
	stopTicking()
	failure = s.out.finish(failure)
	var status unix.WaitStatus
	if options.PID == 0 {
		if status, err = s.tree.ExitStatus(s.relay.ProgramSuspended); err != nil {
			return Result{}, cmp.Or(failure, err)
		}
	}
	return s.result(status), cmp.Or(failure, choose.NotLoaded(s.wanted.missing()...))
}

func (s *session) start() error {
	options := &s.options
	path, err := standin.FindProgram(options.Command[0])
	if err != nil {
		return err
	}
	s.tree, err = tracee.Start(path, options.Command, [3]*os.File{options.Stdin, options.Stdout, options.Stderr})
	if err != nil {
		return standin.StartError(path, err)
	}
	s.relay.Start(s.tree.Root.PID)
	return nil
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
			if s.lookAround != nil {
				s.lookAround()
			}
			s.out.flush()
			s.settleSink()
			s.mutex.Unlock()
			s.reportProgress()
		}
	})
	if s.options.Duration > 0 || s.options.Stop != nil {
		ticking.Go(func() { s.awaitStop(quit) })
	}
	return func() {
		close(quit)
		ticking.Wait()
	}
}

// awaitStop tells the engine when to let the program go.
func (s *session) awaitStop(quit <-chan struct{}) {
	select { // attaching to a large program takes a while
	case <-quit:
		return
	case <-s.underway:
	case <-s.options.Stop:
	}
	var timeUp <-chan time.Time
	if s.options.Duration > 0 {
		timeUp = time.After(s.options.Duration)
	}
	select {
	case <-quit:
		return
	case <-timeUp:
	case <-s.options.Stop:
	}
	s.mutex.Lock()
	s.stopping = true
	s.mutex.Unlock()
	s.tree.Wake()
}

func (s *session) tick() {
	if s.onTick != nil && s.out.wantsTraces() {
		s.onTick()
	}
}

// settleSink brings a sink that waits for some thread up to date on all.
func (s *session) settleSink() {
	if sink, ok := s.out.sink.(settler); ok && sink.Waiting() {
		now := s.out.ticks()
		s.tick()
		s.out.flush()
		s.out.check(sink.Settle(now))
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

func (s *session) result(status unix.WaitStatus) Result {
	for _, warning := range s.out.moduleWarnings() {
		s.warn("%s", warning)
	}
	if trigger := s.options.Trigger; trigger != nil && s.wanted.found[s.wanted.trigger] && s.snapshots < trigger.Snapshots {
		s.warn("the trigger fired %d of %d times; the recording ends with the last that ran", s.snapshots, trigger.Snapshots)
	}
	result := Result{
		PID: s.tree.Root.PID, Status: status.ExitStatus(), Instructions: s.instructions, Snapshots: s.snapshots, Warnings: s.warnings,
	}
	if status.Signaled() {
		death := cmp.Or(s.death, &Death{})
		death.Signal, death.CoreDumped = status.Signal(), status.CoreDump()
		result.Status, result.Death = 128+int(death.Signal), death
	}
	return result
}
