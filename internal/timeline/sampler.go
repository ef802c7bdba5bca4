package timeline

import (
	"slices"

	"github.com/backtrail/backtrail/internal/rewind"
)

// watcher finds out which calls of a thread have gone on since it last looked, without
// being told of each call: those whose paths have not been entered again.
type watcher struct {
	stack    []seenCall // from the root on
	floor    int        // how many of those go on from the last sample
	switches uint64
}

type seenCall struct {
	path    rewind.PathID
	entries uint64
}

// sampler is what the watchers of all threads share.
type sampler struct {
	tracker rewind.Tracker
	slots   []int32 // by path: where it is in the stack of the running thread's watcher, if it is
	fresh   []seenCall
}

// resume turns to a thread after others, whose calls have counted to the same paths.
func (s *sampler) resume(w *watcher) {
	s.slots = append(s.slots, make([]int32, s.tracker.NumPaths()-len(s.slots))...)
	for i := range w.stack {
		call := &w.stack[i]
		call.entries, s.slots[call.path] = s.tracker.Entries(call.path), int32(i)
	}
}

func (s *sampler) look(w *watcher, thread rewind.Thread) {
	s.slots = append(s.slots, make([]int32, s.tracker.NumPaths()-len(s.slots))...)
	if switches := thread.Switches(); switches != w.switches {
		w.switches, w.floor = switches, 0
	}
	s.addCallers(w)
	kept := 0
	s.fresh = s.fresh[:0]
	for id, _ := thread.Top(); id != 0; {
		call := seenCall{id, s.tracker.Entries(id)}
		if slot := int(s.slots[id]); slot < len(w.stack) && w.stack[slot] == call {
			kept = slot + 1
			break
		}
		s.fresh, id = append(s.fresh, call), s.tracker.Parent(id)
	}
	w.stack, w.floor = w.stack[:kept], min(w.floor, kept)
	for _, call := range slices.Backward(s.fresh) {
		s.slots[call.path], w.stack = int32(len(w.stack)), append(w.stack, call)
	}
}

// addCallers follows a root that has turned out to be a call.
func (s *sampler) addCallers(w *watcher) {
	if len(w.stack) == 0 {
		return
	}
	var outer []seenCall
	for id := s.tracker.Parent(w.stack[0].path); id != 0; id = s.tracker.Parent(id) {
		outer = append(outer, seenCall{path: id})
	}
	if len(outer) > 0 {
		slices.Reverse(outer)
		if w.stack = append(outer, w.stack...); w.floor > 0 {
			w.floor += len(outer)
		}
		s.resume(w)
	}
}

// sample returns the thread's moment. Until all callers are known, that holds paths in place of a node and a depth.
func (s *sampler) sample(w *watcher, thread rewind.Thread) moment {
	s.look(w, thread)
	path, at := thread.Top()
	m := moment{at: at, node: nodeID(path)}
	if w.floor > 0 {
		m.link = int32(w.stack[w.floor-1].path)
	}
	w.floor = len(w.stack)
	return m
}
