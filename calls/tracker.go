// Package calls rebuilds call stacks from a trace, and adds them up in a call tree.
//
// A call pushes a frame, and a return pops to the frame that has its address.
// A jump into another function is a tail call, which nests under its caller.
// PLT stubs and retpoline thunks get no frame of their own. Signal handlers, interrupts and callbacks from untraced code count
// as calls. The stack pointer is followed from instruction to instruction, and
// tells where a longjmp, an exception or a switch of coroutines leads.
//
// What a run of blocks does to the stack is worked out once, so a run without
// calls costs a comparison and two additions.
package calls

import (
	"github.com/backtrail/backtrail/pt"
	"github.com/backtrail/backtrail/trace"
)

// Tracker follows the stacks of all threads in a trace.
type Tracker struct {
	// OnChange and OnEvent, where not nil, are told what happens, in order.
	OnChange func(*Change)
	OnEvent  func(*pt.Event)

	catalog      catalog
	paths        paths
	sharedRoot   pathID   // of the strands that were seen from their start
	scripts      []script // by graph slot
	stacks       map[*trace.Thread]*stack
	order        []*stack
	parkings     map[process]*parking
	gapped       map[*trace.Buffer]bool // a gap that names no thread may hide the start of the next
	spareHistory *history
	draft        shortcut // the one being learned
	strands      int      // how many have been numbered
	inferred     uint64
	partial      bool // the trace began mid-run, so there are strands that it has not shown
	rewinder     *rewinder
	change       Change
	foundCallers int          // how many of the functions being reported are Outer
	probed       trace.Values // the arguments of the call in progress
	fresh, used  []*shortcut  // those whose calls, and whose other counts, are not yet in paths
}

// NewTracker returns a tracker that has seen nothing yet.
func NewTracker() *Tracker {
	t := &Tracker{
		catalog: newCatalog(), paths: newPaths(),
		stacks: map[*trace.Thread]*stack{}, parkings: map[process]*parking{}, gapped: map[*trace.Buffer]bool{},
	}
	t.sharedRoot = t.paths.newRoot()
	return t
}

// Add follows the next stretch of a trace that is read at [pt.Flow] detail or more,
// best by [trace.Trace.ReadInterleaved].
func (t *Tracker) Add(stretch *trace.Stretch) {
	for _, thread := range stretch.Ended {
		if s := t.stacks[thread]; s != nil {
			s.retire()
		}
	}
	s := t.stackOf(stretch.Thread)
	s.wake()
	s.newborn = s.newborn && !stretch.Midway && !t.gapped[stretch.Buffer]
	t.partial = t.partial || stretch.Midway
	graph := &stretch.Graph
	for len(t.scripts) <= graph.Slot {
		t.scripts = append(t.scripts, script{})
	}
	script := &t.scripts[graph.Slot]
	script.fit(graph)
	if s.space = stretch.Space; len(stretch.Runs) > 0 {
		s.word = uint64(graph.Block(graph.Path(stretch.Runs[0])[0]).Mode) / 8
		s.history.ran(stretch.Runs, graph)
	}
	for runs, event := range stretch.All() {
		if len(runs) > 0 {
			s.execute(runs, script, graph)
		}
		if event != nil {
			s.apply(event, stretch)
		}
	}
	s.charge()
	if len(t.fresh)+len(t.used) > maxShortcuts {
		t.catchUp()
	}
}

func (t *Tracker) stackOf(thread *trace.Thread) *stack {
	s := t.stacks[thread]
	if s == nil {
		s = &stack{Tracker: t, thread: thread, parked: t.parkingOf(thread), last: unknown, sp: assumedSP, word: 8, newborn: true}
		s.startStrand(false)
		t.stacks[thread], t.order = s, append(t.order, s)
	}
	return s
}

func (s *stack) locate(addr uint64) site { return s.catalog.locate(s.space.Find(addr), addr) }

// reach finishes the last branch, which led to an instruction that has not run.
func (s *stack) reach(ip uint64) {
	if ip != 0 {
		to := s.locate(ip)
		s.arrive(&to)
		s.last = flows
	}
}

func (s *stack) apply(event *pt.Event, stretch *trace.Stretch) {
	if event.TSC != 0 {
		s.change.TSC = event.TSC
	}
	switch event.Kind {
	case pt.Remark:
		s.heed(event, stretch)
	case pt.Disable:
		s.suspend()
	case pt.Interrupt:
		s.interrupt(event.IP)
	case pt.Begin:
		s.reach(event.IP)
		s.transaction = len(s.frames)
	case pt.Abort:
		s.reach(event.IP)
		if s.transaction != 0 && s.transaction <= len(s.frames) {
			s.cut(s.transaction)
		}
		s.last, s.transaction = jumps, 0
	case pt.Commit:
		s.transaction = 0
	case pt.Gap:
		s.gapped[stretch.Buffer] = true
		s.gap(event)
	}
	if s.OnEvent != nil {
		s.OnEvent(event)
	}
}

func (s *stack) interrupt(ip uint64) {
	if s.space.Find(ip) == nil && (s.last == returns || s.last == jumps || s.last == calls) {
		// A wild branch, perhaps to 0. The function that made it stays, so that it can be blamed.
		to := s.locate(ip)
		s.enter(&to, frame{resume: s.resume, entry: s.sp}, s.last == calls)
	} else {
		s.reach(ip)
	}
	s.last, s.resume = interrupts, ip
	s.history.stopped, s.history.stoppedAt = true, ip
}

func (s *stack) gap(event *pt.Event) {
	if s.newborn = false; event.Cause == pt.NoCode {
		s.loseStub()
	}
	if s.last != unknown {
		s.reach(event.IP)
	}
	s.partial = s.partial || event.Cause == pt.DataLost
	switch s.last = unknown; {
	case !s.exact && !s.lapsed:
	case event.Cause == pt.DataLost:
		// Another snapshot begins, and will say who its callers are.
		s.cut(1)
		s.startStrand(false)
	default:
		s.lapse()
	}
}
