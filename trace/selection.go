package trace

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/perfdata"
)

// Selection is a part of a recording. Each list that is not empty narrows it. If
// nothing is left, that adds to the trace's warnings.
type Selection struct {
	TIDs, PIDs []int32
	// Windows are times. An instruction has the last time that the trace gave
	// before it. Only the part of the file that holds the windows is decoded.
	Windows []Window
	// WholeStacks makes [Trace.ReadAround] begin where the recording does, so that
	// the calls which lead to the selected part are seen.
	WholeStacks bool
}

// selector is a Selection as it applies to one recording.
type selector struct {
	Selection
	periods []period
	whole   period           // the recording's, if there are periods
	buffers map[*Buffer]bool // those that may hold a selected thread; nil for all
	shared  bool             // one of those also holds another thread
	checked bool             // that its threads exist
	warned  bool             // that nothing is selected
}

func (s *selector) clips() bool { return len(s.periods) > 0 || s.shared }

func (s *selector) hasThread(pid, tid int32) bool {
	return (len(s.TIDs) == 0 || slices.Contains(s.TIDs, tid)) && (len(s.PIDs) == 0 || slices.Contains(s.PIDs, pid))
}

func (s *selector) hasInstant(instant uint64) bool {
	for _, p := range s.periods {
		if p.first <= instant && instant <= p.last {
			return true
		}
	}
	return len(s.periods) == 0
}

// Selection returns what the trace was opened with.
func (t *Trace) Selection() Selection { return t.selected.Selection }

func (t *Trace) applySelection() error {
	s := &t.selected
	s.Selection = t.options.Selection
	if len(s.TIDs)+len(s.PIDs) > 0 && t.Profile == nil {
		if err := t.selectBuffers(); err != nil {
			return err
		}
	}
	if len(s.Windows) > 0 {
		if err := t.resolveWindows(); err != nil {
			return err
		}
	}
	t.Crashes = slices.DeleteFunc(t.Crashes, func(c *perfdata.Crash) bool { return !s.hasThread(c.PID, c.TID) || !s.hasInstant(c.Time) })
	return nil
}

func (t *Trace) selectBuffers() error {
	s := &t.selected
	threads, wanted, unwanted := map[threadID]bool{}, map[int32]bool{}, map[int32]bool{}
	for _, turn := range t.turns {
		id := threadID{turn.thread.PID, turn.thread.TID}
		if id.tid >= 0 || id.pid >= 0 && len(s.TIDs) == 0 {
			threads[id] = true
		}
		if s.hasThread(id.pid, id.tid) {
			wanted[id.tid] = true
		} else {
			unwanted[id.tid] = true
		}
	}
	if len(threads) == 0 && len(t.Buffers) > 0 {
		return errors.New("this trace does not say which threads ran, so none can be selected")
	}
	t.warnOfThreads(threads)
	s.buffers = map[*Buffer]bool{}
	for _, b := range t.Buffers {
		if b.TID < 0 && len(wanted) > 0 || wanted[b.TID] {
			s.buffers[b], s.shared = true, s.shared || b.TID < 0 && len(unwanted) > 0 || unwanted[b.TID]
		}
	}
	return nil
}

type threadID struct{ pid, tid int32 }

// warnOfThreads names the selected threads and processes that are not among those known.
func (t *Trace) warnOfThreads(known map[threadID]bool) {
	s, before := &t.selected, len(t.Warnings)
	tids, pids, some := map[int32]bool{}, map[int32]bool{}, false
	for id := range known {
		tids[id.tid], pids[id.pid], some = true, true, some || s.hasThread(id.pid, id.tid)
	}
	check := func(noun string, wanted []int32, known map[int32]bool) {
		for _, id := range wanted {
			if !known[id] {
				t.Warnings = append(t.Warnings, fmt.Sprintf("the recording has no %s %d; it has %s", noun, id, listIDs(known)))
			}
		}
	}
	s.checked = true
	check("thread", s.TIDs, tids)
	check("process", s.PIDs, pids)
	if s.warned = !some; s.warned && len(t.Warnings) == before {
		t.Warnings = append(t.Warnings, "none of the selected threads belongs to a selected process")
	}
}

func listIDs(set map[int32]bool) string {
	const most = 8
	var words []string
	for _, id := range slices.Sorted(maps.Keys(set))[:min(len(set), most)] {
		words = append(words, fmt.Sprint(id))
	}
	switch {
	case len(set) == 0:
		return "none"
	case len(set) > most:
		return fmt.Sprintf("%s and %d more", strings.Join(words, ", "), len(set)-most)
	}
	return strings.Join(words, ", ")
}

// warnOfNothing says that reading has found nothing in the selection.
func (t *Trace) warnOfNothing() {
	s := &t.selected
	if s.warned {
		return
	}
	warning := "nothing was recorded"
	if len(s.TIDs)+len(s.PIDs) > 0 {
		warning += " of the selected threads"
	}
	if len(s.periods) > 0 {
		hull := s.hull()
		if warning += " in the selected time"; hull.first > s.whole.last || hull.last < s.whole.first {
			warning += "; the recording's times go from " + t.formatInstant(s.whole.first) + " to " + t.formatInstant(s.whole.last)
		} else if t.Profile == nil {
			warning += ", or no timestamp fell in it; what runs between two has the time of the first"
		}
	}
	t.Warnings, s.warned = append(t.Warnings, warning), true
}

func (p *Profile) readSelected(visit func(*perfdata.Sample, *image.Space)) error {
	s := &p.trace.selected
	if len(s.TIDs)+len(s.PIDs)+len(s.periods) == 0 {
		return p.read(visit)
	}
	threads, found := map[threadID]bool{}, false
	err := p.read(func(sample *perfdata.Sample, space *image.Space) {
		if threads[threadID{sample.PID, sample.TID}] = true; s.hasThread(sample.PID, sample.TID) && s.hasInstant(sample.Time) {
			found = true
			visit(sample, space)
		}
	})
	if err == nil && len(s.TIDs)+len(s.PIDs) > 0 && !s.checked {
		p.trace.warnOfThreads(threads)
	}
	if err == nil && !found {
		p.trace.warnOfNothing()
	}
	return err
}
