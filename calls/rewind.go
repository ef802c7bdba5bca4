package calls

import (
	"github.com/backtrail/backtrail/internal/rewind"
	"github.com/backtrail/backtrail/trace"
)

func init() {
	rewind.Attach = func(tracker any) rewind.Tracker {
		t := tracker.(*Tracker)
		t.rewinder = &rewinder{tracker: t, piles: map[pile]*pile{}}
		return t.rewinder
	}
}

// rewinder lets a tracker follow a part of one thread again. Where a switch of stack
// leads depends on what all threads have parked, so the first pass notes each outcome.
type rewinder struct {
	tracker *Tracker
	piles   map[pile]*pile
	joins   []uint64 // by path
	rewound bool
}

func (r *rewinder) NumPaths() int { return len(r.tracker.paths.all) }

func (r *rewinder) Parent(id rewind.PathID) rewind.PathID {
	return rewind.PathID(r.tracker.paths.all[id].parent)
}

func (r *rewinder) Entries(id rewind.PathID) uint64 {
	r.tracker.catchUpCalls()
	return r.tracker.paths.all[id].calls + r.joinsOf(int(id))
}

func (r *rewinder) joinsOf(path int) uint64 {
	if path < len(r.joins) {
		return r.joins[path]
	}
	return 0
}

func (r *rewinder) Paths(dst []rewind.Path) []rewind.Path {
	r.tracker.catchUp()
	for id, p := range r.tracker.paths.all {
		dst = append(dst, rewind.Path{Parent: rewind.PathID(p.parent), Calls: p.calls, Joins: r.joinsOf(id), Self: p.self})
	}
	return dst
}

func (r *rewinder) Function(id rewind.PathID) any {
	return r.tracker.catalog.functions[r.tracker.paths.all[id].function]
}

func (r *rewinder) Crashes(t *trace.Trace) any { return r.tracker.crashes(t) }

func (r *rewinder) Thread(thread *trace.Thread) rewind.Thread {
	s := r.tracker.stackOf(thread)
	if s.journal == nil {
		s.journal = &journal{s: s}
	}
	return s.journal
}

// pile is the frames of a stack in parts that are shared, so that a mark costs
// little however deep it is.
type pile struct {
	below  *pile
	frames [4]frame
	count  int
}

func (r *rewinder) pileUp(frames []frame) (top *pile) {
	for len(frames) > 0 {
		next := pile{below: top}
		next.count = copy(next.frames[:], frames)
		if top = r.piles[next]; top == nil {
			top = new(next)
			r.piles[next] = top
		}
		frames = frames[next.count:]
	}
	return top
}

func (p *pile) unpile(frames []frame) []frame {
	var parts []*pile
	for ; p != nil; p = p.below {
		parts = append(parts, p)
	}
	for i := len(parts) - 1; i >= 0; i-- {
		frames = append(frames, parts[i].frames[:parts[i].count]...)
	}
	return frames
}

// state is all that decides what a thread's running strand does next.
type state struct {
	frames                                  *pile
	instructions, resume, sp, awaySP        uint64
	depth, transaction                      int32
	word                                    uint8
	last                                    transfer
	exact, adrift, lapsed, loaded, ownsRoot bool
}

func (s *stack) save() state {
	return state{
		s.rewinder.pileUp(s.frames), s.instructions, s.resume, s.sp, s.awaySP, int32(s.depth), int32(s.transaction),
		uint8(s.word), s.last, s.exact, s.adrift, s.lapsed, s.loaded, s.strand.ownsRoot,
	}
}

func (s *stack) restore(from *state) {
	s.frames = from.frames.unpile(s.frames[:0])
	s.instructions, s.charged, s.resume, s.sp, s.awaySP = from.instructions, from.instructions, from.resume, from.sp, from.awaySP
	s.depth, s.transaction, s.word, s.last = int(from.depth), int(from.transaction), uint64(from.word), from.last
	s.exact, s.adrift, s.lapsed, s.loaded, s.strand.ownsRoot = from.exact, from.adrift, from.lapsed, from.loaded, from.ownsRoot
}

// mark implements [rewind.Mark].
type mark struct {
	s *stack
	state
	outcomes []outcome
	roots    []pathID
}

func (m *mark) Return(visit func(*rewind.Step)) {
	s := m.s
	if !s.rewinder.rewound {
		s.rewinder.rewound, s.rewinder.piles = true, nil
		s.scripts = nil // parts come from another decoder, with other IDs
	}
	s.parked = &parking{at: map[uint64]*strand{}}
	s.strand = &strand{identity: &identity{user: s}}
	s.restore(&m.state)
	*s.journal = journal{s: s, visit: visit, outcomes: m.outcomes, roots: m.roots}
	s.journal.step.Path = rewind.PathID(s.top().path)
	s.OnChange = s.journal.changed
}
