package calls

import (
	"slices"

	"github.com/backtrail/backtrail/trace"
)

// Instructions returns how many a thread has executed so far. During OnEvent, that is up to the event.
func (t *Tracker) Instructions(thread *trace.Thread) uint64 {
	if s := t.stacks[thread]; s != nil {
		return s.instructions
	}
	return 0
}

// Callers returns the callers of the function that a thread is in, outermost first.
func (t *Tracker) Callers(thread *trace.Thread) []Place {
	s := t.stacks[thread]
	if s == nil || s.instructions == 0 {
		return nil
	}
	t.catalog.nameLate()
	places := s.places()
	slices.Reverse(places)
	return places[:max(len(places)-1, 0)]
}
