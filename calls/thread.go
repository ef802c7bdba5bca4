package calls

import (
	"slices"

	"github.com/backtrail/backtrail/trace"
)

// process tells apart those that have had one ID, by the thread that a fork or an exec began with.
type process struct {
	pid   int32
	first *trace.Thread // nil if that was not recorded
}

// parkingOf returns the parked strands of a new thread's process.
func (t *Tracker) parkingOf(thread *trace.Thread) *parking {
	for isCloned(thread) {
		if thread, _ = thread.Origin(); t.stacks[thread] != nil {
			return t.stacks[thread].parked
		}
	}
	key := process{pid: thread.PID}
	if parent, _ := thread.Origin(); parent != nil && thread.TID == thread.PID {
		key.first = thread
	}
	if t.parkings[key] == nil {
		t.parkings[key] = &parking{at: map[uint64]*strand{}}
	}
	return t.parkings[key]
}

// isCloned reports whether another thread of its process started a thread.
func isCloned(thread *trace.Thread) bool {
	parent, _ := thread.Origin()
	return parent != nil && parent.PID == thread.PID && thread.TID != thread.PID
}

// shareRoot lets a thread do without a call tree of its own if its first function
// can have no caller: if it is known to be outermost, or is where the program starts.
func (s *stack) shareRoot(first *site, outermost bool) {
	// A replay could not tell whether the thread was newborn.
	if s.newborn && s.journal == nil && first.named {
		if f := s.catalog.functions[first.function]; outermost || isEntryPoint(f.Module, f.Addr) {
			s.frames[0].path, s.strand.ownsRoot = s.sharedRoot, false
		}
	}
	s.newborn = false
}

// wake gives a thread what it needs to run.
func (s *stack) wake() {
	if s.history == nil {
		if s.history, s.spareHistory = s.spareHistory, nil; s.history == nil {
			s.history = new(history)
		}
	}
}

// retire frees all of a thread that has ended but its count and its last stack.
func (s *stack) retire() {
	if s.history != nil {
		s.history.callCount, s.history.blockCount, s.history.stopped = 0, 0, false
		s.spareHistory, s.history = s.history, nil
	}
	s.frames, s.strand.frames, s.results = slices.Clone(s.frames), nil, nil
}
