package calls

import "github.com/backtrail/backtrail/trace"

// Instructions returns how many a thread has executed so far. During OnEvent, that is up to the event.
func (t *Tracker) Instructions(thread *trace.Thread) uint64 {
	if s := t.stacks[thread]; s != nil {
		return s.instructions
	}
	return 0
}
