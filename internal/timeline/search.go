package timeline

import (
	"cmp"
	"context"
	"slices"
	"sort"
)

// Hit is a call that a search has found.
type Hit struct {
	Thread     *Thread
	Depth      int
	Start, End uint64
	// From is where it starts on the search's axis, and Length how long it is there.
	From, Length float64
}

// Search asks for the slowest calls of a function.
type Search struct {
	Function int
	Axis     Axis
	Limit    int
}

// Slowest returns a function's slowest calls, slowest first. On the way it tells progress
// the slowest so far, and how many of the pieces that may hold slower ones it has decoded.
func (x *Index) Slowest(ctx context.Context, q Search, progress func(hits []Hit, done, total int)) ([]Hit, error) {
	s := &search{Index: x, Search: q}
	leads := s.leads()
	for done := 0; ; done++ {
		total := sort.Search(len(leads), func(i int) bool { return leads[i].bound < s.least() })
		if done >= total {
			return s.hits, nil
		}
		progress(s.hits, done, total)
		if err := cmp.Or(ctx.Err(), s.scan(leads[done].pieceRef)); err != nil {
			return nil, err
		}
	}
}

type search struct {
	*Index
	Search
	hits []Hit
}

// least returns the length below which a call is of no interest.
func (s *search) least() float64 {
	if len(s.hits) < s.Limit {
		return 0
	}
	return s.hits[s.Limit-1].Length
}

// lead is a piece, and the most that a call which begins in it can last.
type lead struct {
	pieceRef
	bound float64
}

// leads returns the pieces in which a call may begin, the most promising first.
func (s *search) leads() (leads []lead) {
	// nearest holds, for each stack, the innermost call of the function in it.
	nearest := make([]nodeID, len(s.nodes.all))
	for id, n := range s.nodes.all {
		if nearest[id] = nearest[n.parent]; int(n.function) == s.Function {
			nearest[id] = nodeID(id)
		}
	}
	active := make([]bool, len(s.epochs))
	for i, e := range s.epochs {
		e.each(&s.nodes, func(id nodeID, _ count) {
			// A stack that is resumed, or found to have had callers, enters a function without a call.
			active[i] = active[i] || nearest[id] != 0 && (nearest[id] == id || s.switches)
		})
	}
	for _, t := range s.Threads {
		for i, bound := range s.bounds(t, nearest, active) {
			if bound >= 0 {
				leads = append(leads, lead{pieceRef{t, i}, bound})
			}
		}
	}
	slices.SortStableFunc(leads, func(a, b lead) int { return cmp.Compare(b.bound, a.bound) })
	return leads
}

// bounds returns one for each piece of a thread, or -1. A call lies between the samples before and
// after those that show it, and one that none shows lies between two neighbours.
func (s *search) bounds(t *Thread, nearest []nodeID, active []bool) []float64 {
	type sampled struct {
		depth, piece int
		after        float64
	}
	var open []sampled
	bounds, r := slices.Repeat([]float64{-1}, len(t.pieces)), t.ruler(s.Axis)
	last := r.after(0)
	closeFrom := func(depth int, x float64) {
		for n := len(open) - 1; n >= 0 && open[n].depth > depth; n-- {
			bounds[open[n].piece], open = max(bounds[open[n].piece], x-open[n].after), open[:n]
		}
	}
	for i := range t.pieces {
		samples := t.samplesOf(i)
		for k := min(i, 1); k < len(samples); k++ {
			m := &samples[k]
			x := r.after(m.at)
			if active[t.pieces[i].epoch] {
				bounds[i] = max(bounds[i], x-last)
			}
			closeFrom(m.kept(), x)
			known := len(open)
			for id := nearest[m.node]; s.nodes.depth(id) > m.kept(); id = nearest[s.nodes.all[id].parent] {
				open = append(open, sampled{s.nodes.depth(id), i, last})
			}
			slices.Reverse(open[known:])
			last = x
		}
	}
	closeFrom(0, last)
	return bounds
}

// scan considers the calls that begin in a piece.
func (s *search) scan(p pieceRef) error {
	s.replaying.Lock()
	defer s.replaying.Unlock()
	d, err := s.glance(p.thread, p.index)
	if err != nil {
		return err
	}
	var open []Hit
	r := p.thread.ruler(s.Axis)
	for i := min(p.index, 1); i < len(d.moments); i++ {
		m, kept := &d.moments[i], 0
		if i > 0 {
			kept = m.kept()
		}
		for n := len(open) - 1; n >= 0 && open[n].Depth >= kept; n-- {
			s.consider(open[n], m.at, &r)
			open = open[:n]
		}
		known := len(open)
		for n := &s.nodes.all[m.node]; int(n.depth) > kept; n = &s.nodes.all[n.parent] {
			if int(n.function) == s.Function {
				open = append(open, Hit{Thread: p.thread, Depth: int(n.depth) - 1, Start: m.at, From: r.after(m.at)})
			}
		}
		slices.Reverse(open[known:])
	}
	c := cursor{x: s.Index, thread: p.thread, piece: p.index, detail: &detail{}}
	for _, hit := range slices.Backward(open) {
		found, err := c.toEnd(hit.Depth)
		if err != nil {
			return err
		}
		end := p.thread.Instructions
		if found {
			end = c.moment().at
		}
		s.consider(hit, end, &r)
	}
	return nil
}

func (s *search) consider(hit Hit, end uint64, r *ruler) {
	if hit.End, hit.Length = end, r.after(end)-hit.From; hit.Length < s.least() {
		return
	}
	// The earliest of equals comes first, in whatever order they are found.
	i, _ := slices.BinarySearchFunc(s.hits, hit, func(a, b Hit) int {
		return cmp.Or(cmp.Compare(b.Length, a.Length), cmp.Compare(a.From, b.From), cmp.Compare(a.Thread.TID, b.Thread.TID), cmp.Compare(a.Depth, b.Depth))
	})
	if i < s.Limit {
		s.hits = slices.Insert(s.hits, i, hit)
		s.hits = s.hits[:min(len(s.hits), s.Limit)]
	}
}
