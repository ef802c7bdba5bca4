package timeline

import (
	"errors"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/internal/rewind"
	"github.com/backtrail/backtrail/pt"
	"github.com/backtrail/backtrail/trace"
)

// detail is every change of the stack in a piece.
type detail struct {
	// moments begins with the stack that the piece starts from.
	moments []moment
	values  []values
}

// values is what a probe logged at a moment.
type values struct {
	moment  int
	results bool
	// depth counts the calls on the stack, up to the one that they belong to.
	depth int
	list  []string
}

// cache keeps the details that were decoded last.
type cache struct {
	pieces  []*piece // oldest first
	moments int
	scratch detail
}

// cachedMoments take 96 MB.
const cachedMoments = 6 << 20

// detailOf returns the changes in a piece, and keeps them for next time. The caller must hold the lock.
func (x *Index) detailOf(t *Thread, i int) (*detail, error) {
	p, c := &t.pieces[i], &x.cache
	if p.detail != nil {
		return p.detail, nil
	}
	d, err := x.glance(t, i)
	if err != nil {
		return nil, err
	}
	p.detail = &detail{append([]moment(nil), d.moments...), append([]values(nil), d.values...)}
	c.pieces, c.moments = append(c.pieces, p), c.moments+len(d.moments)
	for c.moments > cachedMoments && len(c.pieces) > 1 {
		c.moments -= len(c.pieces[0].detail.moments)
		c.pieces[0].detail, c.pieces = nil, c.pieces[1:]
	}
	return p.detail, nil
}

// glance is like detailOf, but what it returns is valid only until the next call of either.
func (x *Index) glance(t *Thread, i int) (*detail, error) {
	p, d := &t.pieces[i], &x.cache.scratch
	if p.detail != nil {
		return p.detail, nil
	}
	first := t.samples[p.sample]
	first.link = int32(x.nodes.depth(first.node)) << kindBits
	d.moments, d.values = append(d.moments[:0], first), d.values[:0]
	reached := p.start
	p.mark.Return(func(step *rewind.Step) {
		if reached = step.Instructions; int(step.Path) >= len(x.nodes.byPath) || reached > p.end {
			reached = p.end + 1
			return
		}
		m, n := x.nodes.moment(step.Instructions, step.Path, step.Kept, step.Kind), len(d.moments)
		if last := &d.moments[n-1]; last.at == m.at && last.kind() == rewind.Return && n > 1 && m.kept() <= last.kept() && m.kind() != rewind.Switch {
			*last = m // a tail call, or a longjmp
		} else {
			d.moments = append(d.moments, m)
		}
		if step.Values != nil {
			d.addValues(step, x.nodes.depth(m.node))
		}
	})
	if err := x.read(t, p, x.tracker.Add); err != nil {
		return nil, err
	}
	if reached > p.end {
		return nil, errChanged
	}
	return d, nil
}

var errChanged = errors.New("the recording, or a program that it names, has changed since it was opened")

func (d *detail) addValues(step *rewind.Step, depth int) {
	v := values{moment: len(d.moments) - 1, results: step.Kind == rewind.Return, depth: depth, list: []string{}}
	if v.results {
		v.depth++
	}
	for _, value := range step.Values {
		v.list = append(v.list, string(abi.Value.AppendString(value, nil)))
	}
	d.values = append(d.values, v)
}

var errEnough = errors.New("the piece has ended")

// read decodes a piece.
func (x *Index) read(t *Thread, p *piece, visit func(*trace.Stretch)) error {
	skip, left := p.skip, p.size
	_, err := x.trace.ReadPart(p.chunk.from, p.chunk.to, pt.Flow, func(s *trace.Stretch) error {
		if s.Thread != t.Thread {
			return nil
		}
		if skip > 0 {
			runs, events := weigh(s, &skip)
			s.Runs, s.Events = s.Runs[runs:], s.Events[events:]
			for i := range s.Events {
				s.Events[i].Index -= uint32(runs)
			}
		}
		if p.limited {
			runs, events := weigh(s, &left)
			s.Runs, s.Events = s.Runs[:runs], s.Events[:events]
		}
		if visit(s); p.limited && left == 0 {
			return errEnough
		}
		return nil
	})
	if errors.Is(err, errEnough) {
		return nil
	}
	return err
}

// weigh returns how many of a stretch's runs and events a weight pays for, and
// deducts those. Unlike runs and ticks, instructions and other events are the same in every reading.
func weigh(s *trace.Stretch, weight *uint64) (runs, events int) {
	for *weight > 0 {
		switch {
		case events < len(s.Events) && int(s.Events[events].Index) == runs:
			*weight -= countEvents(s.Events[events : events+1])
			events++
		case runs < len(s.Runs):
			for _, block := range s.Graph.Path(s.Runs[runs]) {
				*weight -= min(*weight, uint64(s.Graph.Block(block).Count))
			}
			runs++
		default:
			return runs, events
		}
	}
	return runs, events
}

func countEvents(events []pt.Event) (n uint64) {
	for i := range events {
		if events[i].Kind != pt.Tick {
			n++
		}
	}
	return n
}
