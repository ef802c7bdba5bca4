package hardware

import (
	"errors"
	"io"
	"slices"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/internal/linux/ptrace"
	"github.com/backtrail/backtrail/internal/linux/signals"
	"github.com/backtrail/backtrail/internal/linux/tracee"
	"github.com/backtrail/backtrail/internal/standin"
)

// Stopping at each system call is slow, so it is done where a process may soon need
// to be untraced, or may map a filter's file beside other threads.
const (
	callsAtStart    = 512 // of a process or a program, which may be about to exec another
	callsAfterFault = 64  // a crash handler may trace its own process
	// sanitizedSize is address space that a leak checker reserves, and few others do.
	sanitizedSize = 2 << 40
)

var faults = signals.SetOf(unix.SIGSEGV, unix.SIGBUS, unix.SIGILL, unix.SIGFPE, unix.SIGABRT, unix.SIGTRAP)

// A holder follows the program under ptrace, and keeps each thread stopped while the
// kernel's addresses for its filters are wrong: see [filterWatch]. It runs on the
// tracer's thread, and takes the session's lock to use that.
type holder struct {
	session   *session
	tree      *tracee.Tree
	relay     *standin.Relay
	processes map[*tracee.Process]*heldProcess
	leaving   atomic.Bool
	// rootLeft is closed when the first process is no longer traced. rootStatus is set if it has ended.
	rootLeft   chan struct{}
	rootStatus *unix.WaitStatus

	// rootCode is where the first process had the files when it got a second thread.
	// While it stays so, its new threads copy the right addresses.
	rootCode                []ptrace.Mapping
	rootThreaded, rootMoved bool
	// beganUnwatched says that the mappings of a running process are not seen from the start.
	beganUnwatched bool
}

type heldProcess struct {
	calls     int  // how many more of its system calls to stop at
	sanitized bool // it has a leak checker, which will want to trace it
	lacksFile bool // it had yet to map some filter's file, when it last started a thread or mapped code
	unwatched bool // the filterWatch knows that its mappings are not seen
}

func (s *session) newHolder(tree *tracee.Tree, relay *standin.Relay) *holder {
	tree.Hurry()
	tree.TimeWaits(nil)
	return &holder{session: s, tree: tree, relay: relay, processes: map[*tracee.Process]*heldProcess{}, rootLeft: make(chan struct{})}
}

// holdRunning attaches to a process. It returns what waits until that has been let go again.
func (s *session) holdRunning(pid int) (wait func(), err error) {
	attached, done := make(chan error), make(chan struct{})
	go func() {
		defer close(done)
		_ = tracee.OnOwnThread(func() error {
			tree, err := tracee.Attach(pid)
			if err != nil {
				attached <- err
				return nil
			}
			h := s.newHolder(tree, standin.NewRelay(false))
			h.meetRunning()
			s.holder = h
			attached <- nil
			// The kernel lets go when this thread ends, and wakes none that is asleep.
			h.follow(func() bool { return h.leaving.Load() && !tree.Backlog() })
			return nil
		})
	}()
	if err := <-attached; err != nil {
		return nil, err
	}
	return func() {
		<-done
		tracee.AwaitUntraced(ptrace.Thread(pid))
	}, nil
}

func (h *holder) meetRunning() {
	root := h.tree.Root
	p := h.process(root)
	p.calls, p.sanitized = 0, ptrace.Thread(root.PID).Size() >= sanitizedSize
	if root.Len() > 1 {
		h.rootThreaded, h.rootCode = true, h.survey(root, ptrace.Thread(root.PID))
	}
	if p.sanitized || p.lacksFile {
		for thread := range root.Threads() {
			thread.Recall()
		}
	} else if h.rootThreaded {
		p.unwatched, h.beganUnwatched = true, true
	}
}

// holdStarted follows a program that is at its first event, until all of it has ended or been let go.
func (h *holder) holdStarted(first tracee.Event) {
	h.handle(first)
	h.follow(func() bool { return false })
}

// leave has the program let go. Any goroutine may call it, and h may be nil.
func (h *holder) leave() {
	if h != nil && !h.leaving.Swap(true) {
		h.tree.Wake()
	}
}

func (h *holder) follow(isOver func() bool) {
	defer h.tree.Close()
	defer h.leaving.Store(true)
	for rootLeft := false; !isOver(); {
		event, err := h.tree.Next()
		if err == nil {
			h.handle(event)
		}
		if !rootLeft && (err != nil || h.tree.Root.Len() == 0) {
			if status, ended := h.tree.Ended(); ended {
				h.rootStatus = &status
			}
			rootLeft = true
			close(h.rootLeft)
		}
		if err != nil {
			h.check(err)
			return
		}
	}
}

// awaitRoot returns how a program that we started has ended.
func (h *holder) awaitRoot() (unix.WaitStatus, error) {
	if <-h.rootLeft; h.rootStatus == nil {
		return h.relay.Wait(h.tree.Root.PID)
	}
	h.relay.Retire()
	return *h.rootStatus, nil
}

// locked does something to the session, unless the recording is over.
func (h *holder) locked(do func(*session)) {
	if h.leaving.Load() {
		return
	}
	h.session.mu.Lock()
	defer h.session.mu.Unlock()
	if !h.leaving.Load() {
		do(h.session)
	}
}

func (h *holder) check(err error) {
	if err != nil && !ptrace.IsGone(err) && !errors.Is(err, io.EOF) {
		h.locked(func(s *session) { s.out.check(err) })
	}
}

func (h *holder) process(p *tracee.Process) *heldProcess {
	if h.processes[p] == nil {
		h.processes[p] = &heldProcess{calls: callsAtStart}
	}
	return h.processes[p]
}

func (h *holder) handle(event tracee.Event) {
	t := event.Thread
	switch event.Kind {
	case tracee.Woken:
		if h.session.options.PID == 0 {
			for p := range h.tree.Processes() {
				p.Dismiss(nil)
			}
		}
		return
	case tracee.Born:
		h.born(t, event.Parent)
	case tracee.Gone:
	default:
		h.check(h.stopped(event))
	}
	if t.Process.Len() == 0 {
		delete(h.processes, t.Process)
	}
}

// born gives a thread its filters before its first instruction. parent may be nil.
func (h *holder) born(t, parent *tracee.Thread) {
	if t.Attached || h.leaving.Load() {
		return
	}
	isThread, byRoot := t.Process.Len() > 1, parent != nil && parent.Process == h.tree.Root
	if isThread || byRoot && h.rootThreaded {
		code := h.survey(t.Process, t.ID)
		if byRoot && !h.rootThreaded {
			h.rootThreaded, h.rootCode = true, code
		}
		h.rootMoved = h.rootMoved || byRoot && !slices.Equal(code, h.rootCode)
	}
	if h.session.plan.perThread {
		h.locked(func(s *session) { s.followNew(int(t.ID), 0) })
	} else if !byRoot || h.rootMoved {
		h.locked((*session).renewFilters)
	}
}

// survey returns where a process has the filters' files, and notes whether that is all of them.
func (h *holder) survey(p *tracee.Process, thread ptrace.Thread) []ptrace.Mapping {
	var code []ptrace.Mapping
	_ = thread.ThroughLiving(func(living ptrace.Thread) (err error) { // a process that has ended maps nothing
		code, err = living.CodeMappings()
		return err
	})
	files := h.session.filterFiles
	h.process(p).lacksFile = slices.ContainsFunc(files, func(f filterFile) bool { return !slices.ContainsFunc(code, f.backs) })
	return slices.DeleteFunc(code, func(m ptrace.Mapping) bool {
		return !slices.ContainsFunc(files, func(f filterFile) bool { return f.backs(m) })
	})
}

func (h *holder) stopped(event tracee.Event) error {
	t, p := event.Thread, h.process(event.Thread.Process)
	signal, mayBeCut, isRoot := unix.Signal(0), true, t.Process == h.tree.Root
	switch event.Kind {
	case tracee.Signal:
		var info ptrace.Siginfo
		if signal = event.Signal; isRoot && t.ID.ReadSiginfo(&info) == nil {
			h.relay.ProgramGot(&info)
		}
		if faults.Has(signal) {
			p.calls = max(p.calls, callsAfterFault)
		}
	case tracee.Syscall:
		var regs ptrace.Regs
		if err := t.ID.ReadRegs(&regs); err != nil {
			return err
		}
		switch entering := int64(regs.Rax) == -int64(unix.ENOSYS); {
		case regs.CodeBits() != 64: // its calls have other numbers
			p.calls, p.lacksFile = 0, false
		case entering && h.giveWay(t, &regs):
			return nil
		case entering:
			mayBeCut = false
		default:
			h.returned(t, &regs)
			mayBeCut = tracee.MayNeedFinishing(int64(regs.Orig_rax), int64(regs.Rax))
		}
	case tracee.Unparked:
		mayBeCut = false
	case tracee.Exec:
		*p = heldProcess{calls: callsAtStart}
		if err := t.LostRights(); err != nil {
			h.locked(func(s *session) { s.out.warn("process %d lacks its rights: %v", t.Process.PID, err) })
		}
	case tracee.Paused, tracee.Suspended:
		if isRoot {
			h.relay.ProgramSuspended(event.Kind == tracee.Suspended)
		}
		if t.Attached && p.lacksFile { // it may have been in the call that maps it
			if h.survey(t.Process, t.ID); !p.lacksFile {
				h.locked((*session).renewFilters)
			}
		}
	}
	switch {
	case event.Kind == tracee.Exiting || t.Process.Leaving || h.leaving.Load():
		return t.Release(signal)
	case event.Kind == tracee.Suspended:
		return t.ID.Listen()
	case mayBeCut:
		if finishing, err := t.FinishCall(); finishing || err != nil {
			return err
		}
	}
	if h.watches(t.Process) {
		return t.ID.ResumeUntilSyscall(signal)
	}
	return t.ID.Resume(signal)
}

// watches decides whether the threads of a process stop at system calls.
func (h *holder) watches(process *tracee.Process) bool {
	p, threaded := h.process(process), process.Len() > 1
	watches := p.calls > 0 || p.sanitized || p.lacksFile && threaded
	if !watches && threaded && !p.unwatched {
		p.unwatched = true
		h.locked(func(s *session) { s.out.filters.unwatched[int32(process.PID)] = s.now() })
	}
	return watches
}

// giveWay lets go of the process, if any, that must be untraced for the call which
// a thread is entering. It reports whether the thread waits for that.
func (h *holder) giveWay(t *tracee.Thread, regs *ptrace.Regs) bool {
	p, _ := t.NeedsUntraced(regs.Orig_rax, [6]uint64{regs.Rdi, regs.Rsi, regs.Rdx, regs.R10, regs.R8, regs.R9})
	if p == nil {
		return false
	}
	h.locked(func(s *session) { s.out.filters.released[int32(p.PID)] = s.now() })
	p.Dismiss(t)
	t.Park(p.AllParked)
	return true
}

// returned follows the end of a system call.
func (h *holder) returned(t *tracee.Thread, regs *ptrace.Regs) {
	p := h.process(t.Process)
	start, mapsCode := regs.Rdi, regs.Rdx&unix.PROT_EXEC != 0 && int64(regs.Rax) >= 0
	mapsFile := mapsCode && regs.Orig_rax == unix.SYS_MMAP && regs.R10&unix.MAP_ANONYMOUS == 0
	if mapsFile {
		start = regs.Rax
	}
	if p.calls > 0 && mapsFile { // it is still being loaded
		p.calls = callsAtStart
	} else if p.calls > 0 {
		p.calls--
		p.sanitized = p.calls == 0 && t.ID.Size() >= sanitizedSize
	}
	if t.Process.Len() == 1 || !mapsFile && (!mapsCode || regs.Orig_rax != unix.SYS_MPROTECT) {
		return
	}
	// No other thread can know of the code before this one goes on.
	if slices.ContainsFunc(h.survey(t.Process, t.ID), func(m ptrace.Mapping) bool { return m.Start < start+regs.Rsi && start < m.End }) {
		h.locked((*session).renewFilters)
	}
}
