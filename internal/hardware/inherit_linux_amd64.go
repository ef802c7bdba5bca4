package hardware

import (
	"fmt"
	"slices"

	"github.com/backtrail/backtrail/internal/perfevent"
	"github.com/backtrail/backtrail/internal/regular"
	"github.com/backtrail/backtrail/perfdata"
)

// A filterWatch tells when the kernel has left some thread with address filters that
// don't fit its memory, where the [holder] could not see to that.
//
// The kernel turns a filter on a file into addresses for each thread, whenever that
// thread itself maps the file. A new thread or process copies them not from its
// parent, but from the root: the thread that the event was opened on. So the root
// must be the program's own first thread, and even then the kernel misses the threads
// of a child that has mapped the file anew, and the siblings of a thread that maps it.
type filterWatch struct {
	root    int32
	files   []filterFile
	inherit bool // or else each thread is a root

	// placements numbers the ways in which processes have the files mapped. It is 0 for not at all.
	placements    map[int32]uint64
	rootPlacement uint64
	count         uint64
	threaded      map[int32]bool

	// Since these times, the holder has not seen a process's mappings, or has let go of it.
	unwatched, released map[int32]uint64

	fixed map[string]uint64 // as in [placedFilter]
	// misplaced names a file that some process has mapped where its fixed filter is not.
	misplaced string

	// stale says that the filters must be set again, which recomputes them for all threads.
	stale bool
}

func newFilterWatch(files []filterFile, root int, inherit bool) *filterWatch {
	return &filterWatch{
		root: int32(root), inherit: inherit, files: files, placements: map[int32]uint64{}, threaded: map[int32]bool{},
		unwatched: map[int32]uint64{}, released: map[int32]uint64{},
	}
}

// note takes records in the order of time, which is 0 for the state at the start.
func (w *filterWatch) note(record perfdata.Record) {
	switch r := record.(type) {
	case *perfdata.Comm:
		if r.Exec {
			w.place(&r.Header, 0)
			delete(w.threaded, r.PID)
			forget(w.unwatched, r.PID, r.Time)
		} else if r.TID != r.PID {
			w.threaded[r.PID] = true
		}
	case *perfdata.Mmap:
		if slices.ContainsFunc(w.files, func(f filterFile) bool { return f.path == regular.Undeleted(r.Filename) }) {
			if base, ok := w.fixed[r.Filename]; ok && base != r.Addr-r.FileOffset {
				w.misplaced = r.Filename
			}
			w.count++
			w.place(&r.Header, w.count)
			w.stale = w.stale || r.Time != 0 && w.threaded[r.PID] && (since(w.unwatched, r.PID, r.Time) || since(w.released, r.PID, r.Time))
		}
	case *perfdata.Fork:
		placement := w.placements[r.ParentPID]
		w.placements[r.PID], w.threaded[r.PID] = placement, r.PID == r.ParentPID
		if r.PID != r.ParentPID { // the ID may have been another's
			forget(w.unwatched, r.PID, r.Time)
			forget(w.released, r.PID, r.Time)
		}
		if w.misses(r) {
			w.stale = w.stale || w.inherit && placement != 0 && placement != w.rootPlacement
		}
	}
}

// misses reports whether a thread has started unseen by the holder. So will all that it starts.
func (w *filterWatch) misses(r *perfdata.Fork) bool {
	missed := since(w.released, r.ParentPID, r.Time)
	if missed && r.PID != r.ParentPID {
		w.released[r.PID] = r.Time
	}
	return missed
}

func since(times map[int32]uint64, pid int32, now uint64) bool {
	then, ok := times[pid]
	return ok && then <= now
}

func forget(times map[int32]uint64, pid int32, now uint64) {
	if since(times, pid, now) {
		delete(times, pid)
	}
}

func (w *filterWatch) place(by *perfdata.Header, placement uint64) {
	if w.placements[by.PID] = placement; by.PID == w.root {
		w.rootPlacement = placement // if another of its threads did that, the filters are set again
	}
}

// catchUp sets the filters again if some thread has run with wrong ones, which is a gap.
func (s *session) catchUp() {
	watch := s.out.filters
	if watch != nil && watch.misplaced != "" {
		s.out.warn("the trace has gaps: the kernel can't filter the first code of %s where it is loaded anew; %s", watch.misplaced, separateCode)
		watch.misplaced = ""
		s.markGaps()
	}
	if watch == nil || !watch.stale {
		return
	}
	watch.stale = false
	s.out.warn("the trace has gaps: some threads got --filter late, since their process could not be held under ptrace, or loaded the filter's file again")
	s.renewFilters()
	s.markGaps()
}

// markGaps says that trace is missing up to now, which may be so on any CPU.
func (s *session) markGaps() {
	for _, b := range s.buffers {
		if b.trace != nil {
			s.drain(b)
			s.out.writeGap(b)
		}
	}
}

// renewFilters has the kernel work out the addresses for all threads anew.
func (s *session) renewFilters() {
	if err := each(s.buffers, s.setFilters); err != nil {
		s.out.check(fmt.Errorf("setting --filter again: %w", err))
	}
}

func (s *session) setFilters(b *buffer) error {
	return each(b.tracers, func(e event) error { return e.SetFilter(s.placed.text) })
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
