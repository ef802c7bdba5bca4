package listing

import (
	"github.com/backtrail/backtrail/calls"
	"github.com/backtrail/backtrail/internal/shown"
	"github.com/backtrail/backtrail/internal/tally"
	"github.com/backtrail/backtrail/pt"
	"github.com/backtrail/backtrail/trace"
)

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
			walk, lengths := shown.Walk{Ranges: ranges}, counter.Of(&s.Graph)
			for runs, event := range s.All() {
				for _, run := range runs {
					if len(walk.Ranges) == 0 {
						break
					}
					if walk.Skip(lengths.Instructions(run)) {
						continue
					}
					for _, id := range s.Graph.Path(run) {
						b := s.Graph.Block(id)
						walk.Take(b, func(_ *calls.Function, first, end int) { part(id, b, first, end) })
					}
				}
				if event != nil && event.Kind == pt.Gap {
					gap(event)
				}
			}
		}
	})
}
