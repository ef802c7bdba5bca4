package hardware

import (
	"strings"

	"github.com/backtrail/backtrail/internal/perfevent"
	"github.com/backtrail/backtrail/perfdata"
)

// A filterWatch tells when the kernel has left some thread with address filters that
// don't fit its memory.
//
// The kernel turns a filter on a file into addresses for each thread, whenever that
// thread itself maps the file. A new thread or process copies them not from its
// parent, but from the root: the thread that the event was opened on. So the root
// must be the program's own first thread, and even then the kernel misses the threads
// of a child that has mapped the file anew, and the siblings of a thread that maps it.
type filterWatch struct {
	root    int32
	files   map[string]bool
	inherit bool // or else each thread is a root

	// placements numbers the ways in which processes have the files mapped. It is 0 for not at all.
	placements    map[int32]uint64
	rootPlacement uint64
	count         uint64
	threaded      map[int32]bool

	// stale says that the filters must be set again, which recomputes them for all threads.
	stale bool
}

// newFilterWatch takes the filters in the kernel's syntax.
func newFilterWatch(filters string, root int, inherit bool) *filterWatch {
	w := &filterWatch{root: int32(root), inherit: inherit, files: map[string]bool{}, placements: map[int32]uint64{}, threaded: map[int32]bool{}}
	for filter := range strings.SplitSeq(filters, ",") {
		if _, path, ok := strings.Cut(filter, "@"); ok {
			w.files[path] = true
		}
	}
	return w
}

// note takes records in the order of time, which is 0 for the state at the start.
func (w *filterWatch) note(record perfdata.Record) {
	switch r := record.(type) {
	case *perfdata.Comm:
		if r.Exec {
			w.place(&r.Header, 0)
			delete(w.threaded, r.PID)
		} else if r.TID != r.PID {
			w.threaded[r.PID] = true
		}
	case *perfdata.Mmap:
		if w.files[r.Filename] {
			w.count++
			w.place(&r.Header, w.count)
			w.stale = w.stale || r.Time != 0 && w.threaded[r.PID]
		}
	case *perfdata.Fork:
		placement := w.placements[r.ParentPID]
		w.placements[r.PID], w.threaded[r.PID] = placement, r.PID == r.ParentPID
		w.stale = w.stale || w.inherit && placement != 0 && placement != w.rootPlacement
	}
}

func (w *filterWatch) place(by *perfdata.Header, placement uint64) {
	if w.placements[by.PID] = placement; by.PID == w.root {
		w.rootPlacement = placement // if another of its threads did that, the filters are set again
	}
}

// refreshFilters sets the filters again if some thread needs that.
func (s *session) refreshFilters() {
	watch := s.out.filters
	if watch == nil || !watch.stale {
		return
	}
	watch.stale = false
	s.out.warn("some threads got --filter up to %v late, and their first calls may be missing: the kernel does not follow it "+
		"into the threads of a program that a child runs, or when one of several threads loads its file", 3*passPeriod)
	for _, b := range s.buffers {
		if err := each(b.tracers, func(e event) error { return e.SetFilter(s.plan.filter) }); err != nil {
			s.out.warn("some threads are not recorded, since --filter can't be set again: %v", err)
		}
	}
}

// pinEvents keeps a root's events with it. The kernel swaps the events of a parent
// and a child as it switches between them, unless the child has not inherited them
// all. The child's exec would then clear the addresses that new threads copy.
func (s *session) pinEvents(tid int) error {
	pin, err := s.host.open(idleAttr(), tid, perfevent.AnyCPU)
	if err == nil {
		s.pins = append(s.pins, pin)
	}
	return err
}
