// Package calls rebuilds call stacks from a trace, and adds them up in a call tree.
//
// A call pushes a frame, and a return pops to the frame that has its address.
// A branch into another function takes the place of the current one, as a tail
// call does; an indirect one into the middle of a function that is on the stack
// pops to it, as longjmp and exceptions do. Signal handlers, interrupts and
// callbacks from untraced code count as calls.
//
// What a run of blocks does to the stack is worked out once, so a run without
// calls costs a comparison and an addition.
package calls

import (
	"github.com/backtrail/backtrail/pt"
	"github.com/backtrail/backtrail/trace"
)

// Change is a function's arrival on a thread's stack, or its departure.
type Change struct {
	Kind     ChangeKind
	Function *Function
	// Depth is the number of functions on the stack below this one.
	Depth int
	// Instructions is how many the thread has executed so far.
	Instructions uint64
	// TSC is the last time that the trace gave, or 0.
	TSC uint64
}

// ChangeKind says what a [Change] is.
type ChangeKind uint8

// The kinds of change.
const (
	Call   ChangeKind = iota // the function was called, or tail-called
	Join                     // it is running, but no call of it was seen
	Return                   // it returned, made a tail call or was unwound
)

func (k ChangeKind) String() string { return [...]string{"call", "join", "return"}[k] }

// Tracker follows the stacks of all threads in a trace.
type Tracker struct {
	// OnChange and OnEvent, where not nil, are told what happens, in order.
	OnChange func(*Change)
	OnEvent  func(*pt.Event)

	catalog catalog
	paths   paths
	scripts []script // by graph slot
	stacks  map[*trace.Thread]*stack
	order   []*stack
	change  Change
}

// NewTracker returns a tracker that has seen nothing yet.
func NewTracker() *Tracker {
	return &Tracker{catalog: newCatalog(), paths: newPaths(), stacks: map[*trace.Thread]*stack{}}
}

// Add follows the next stretch of a trace that is read at [pt.Flow] detail or more.
func (t *Tracker) Add(stretch *trace.Stretch) {
	s := t.stacks[stretch.Thread]
	if s == nil {
		s = &stack{Tracker: t, thread: stretch.Thread, frames: []frame{{path: t.paths.newRoot()}}, last: unknown}
		t.stacks[stretch.Thread], t.order = s, append(t.order, s)
	}
	graph := &stretch.Graph
	for len(t.scripts) <= graph.Slot {
		t.scripts = append(t.scripts, script{})
	}
	script := &t.scripts[graph.Slot]
	script.fit(graph)
	for runs, event := range stretch.All() {
		s.execute(runs, script, graph)
		if event != nil {
			s.apply(event, stretch)
		}
	}
	s.charge()
}

func (s *stack) execute(runs []pt.RunID, script *script, graph *pt.Graph) {
	current := s.top().region
	for _, run := range runs {
		p := &script.first[run]
		if p.count == 0 {
			script.write(&s.catalog, graph, run)
		}
		for {
			if s.last > jumps || p.region != current {
				s.arrive(&p.site)
				current = s.top().region
			}
			s.instructions += uint64(p.count)
			s.last, s.resume = p.exit, p.resume
			if p.next == 0 {
				break
			}
			p = &script.more[p.next]
		}
	}
}

func (s *stack) apply(event *pt.Event, stretch *trace.Stretch) {
	if event.TSC != 0 {
		s.change.TSC = event.TSC
	}
	// reach finishes the last branch, which led to an instruction that has not run.
	reach := func() {
		if event.IP != 0 {
			to := s.catalog.locate(stretch.Space.Find(event.IP), event.IP)
			s.arrive(&to)
			s.last = flows
		}
	}
	switch event.Kind {
	case pt.Disable:
		s.suspend()
	case pt.Interrupt:
		reach()
		s.last, s.resume = interrupts, event.IP
	case pt.Begin:
		reach()
		s.transaction = len(s.frames)
	case pt.Abort:
		reach()
		if s.transaction != 0 {
			s.cut(s.transaction)
		}
		s.last, s.transaction = jumps, 0
	case pt.Commit:
		s.transaction = 0
	case pt.Gap:
		if s.last != unknown {
			reach()
		}
		s.last = unknown
	}
	if s.OnEvent != nil {
		s.OnEvent(event)
	}
}

// entered reports the new top frame.
func (s *stack) entered(called bool) {
	if s.OnChange != nil {
		kind := Join
		if called {
			kind = Call
		}
		s.report(kind)
	}
	s.depth++
}

// leaving reports that the top frame is about to go.
func (s *stack) leaving() {
	s.depth--
	if s.OnChange != nil {
		s.report(Return)
	}
}

func (s *stack) report(kind ChangeKind) {
	c := &s.change
	c.Kind, c.Depth, c.Instructions = kind, s.depth, s.instructions
	c.Function = s.catalog.functions[s.paths.all[s.top().path].function]
	s.OnChange(c)
}
