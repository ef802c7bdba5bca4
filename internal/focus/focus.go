// Package focus reports on single functions: who calls them, what they call, how
// long their calls take, and how often each of their instructions ran.
package focus

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/backtrail/backtrail/calls"
	"github.com/backtrail/backtrail/internal/binary/match"
	"github.com/backtrail/backtrail/internal/text"
	"github.com/backtrail/backtrail/trace"
)

// Report holds the functions that a filter names, the heaviest first.
type Report struct {
	trace    *trace.Trace
	tree     *calls.Tree
	matcher  *calls.Matcher
	subjects []*subject
	known    map[*calls.Function]*subject // nil for the others
	// recent spares most look-ups in known, of which each call would take several.
	recent [4096]struct {
		function *calls.Function
		subject  *subject
	}
}

// subject is all that is known of one function.
type subject struct {
	*calls.Function
	family string
	stage  int
	// total counts a recursive call's cost once, with the outermost call.
	self, total      cost
	callers, callees map[*calls.Function]*cost

	continued          uint64 // entries that only went on with a call of the same function
	cut                uint64 // calls of which the start or the end was not seen
	time, instructions distribution
	code               code
}

// cost counts samples instead of instructions in a profile.
type cost struct {
	calls, instructions uint64
	time                time.Duration
}

func (c *cost) add(calls, instructions uint64, time time.Duration) {
	c.calls, c.instructions, c.time = c.calls+calls, c.instructions+instructions, c.time+time
}

func newReport(t *trace.Trace, filter calls.Filter) (*Report, error) {
	matcher, err := filter.Matcher()
	return &Report{trace: t, matcher: matcher, known: map[*calls.Function]*subject{}}, err
}

// subject returns nil unless the filter names the function.
func (r *Report) subject(f *calls.Function) *subject {
	slot := &r.recent[f.Addr>>4%uint64(len(r.recent))]
	if slot.function != f {
		slot.function, slot.subject = f, r.lookUp(f)
	}
	return slot.subject
}

func (r *Report) lookUp(f *calls.Function) *subject {
	s, known := r.known[f]
	if !known {
		if r.matcher.Function(f) && r.matcher.Module(f.Module) {
			s = &subject{Function: f, callers: map[*calls.Function]*cost{}, callees: map[*calls.Function]*cost{}}
			s.family, s.stage = match.Stage(f.Symbol)
		}
		r.known[f] = s
	}
	return s
}

// continues reports whether a subject that caller enters only goes on with that one's call, as a part of it does.
func (r *Report) continues(caller *calls.Function, s *subject) bool {
	if s.stage == 0 || caller == nil {
		return false
	}
	from := r.subject(caller)
	return from != nil && from.family == s.family && from.stage < s.stage
}

// defaultSlowest is how many of the slowest calls are kept unless a limit is given.
const defaultSlowest = 5

// OfTrace reads a trace. It keeps the limit slowest calls of each function, or a few if that is 0.
func OfTrace(t *trace.Trace, filter calls.Filter, limit int) (*Report, *trace.Summary, error) {
	r, err := newReport(t, filter)
	if err != nil {
		return nil, nil, err
	}
	follower, err := calls.NewFollower(t, calls.Filter{})
	if err != nil {
		return nil, nil, err
	}
	limit, follower.Timed = cmp.Or(limit, defaultSlowest), t.HasTime()
	follower.OnSpan = func(span *calls.Span) {
		switch s := r.subject(span.Function); {
		case s == nil || r.continues(span.Caller, s):
		case span.Joined || span.Unfinished:
			s.cut++
		default:
			if s.instructions.add(span.Instructions, span, limit); follower.Timed {
				s.time.add(uint64(span.Duration()), span, limit)
			}
		}
	}
	follower.OnShown = (&counter{report: r, pending: map[*trace.Thread]*piece{}}).count
	summary, err := follower.Read()
	if err != nil {
		return nil, nil, err
	}
	return r, summary, r.addTree(follower.Tree())
}

// OfProfile takes the call tree of a sampled profile, and reads that again for the sampled instructions.
func OfProfile(t *trace.Trace, tree *calls.Tree, filter calls.Filter) (*Report, error) {
	r, err := newReport(t, filter)
	if err == nil {
		err = r.addTree(tree)
	}
	if err == nil {
		err = r.countSamples()
	}
	return r, err
}

// addTree divides each function's total among the callers of its outermost calls,
// and among itself and the callees of its innermost ones. So both add up.
func (r *Report) addTree(tree *calls.Tree) error {
	r.tree = tree
	var open []*subject               // by depth
	innermost := map[*subject][]int{} // the depths at which each is open
	entry := func(costs map[*calls.Function]*cost, f *calls.Function) *cost {
		if costs[f] == nil {
			costs[f] = &cost{}
		}
		return costs[f]
	}
	tree.Walk(func(chain []*calls.Node) bool {
		depth := len(chain) - 1
		for ; len(open) > depth; open = open[:len(open)-1] {
			if s := open[len(open)-1]; s != nil {
				innermost[s] = innermost[s][:len(innermost[s])-1]
			}
		}
		node := chain[depth]
		s := r.subject(node.Function)
		if open = append(open, s); s == nil {
			return true
		}
		for _, child := range node.Children {
			entry(s.callees, child.Function).add(child.Calls, child.Total, child.TotalTime)
		}
		var caller *calls.Function
		if depth > 0 {
			caller = chain[depth-1].Function
		}
		if r.continues(caller, s) {
			s.self.add(0, node.Self, node.SelfTime)
			s.continued += node.Calls
		} else {
			s.self.add(node.Calls, node.Self, node.SelfTime)
		}
		if outer := innermost[s]; len(outer) == 0 {
			s.total.add(0, node.Total, node.TotalTime)
			entry(s.callers, caller).add(node.Calls, node.Total, node.TotalTime)
		} else {
			entry(s.callers, caller).add(node.Calls, 0, 0)
			through := s.callees[chain[outer[len(outer)-1]+1].Function]
			through.instructions, through.time = through.instructions-node.Total, through.time-node.TotalTime
		}
		innermost[s] = append(innermost[s], depth)
		return true
	})
	r.subjects = slices.SortedFunc(maps.Keys(innermost), func(a, b *subject) int {
		return cmp.Or(cmp.Compare(b.total.instructions, a.total.instructions), compareNames(a.Function, b.Function))
	})
	return r.checkNames()
}

func (r *Report) checkNames() error {
	missed := r.matcher.Unmatched()
	if len(r.subjects) > 0 {
		r.trace.Warnings = append(r.trace.Warnings, missed...)
		return nil
	}
	switch {
	case r.tree.Root.Total == 0:
		missed = []string{"nothing ran in what is selected of the recording"}
	case len(missed) == 0:
		missed = []string{"no function of that name ran in the selected modules and time"}
	}
	return errors.New(text.Printable(strings.Join(missed, "; ")))
}

func compareNames(a, b *calls.Function) int {
	if a == nil || b == nil {
		return cmp.Compare(nameOf(a), nameOf(b))
	}
	return cmp.Or(cmp.Compare(a.Name(), b.Name()), cmp.Compare(a.Module.Name(), b.Module.Name()), cmp.Compare(a.Addr, b.Addr))
}

// nameOf takes nil for the caller of a stack's outermost function.
func nameOf(f *calls.Function) string {
	if f == nil {
		return "[none]"
	}
	return f.Name()
}

// heaviestFirst returns the functions of a table of callers or callees.
func heaviestFirst(costs map[*calls.Function]*cost) []*calls.Function {
	return slices.SortedFunc(maps.Keys(costs), func(a, b *calls.Function) int {
		return cmp.Or(cmp.Compare(costs[b].instructions, costs[a].instructions), cmp.Compare(costs[b].calls, costs[a].calls), compareNames(a, b))
	})
}
