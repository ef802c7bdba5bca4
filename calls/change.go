package calls

import (
	"slices"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/trace"
)

// Change is a function's arrival on a thread's stack, or its departure.
type Change struct {
	Kind     ChangeKind
	Function *Function
	// Depth is the number of functions on the stack below this one.
	Depth int
	// Stack numbers the call stack: a thread's own, a coroutine's or a goroutine's.
	Stack int
	// Inferred marks a Switch to a stack that the trace does not tell for certain.
	Inferred bool
	// Tail marks the Call or Join of a function to which its caller has jumped. The two return together.
	Tail bool
	// Outer marks a Join of a function that turns out to have called all that the stack has done.
	Outer bool
	// Borrowed is 0 unless a function has moved to another machine stack and makes calls
	// there, as to a scheduler. Then it is the level of this function on that stack, from
	// 1 up, or negative for those that were left behind.
	Borrowed int
	// Instructions is how many the thread has executed so far.
	Instructions uint64
	// TSC is the last time that the trace gave, or 0.
	TSC uint64

	// Probe, unless nil, is the probe that logged Values: the arguments of a Call,
	// or the results of a Return.
	Probe  *abi.Signature
	Values []abi.Value

	path  pathID
	again bool // marks the Return and the Call by which a tail call goes back to a function of its chain
}

// ChangeKind says what a [Change] is.
type ChangeKind uint8

// The kinds of change.
const (
	Call   ChangeKind = iota // the function was called, or tail-called
	Join                     // it is running, but no call of it was seen
	Return                   // it returned or was unwound, or a tail call went back to it or beyond
	Switch                   // the thread goes on with another stack, which has it on top
)

func (k ChangeKind) String() string { return [...]string{"call", "join", "return", "switch"}[k] }

// reportEntry reports the new top frame.
func (s *stack) reportEntry(called bool) {
	kind, probed := Join, (*trace.Values)(nil)
	if called {
		kind = Call
	}
	if s.probed.Probe != nil {
		if probed = &s.probed; len(probed.Probe.Results) > 0 {
			s.top().probe = uint8(probed.Number)
		}
	}
	s.change.Tail = s.top().tail
	s.report(kind, s.top().path, s.depth, probed)
	s.change.Tail = false
}

// reportReturn reports that the top frame is about to go.
func (s *stack) reportReturn() {
	s.report(Return, s.top().path, s.depth, s.resultOf(s.top()))
}

func (s *stack) reportSwitch() { s.report(Switch, s.top().path, s.depth-1, nil) }

// announce reports all of a stack that has not been seen in this form.
func (s *stack) announce() {
	if s.OnChange != nil {
		s.announcePath(s.top().path)
	}
}

func (s *stack) announcePath(last pathID) {
	var chain []pathID
	for id := last; s.paths.all[id].parent != 0; id = s.paths.all[id].parent {
		chain = append(chain, id)
	}
	for i, path := range slices.Backward(chain) {
		s.report(Join, path, len(chain)-1-i, nil)
	}
}

func (s *stack) report(kind ChangeKind, path pathID, depth int, probed *trace.Values) {
	if s.strand.user != s {
		// Another thread has taken the stack that this one's frames continued, as
		// happens to a goroutine once it has called the scheduler.
		s.strand.identity = s.newIdentity()
		if kind == Return {
			s.announcePath(path)
		} else {
			s.announcePath(s.paths.all[path].parent)
		}
	}
	c := &s.change
	c.Kind, c.Depth, c.Stack, c.Instructions = kind, depth, s.strand.id, s.instructions
	c.Function, c.path = s.catalog.functions[s.paths.all[path].function], path
	c.Inferred = c.Inferred && kind == Switch
	c.Outer, c.Borrowed = kind == Join && depth < s.foundCallers, 0
	if base := s.strand.base; s.strand.borrows {
		if c.Borrowed = depth - base; depth >= base {
			c.Borrowed++
		}
	}
	if probed != nil {
		c.Probe, c.Values = probed.Probe, probed.List
	} else if c.Probe != nil {
		c.Probe, c.Values = nil, nil
	}
	s.OnChange(c)
}
