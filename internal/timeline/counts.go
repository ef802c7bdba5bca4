package timeline

import (
	"cmp"
	"context"
	"encoding/binary"
	"slices"

	"github.com/backtrail/backtrail/calls"
	"github.com/backtrail/backtrail/internal/rewind"
	"github.com/backtrail/backtrail/trace"
)

// epoch holds what each path gained while some pieces ran: for each that changed,
// the distance from the one before, the calls and the instructions, as varints.
type epoch []byte

type count struct{ calls, self uint64 }

// counter remembers the paths' counts at the end of the last epoch.
type counter struct {
	known, latest []rewind.Path
	scratch       []byte
}

func (c *counter) gains(tracker rewind.Tracker) epoch {
	c.latest = tracker.Paths(c.latest[:0])
	c.known = append(c.known, make([]rewind.Path, len(c.latest)-len(c.known))...)
	e, last := c.scratch[:0], 0
	for id, path := range c.latest {
		// A path that was only joined or given a caller is listed too, with no gain, so that searches find it.
		if known := &c.known[id]; path != *known {
			e = binary.AppendUvarint(e, uint64(id-last))
			e = binary.AppendUvarint(binary.AppendUvarint(e, path.Calls-known.Calls), path.Self-known.Self)
			*known, last = path, id
		}
	}
	c.scratch = e
	return slices.Clone(e)
}

func (e epoch) each(n *nodes, visit func(nodeID, count)) {
	next := func() uint64 {
		value, size := binary.Uvarint(e)
		e = e[size:]
		return value
	}
	for id := uint64(0); len(e) > 0; {
		id += next()
		visit(n.byPath[id], count{next(), next()})
	}
}

// Range is a part of an axis, in one thread or, if that is nil, in all.
type Range struct {
	Axis     Axis
	From, To float64
	Thread   *Thread
}

// span is the places from one up to another.
type span struct{ from, to uint64 }

// spanOf returns a thread's part of a range. One that reaches its end goes beyond, to hold what happens there.
func (r Range) spanOf(t *Thread) span {
	if r.Thread != nil && r.Thread != t {
		return span{}
	}
	s := span{t.Place(r.Axis, r.From), t.Place(r.Axis, r.To)}
	if _, end := t.Extent(r.Axis); r.To >= end && r.From <= end {
		s.to = t.Instructions + 1
	}
	return s
}

// pieceRef names a piece.
type pieceRef struct {
	thread *Thread
	index  int
}

// Tree returns the call tree of a range: its instructions, and the calls that begin in it.
// It tells progress how many of the pieces that it must decode are done.
func (x *Index) Tree(ctx context.Context, r Range, progress func(done, total int)) (*calls.Tree, error) {
	split := make([]bool, len(x.epochs)) // by the range's edge
	var touched []pieceRef
	ran := map[*trace.Thread]bool{}
	for _, t := range x.Threads {
		s := r.spanOf(t)
		for i := range t.pieces {
			p := &t.pieces[i]
			if s.from < s.to && p.start < s.to && p.end >= s.from {
				touched = append(touched, pieceRef{t, i})
			}
			split[p.epoch] = split[p.epoch] || p.start < s.from || p.end >= s.to
		}
		if s.from < min(s.to, t.Instructions) {
			ran[t.Original()] = true
		}
	}
	counts := make([]count, len(x.nodes.all))
	for i, e := range x.epochs {
		if !split[i] {
			e.each(&x.nodes, func(id nodeID, gain count) {
				counts[id].calls += gain.calls
				counts[id].self += gain.self
			})
		}
	}
	touched = slices.DeleteFunc(touched, func(p pieceRef) bool { return !split[p.thread.pieces[p.index].epoch] })
	for done, p := range touched {
		progress(done, len(touched))
		if err := cmp.Or(ctx.Err(), x.count(counts, p, r.spanOf(p.thread))); err != nil {
			return nil, err
		}
	}
	return &calls.Tree{Root: x.grow(counts), Threads: len(ran)}, nil
}

// count adds the part of a piece that lies in a span.
func (x *Index) count(counts []count, p pieceRef, s span) error {
	x.replaying.Lock()
	defer x.replaying.Unlock()
	d, err := x.glance(p.thread, p.index)
	if err != nil {
		return err
	}
	until := p.thread.pieces[p.index].end
	for i := len(d.moments) - 1; i >= 0; i-- {
		m := &d.moments[i]
		if from, to := max(m.at, s.from), min(until, s.to); from < to {
			counts[m.node].self += to - from
		}
		if until = m.at; m.kind() == rewind.Call && s.from <= m.at && m.at < s.to {
			counts[m.node].calls++
		}
	}
	return nil
}

// grow makes a tree of the nodes that have a count, and of their ancestors.
func (x *Index) grow(counts []count) *calls.Node {
	made := make([]*calls.Node, len(counts))
	made[0] = &calls.Node{}
	for id := len(counts) - 1; id >= 0; id-- {
		if made[id] == nil && counts[id] == (count{}) {
			continue
		}
		n := cmp.Or(made[id], &calls.Node{})
		n.Calls, n.Self = counts[id].calls, counts[id].self
		n.Total += n.Self
		slices.SortStableFunc(n.Children, func(a, b *calls.Node) int { return cmp.Compare(b.Total, a.Total) })
		if id > 0 {
			up := x.nodes.all[id].parent
			if made[up] == nil {
				made[up] = &calls.Node{}
			}
			n.Function = x.Functions[x.nodes.all[id].function]
			made[up].Children, made[up].Total = append(made[up].Children, n), made[up].Total+n.Total
		}
	}
	return made[0]
}
