package calls

import (
	"fmt"
	"time"

	"github.com/backtrail/backtrail/internal/tally"
	"github.com/backtrail/backtrail/pt"
	"github.com/backtrail/backtrail/trace"
)

// Follower is like a [Tracker] that keeps each call from its start to its end. It
// times calls, and shows only what passes a filter and is inside the trace's selection.
// Set its fields before it reads. What its callbacks get is valid during the call.
type Follower struct {
	// Timed asks for times, if the trace has them. Then each thread's flow is
	// followed only once its next timestamp is known.
	Timed bool

	// OnSpan is told of each call as it ends, so of callees before their caller.
	OnSpan func(*Span)
	// OnChange gets depths that count only the levels shown. Where a selection
	// begins, the functions that are running join, after [IncompleteName] if their
	// callers may be unknown.
	OnChange func(*Change)
	OnEvent  func(*trace.Stretch, *pt.Event)
	// OnStretch comes before the changes and events of a stretch. Its argument may be
	// a part of one that the trace gave. OnShown comes after them, with the instructions
	// that ran in a call that is shown. It alone also gets stretches that are Outside.
	OnStretch func(*trace.Stretch)
	OnShown   func(*trace.Stretch, []Range)

	trace   *trace.Trace
	filter  Filter
	matcher *Matcher
	account *account
	counter tally.Counter
	err     error
	begun   bool
	paced   bool
	passed  bool // something has passed the filter

	threads  map[*trace.Thread]*thread
	order    []*thread
	current  *thread
	stretch  *trace.Stretch
	ranges   []Range
	verdicts []verdictOf // by function

	ledgers map[int]*ledger // by stack
	sweepAt int
	span    Span
	change  Change
	// lasting holds, by thread, a bit for each frame that it opens: whether that
	// takes long enough. It is filled by an earlier pass.
	lasting  map[*trace.Thread]*bitset
	foresees bool
	foreseen bool
}

// Range is a stretch's instructions from the First up to, but without, the End.
type Range struct {
	First, End uint64
	Function   *Function // that they ran in
}

type verdictOf struct {
	verdict
	known bool
}

type thread struct {
	*trace.Thread
	stack  *stack
	clock  clock
	ledger *ledger
	last   Moment // up to which the ledger is charged
	inside bool
	fresh  bool   // it has just come inside, and last has no time yet
	origin uint64 // instructions before the stretch
	opened uint64 // frames
	// uncounted is the instructions that led from a place midway into the selection.
	uncounted uint64
	midway    bool
}

// NewFollower returns an error if the filter is malformed, or needs time that the trace lacks.
func NewFollower(t *trace.Trace, filter Filter) (*Follower, error) {
	matcher, err := filter.Matcher()
	if err != nil {
		return nil, err
	}
	if filter.MinDuration > 0 && !t.HasTime() {
		return nil, fmt.Errorf("%w in seconds, so a call's least duration must be in instructions, such as 5000i", trace.ErrNoTime)
	}
	f := &Follower{
		trace: t, filter: filter, matcher: matcher, account: newAccount(),
		threads: map[*trace.Thread]*thread{}, ledgers: map[int]*ledger{}, lasting: map[*trace.Thread]*bitset{},
	}
	f.account.OnChange, f.account.OnEvent = f.changed, f.happened
	return f, nil
}

// Read follows the whole trace, and may be called once. With a least duration, OnChange and
// OnShown need it to be decoded twice. What the filter misses is added to the trace's warnings.
func (f *Follower) Read() (*trace.Summary, error) {
	if f.filter.measures() && (f.OnChange != nil || f.OnShown != nil) {
		scout, _ := NewFollower(f.trace, Filter{MinDuration: f.filter.MinDuration, MinInstructions: f.filter.MinInstructions})
		scout.foresees, scout.lasting, f.foreseen = true, f.lasting, true
		if _, err := scout.read(); err != nil {
			return nil, err
		}
	}
	summary, err := f.read()
	if err == nil && !f.filter.IsZero() {
		f.trace.Warnings = append(f.trace.Warnings, f.matcher.explain(!f.passed)...)
		if f.account.midway {
			f.trace.Warnings = append(f.trace.Warnings, f.matcher.doubts()...)
		}
	}
	return summary, err
}

func (f *Follower) read() (*trace.Summary, error) {
	summary, err := f.trace.ReadAround(pt.Timed, true, func(s *trace.Stretch) error {
		f.add(s)
		return f.err
	})
	if err == nil {
		f.finish()
		err = f.err
	}
	return summary, err
}

// Stop lets a callback make Read return soon, with an error.
func (f *Follower) Stop(err error) {
	if f.err == nil {
		f.err = err
	}
}

func (f *Follower) add(s *trace.Stretch) {
	if !f.begun {
		f.begun, f.paced = true, (f.Timed || f.filter.MinDuration > 0 && !f.foreseen) && f.trace.HasTime()
	}
	for _, ended := range s.Ended {
		if th := f.threads[ended]; th != nil {
			f.flush(th)
			if th.clock.held = nil; th.stack != nil {
				th.stack.retire()
			}
		}
	}
	s.Ended = nil
	th := f.threads[s.Thread]
	if th == nil {
		th = &thread{Thread: s.Thread, midway: s.Midway, clock: clock{laps: make([]lap, 1)}}
		f.threads[s.Thread], f.order = th, append(f.order, th)
	}
	if f.paced {
		f.pace(th, s)
	} else {
		f.follow(th, s)
	}
}

// finish follows what was held back, and ends the calls that are still open.
func (f *Follower) finish() {
	for _, th := range f.order {
		f.flush(th)
	}
	for _, th := range f.order {
		f.leave(th)
	}
	f.sweep(nil)
}

// flush follows what a thread did after its last timestamp.
func (f *Follower) flush(th *thread) {
	if c := &th.clock; c.laps[len(c.laps)-1].stamp != 0 {
		c.laps[len(c.laps)-1].pace = c.usualPace()
	}
	f.release(th)
}

// Now returns where the thread stands whose change or event is being told.
func (f *Follower) Now() (*trace.Thread, Moment) {
	return f.current.Thread, f.current.now()
}

func (th *thread) now() Moment {
	if th.stack == nil {
		return Moment{}
	}
	return th.clock.moment(th.stack.instructions)
}

// Shows reports whether the call that is running at [Follower.Now] passes the filter.
func (f *Follower) Shows() bool {
	if l := f.current.ledger; l != nil && l.top >= 0 {
		return f.shows(&l.entries[l.top])
	}
	return f.filter.IsZero()
}

// Tree returns the call tree under the filter, once Read has returned.
func (f *Follower) Tree() *Tree {
	tree, _ := f.matcher.Prune(f.account.tree(f.trace))
	tree.Timed = f.paced
	return tree
}

func (f *Follower) follow(th *thread, s *trace.Stretch) {
	f.current, f.stretch, f.ranges = th, s, f.ranges[:0]
	th.origin = th.last.Instructions
	arrives := !s.Outside && !th.inside
	if th.inside = !s.Outside; th.inside && f.OnStretch != nil {
		f.OnStretch(s)
	}
	if arrives {
		if th.fresh = true; th.midway && th.uncounted == 0 {
			th.uncounted = th.origin
		}
		if len(s.Events) == 0 || s.Events[0].Index > 0 {
			f.arrive(th, 0)
		}
	}
	if th.stack == nil {
		th.stack = f.account.meet(s)
	}
	th.stack.pace = th.clock.wholePace()
	f.account.add(s)
	f.charge(th, th.now())
	if f.OnShown != nil {
		f.OnShown(s, f.ranges)
	}
	if len(f.ledgers) > f.sweepAt {
		f.sweep(f.account.liveStacks())
	}
}

// arrive starts the count for a thread that has come inside the selection.
func (f *Follower) arrive(th *thread, tsc uint64) {
	th.fresh, th.last = false, th.now()
	if l := th.ledger; l != nil {
		l.admit(th, th.last)
		l.last, l.lastThread = th.last, th
		f.recount(l, tsc)
	}
}

func (f *Follower) happened(event *pt.Event) {
	th := f.current
	if c := &th.clock; f.paced && event.TSC > c.laps[c.at].tsc {
		c.at++
	}
	if th.fresh {
		f.arrive(th, event.TSC)
	}
	if th.inside && f.OnEvent != nil {
		f.OnEvent(f.stretch, event)
	}
}

// charge gives what a thread has done since its last change to the call that was running.
func (f *Follower) charge(th *thread, now Moment) {
	last, l := th.last, th.ledger
	if th.last = now; l == nil {
		return
	}
	ran := now.Instructions - last.Instructions
	if th.inside {
		l.admit(th, last)
		l.instructions, l.last, l.lastThread = l.instructions+ran, now, th
	}
	if l.top < 0 {
		return
	}
	e := &l.entries[l.top]
	if e.inModule && th.inside {
		if e.own.self += ran; last.Time != 0 && now.Time > last.Time {
			e.own.time += time.Duration(now.Time - last.Time)
		}
	}
	if f.OnShown == nil || ran == 0 || !f.shows(e) {
		return
	}
	r := Range{last.Instructions - th.origin, now.Instructions - th.origin, f.account.catalog.functions[e.function]}
	if n := len(f.ranges) - 1; n >= 0 && f.ranges[n].End == r.First && f.ranges[n].Function == r.Function {
		f.ranges[n].End = r.End
	} else {
		f.ranges = append(f.ranges, r)
	}
}

func (f *Follower) shows(e *entry) bool { return e.shows(f.filter.Depth) && !e.brief }

type bitset []uint64

func (b *bitset) set(i uint64) {
	if n := int(i/64) + 1 - len(*b); n > 0 {
		*b = append(*b, make([]uint64, n)...)
	}
	(*b)[i/64] |= 1 << (i % 64)
}

func (b *bitset) has(i uint64) bool {
	return b != nil && i/64 < uint64(len(*b)) && (*b)[i/64]&(1<<(i%64)) != 0
}
