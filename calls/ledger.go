package calls

import (
	"maps"
	"slices"
	"time"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/trace"
)

// Span is one call, or as much of it as the trace and its selection hold. It includes
// its tail calls, also those that lead back to its function.
type Span struct {
	// Caller is the function below it on the stack, whatever the filter, or nil.
	Function, Caller *Function
	// Thread began the call. If that is a coroutine's, EndThread may be another.
	Thread, EndThread *trace.Thread
	// Stack is as in a [Change]. Depth counts the levels shown below it.
	Stack, Depth int
	// From Start to End is its duration, with any time that it was blocked or parked.
	Start, End Moment
	// Instructions counts those that ran on its stack meanwhile, so not those of other coroutines.
	Instructions uint64
	// Joined says that its start was not seen, and Unfinished that its end was
	// not. Start and End are then where it was first and last seen running.
	Joined, Unfinished bool

	// Probe, unless nil, logged Args, Results or both.
	Probe         *abi.Signature
	Args, Results []abi.Value
}

// Duration is 0 without time.
func (s *Span) Duration() time.Duration { return time.Duration(s.End.Time - s.Start.Time) }

// ledger holds the open calls of one stack.
type ledger struct {
	id      int // 0 while the tracker has not numbered it
	entries []entry
	top     int // the entry that is running, or -1
	unseen  int // the entries from here on have only been open outside the selection
	user    *thread

	instructions uint64 // that have run on it
	last         Moment // when it last ran
	lastThread   *thread
}

type entry struct {
	standing
	path     pathID
	function functionID
	inModule bool
	called   bool
	brief    bool // an earlier pass has found it too short

	thread  *thread
	start   Moment
	before  uint64 // the ledger's instructions at the start
	opener  *thread
	ordinal uint64 // among the frames that the opener has opened
	own     weight // its calls are the tail calls that have gone back to it
	hidden  weight // of its callees that were too short
	probed  *probed
}

type probed struct {
	probe *abi.Signature
	args  []abi.Value
}

// admit starts the entries that were opened outside the selection, now that they run inside it.
func (l *ledger) admit(th *thread, now Moment) {
	for ; l.unseen < len(l.entries); l.unseen++ {
		e := &l.entries[l.unseen]
		e.thread, e.start, e.before = th, now, l.instructions
	}
}

// changed keeps the ledgers in step with the tracker's stacks.
func (f *Follower) changed(c *Change) {
	th := f.current
	if th.fresh {
		f.arrive(th, c.TSC)
	}
	f.charge(th, th.clock.moment(c.Instructions))
	l := th.ledger
	if l == nil || l.id != c.Stack {
		l = f.switchTo(th, c)
	}
	// A call lasts on when a tail call goes back to it.
	lastsOn := c.again && c.Depth == len(l.entries)-1 && l.entries[c.Depth].path == c.path
	switch {
	case c.Kind == Call && lastsOn:
		if th.inside {
			l.entries[c.Depth].own.calls++
		}
	case c.Kind == Call:
		f.reach(l, f.account.paths.all[c.path].parent, c.Depth-1)
		f.open(l, c.path, c)
	case c.Kind == Join:
		f.join(l, c)
	default:
		f.reach(l, c.path, c.Depth)
	}
	if l.top = min(c.Depth, len(l.entries)-1); th.inside && l.top >= 0 {
		l.admit(th, th.last)
		l.last, l.lastThread = th.last, th
		f.tell(c, &l.entries[l.top])
	}
	if c.Kind == Return && l.top >= 0 && !lastsOn {
		f.close(l, c)
	}
}

func (f *Follower) tell(c *Change, e *entry) {
	if f.OnChange == nil || !f.shows(e) || e.continues {
		return
	}
	f.change = *c
	f.change.Depth, f.change.Instructions = int(e.level)-1, c.Instructions-f.current.uncounted
	f.OnChange(&f.change)
}

// recount tells of the functions that are running on a stack.
func (f *Follower) recount(l *ledger, tsc uint64) {
	c := Change{Kind: Join, Stack: l.id, Instructions: f.current.last.Instructions, TSC: tsc}
	if f.current.midway && len(f.filter.Functions) == 0 && f.OnChange != nil {
		f.change = Change{Kind: Join, Function: incomplete, Stack: l.id, Instructions: c.Instructions - f.current.uncounted, TSC: tsc}
		f.OnChange(&f.change)
	}
	for i := range l.entries[:l.top+1] {
		c.Function = f.account.catalog.functions[l.entries[i].function]
		f.tell(&c, &l.entries[i])
	}
}

func (f *Follower) switchTo(th *thread, c *Change) *ledger {
	l := f.ledgers[c.Stack]
	switch {
	case l == nil && th.ledger != nil && th.ledger.id == 0:
		l, th.ledger = th.ledger, nil
	case l == nil:
		l = &ledger{top: -1}
	case l.user != nil && l.user != th:
		// That thread goes on in calls that it made on this stack's behalf, as a scheduler does.
		other := l.user
		other.ledger = &ledger{top: l.top, user: other, last: other.last, lastThread: other}
		f.current = other
		for i := range l.entries[:l.top+1] {
			f.open(other.ledger, l.entries[i].path, nil)
		}
		f.current = th
	}
	f.leave(th)
	l.id, l.user, th.ledger, f.ledgers[c.Stack] = c.Stack, th, l, l
	return l
}

func (f *Follower) leave(th *thread) {
	if l := th.ledger; l != nil {
		if l.user, th.ledger = nil, nil; l.id == 0 {
			f.truncate(l, 0)
		}
	}
}

// reach makes a ledger end in a path, at a depth. It takes more than a look only
// where the tracker has changed its mind.
func (f *Follower) reach(l *ledger, path pathID, depth int) {
	if n := len(l.entries); n == depth+1 && (n == 0 || l.entries[depth].path == path) {
		return
	}
	var missing []pathID
	for all := f.account.paths.all; depth >= 0 && all[path].parent != 0 && (depth >= len(l.entries) || l.entries[depth].path != path); depth-- {
		missing, path = append(missing, path), all[path].parent
	}
	f.truncate(l, depth+1)
	for _, path := range slices.Backward(missing) {
		f.open(l, path, nil)
	}
}

// join handles a function whose call was not seen. The tracker also says so of
// the frames that it knew, when it has found their callers.
func (f *Follower) join(l *ledger, c *Change) {
	all := f.account.paths.all
	if c.Depth < len(l.entries) {
		up := l.entries[c.Depth].path
		if up == c.path {
			return
		}
		for up != 0 && up != c.path {
			up = all[up].parent
		}
		if up != 0 && all[l.entries[c.Depth].path].parent != all[c.path].parent {
			f.insert(l, c.Depth, c.path)
			return
		}
	}
	f.reach(l, all[c.path].parent, c.Depth-1)
	f.open(l, c.path, c)
}

// insert opens a call below others, which has run for at least as long as those.
func (f *Follower) insert(l *ledger, depth int, path pathID) {
	inner := slices.Clone(l.entries[depth:])
	l.entries = l.entries[:depth]
	unseen := l.unseen
	l.unseen = min(unseen, depth)
	e := f.open(l, path, nil)
	if l.unseen = unseen; unseen > depth {
		e.thread, e.start, e.before, l.unseen = inner[0].thread, inner[0].start, inner[0].before, unseen+1
	}
	for _, callee := range inner {
		callee.standing = l.entries[len(l.entries)-1].above(f.verdict(callee.function))
		l.entries = append(l.entries, callee)
	}
}

func (f *Follower) verdict(id functionID) verdict {
	if n := int(id) + 1 - len(f.verdicts); n > 0 {
		f.verdicts = append(f.verdicts, make([]verdictOf, n)...)
	}
	v := &f.verdicts[id]
	if !v.known {
		*v = verdictOf{f.matcher.judge(f.account.catalog.functions[id]), true}
	}
	return v.verdict
}

// open pushes an entry. c is nil if the tracker has not reported it.
func (f *Follower) open(l *ledger, path pathID, c *Change) *entry {
	th, n := f.current, len(l.entries)
	var below standing
	if n > 0 {
		below = l.entries[n-1].standing
	}
	l.entries = append(l.entries, entry{})
	e := &l.entries[n]
	e.path, e.function, e.opener, e.ordinal = path, f.account.paths.all[path].function, th, th.opened
	v := f.verdict(e.function)
	e.standing, e.inModule = below.above(v), v.inModule
	e.brief = f.foreseen && !f.lasting[th.Thread].has(th.opened)
	if th.opened++; !th.inside {
		return e
	}
	l.admit(th, th.last)
	if c != nil {
		if e.called = c.Kind == Call; c.Probe != nil {
			e.probed = &probed{c.Probe, c.Values}
		}
	}
	return e
}

func (f *Follower) truncate(l *ledger, n int) {
	for len(l.entries) > n {
		f.close(l, nil)
	}
}

// close pops an entry. c is its return, or nil if it has just been left behind.
func (f *Follower) close(l *ledger, c *Change) {
	n := len(l.entries) - 1
	e := &l.entries[n]
	if l.entries, l.top = l.entries[:n], min(l.top, n-1); l.unseen <= n {
		return
	}
	l.unseen = n
	end := l.last
	end.Time = max(end.Time, e.start.Time)
	ran := l.instructions - e.before
	lasts := ran >= f.filter.MinInstructions && time.Duration(end.Time-e.start.Time) >= f.filter.MinDuration
	if f.foreseen {
		lasts = !e.brief
	}
	f.book(l, e, lasts)
	if !lasts || !e.shows(f.filter.Depth) {
		return
	}
	if f.passed = true; f.foresees {
		if f.lasting[e.opener.Thread] == nil {
			f.lasting[e.opener.Thread] = &bitset{}
		}
		f.lasting[e.opener.Thread].set(e.ordinal)
	}
	if f.OnSpan == nil || e.continues {
		return
	}
	s, functions := &f.span, f.account.catalog.functions
	s.Function, s.Caller, s.Thread, s.EndThread = functions[e.function], nil, e.thread.Thread, l.lastThread.Thread
	s.Stack, s.Depth, s.Start, s.End, s.Instructions = l.id, int(e.level)-1, e.start, end, ran
	s.Joined, s.Unfinished = !e.called, c == nil || !f.current.inside
	if s.Probe, s.Args, s.Results = nil, nil, nil; e.probed != nil {
		s.Probe, s.Args = e.probed.probe, e.probed.args
	}
	if !s.Unfinished && c.Probe != nil {
		if s.Results = c.Values; s.Probe == nil {
			s.Probe = c.Probe
		}
	}
	if n > 0 {
		s.Caller = functions[l.entries[n-1].function]
	}
	f.OnSpan(s)
}

// book adds a call that has ended to the tree or, if it is too short, to its caller's hidden calls.
func (f *Follower) book(l *ledger, e *entry, lasts bool) {
	all := weight{self: e.own.self + e.hidden.self, time: e.own.time + e.hidden.time}
	switch n := len(l.entries); {
	case lasts:
		w := f.account.weightOf(e.path)
		if w.add(e.own); e.called {
			w.calls++
		}
		f.bookHidden(e.path, e.hidden)
	case n > 0:
		l.entries[n-1].hidden.add(all)
	default:
		// Its caller may yet be found.
		f.bookHidden(f.account.paths.all[e.path].parent, all)
	}
}

func (f *Follower) bookHidden(caller pathID, w weight) {
	if w != (weight{}) {
		f.account.weightOf(f.account.paths.child(caller, hiddenFunction)).add(w)
	}
}

// sweep ends the calls on all stacks but the live ones.
func (f *Follower) sweep(live map[int]bool) {
	const fewLedgers = 4096
	for _, id := range slices.Sorted(maps.Keys(f.ledgers)) {
		if l := f.ledgers[id]; !live[id] && l.user == nil {
			f.truncate(l, 0)
			delete(f.ledgers, id)
		}
	}
	f.sweepAt = max(2*len(f.ledgers), len(live), fewLedgers)
}

// liveStacks returns the numbers of the stacks that may yet run.
func (t *Tracker) liveStacks() map[int]bool {
	live := map[int]bool{}
	for _, s := range t.order {
		live[s.strand.id] = true
	}
	for _, p := range t.parkings {
		for parked := p.newest; parked != nil; parked = parked.older {
			live[parked.id] = true
		}
	}
	return live
}
