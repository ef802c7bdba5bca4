package listing

import (
	"github.com/backtrail/backtrail/calls"
	"github.com/backtrail/backtrail/internal/tally"
	"github.com/backtrail/backtrail/pt"
	"github.com/backtrail/backtrail/trace"
)

// shown walks through a stretch, and tells which of its instructions pass the filter.
type shown struct {
	ranges []calls.Range // those that have not been passed yet
	at     uint64
}

// skip passes n instructions, and reports true, if none of them is shown.
func (s *shown) skip(n uint64) bool {
	if len(s.ranges) > 0 && s.ranges[0].First < s.at+n {
		return false
	}
	s.at += n
	return true
}

// take passes a block, and visits each of its parts that is shown.
func (s *shown) take(b *pt.Block, visit func(first, end int)) {
	start := s.at
	s.at += uint64(b.Count)
	for len(s.ranges) > 0 && s.ranges[0].First < s.at {
		r := s.ranges[0]
		visit(int(max(r.First, start)-start), int(min(r.End, s.at)-start))
		if r.End > s.at {
			return
		}
		s.ranges = s.ranges[1:]
	}
}

// follow reads the trace under the filter, with a follower that prepare has given its callbacks.
func (p *printer) follow(prepare func(*calls.Follower)) (*trace.Summary, error) {
	follower, err := calls.NewFollower(p.trace, p.Filter)
	if err != nil {
		return nil, err
	}
	p.stop = follower.Stop
	prepare(follower)
	return follower.Read()
}

// readShown visits the parts of blocks that pass the filter, and all gaps.
func (p *printer) readShown(begin func(*trace.Stretch), part func(id pt.BlockID, b *pt.Block, first, end int), gap func(*pt.Event)) (*trace.Summary, error) {
	var counter tally.Counter
	return p.follow(func(f *calls.Follower) {
		f.OnShown = func(s *trace.Stretch, ranges []calls.Range) {
			if s.Outside {
				return
			}
			begin(s)
			walk, lengths := shown{ranges: ranges}, counter.Of(&s.Graph)
			for runs, event := range s.All() {
				for _, run := range runs {
					if len(walk.ranges) == 0 {
						break
					}
					if walk.skip(lengths.Instructions(run)) {
						continue
					}
					for _, id := range s.Graph.Path(run) {
						b := s.Graph.Block(id)
						walk.take(b, func(first, end int) { part(id, b, first, end) })
					}
				}
				if event != nil && event.Kind == pt.Gap {
					gap(event)
				}
			}
		}
	})
}
