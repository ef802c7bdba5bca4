package trace

import (
	"cmp"
	"slices"

	"github.com/backtrail/backtrail/perfdata"
)

// lastExit is when a thread left the traced CPUs for good.
type lastExit struct {
	thread *Thread
	time   uint64
}

// lastExits lists the threads of per-CPU buffers, in the order in which they were done.
func (t *Trace) lastExits() (exits []lastExit) {
	index := map[*Thread]int{}
	for _, b := range t.Buffers {
		if b.schedule == nil {
			continue
		}
		for i, slot := range b.schedule.slots {
			at, known := index[slot.thread]
			if !known {
				at, index[slot.thread] = len(exits), len(exits)
				exits = append(exits, lastExit{thread: slot.thread})
			}
			exits[at].time = max(exits[at].time, b.schedule.end(i))
		}
	}
	slices.SortStableFunc(exits, func(a, b lastExit) int { return cmp.Compare(a.time, b.time) })
	return exits
}

// endThread notes that a cursor is past the thread whose own buffer it was reading.
func (r *reading) endThread(c *cursor) {
	if c.thread != nil && c.thread != unknownThread {
		r.noteEnded(c.thread)
	}
	c.thread = nil
}

// noteEnded has the next stretch name a thread as ended, unless a crash needs its history.
func (r *reading) noteEnded(thread *Thread) {
	crashed := func(crash *perfdata.Crash) bool { return cmp.Or(crash.TID, crash.PID) == thread.TID }
	if !slices.ContainsFunc(r.Crashes, crashed) {
		r.ended = append(r.ended, thread)
	}
}
