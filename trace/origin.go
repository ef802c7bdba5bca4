package trace

import (
	"cmp"
	"sort"
)

// Origin returns the thread that started this one, by clone, fork or exec, and when
// it did so, in the recording's nanoseconds. They are nil and 0 if that was not recorded.
func (t *Thread) Origin() (parent *Thread, time uint64) { return t.parent, t.born }

// Original returns the thread as it was before any exec. Unlike its TID, that tells it from all others.
func (t *Thread) Original() *Thread { return cmp.Or(t.first, t) }

// ThreadAt returns the thread that had an ID at a time in the recording's nanoseconds, or
// last had it if that is 0. It returns nil if the recording names none.
func (t *Trace) ThreadAt(tid int32, time uint64) *Thread {
	lives := t.lives[tid]
	if len(lives) == 0 {
		return nil
	}
	later := sort.Search(len(lives), func(i int) bool { return time != 0 && lives[i].born > time })
	return lives[max(later-1, 0)]
}

// newest returns the latest thread with an ID, or nil.
func (h *history) newest(tid int32) *Thread {
	if lives := h.threads[tid]; len(lives) > 0 {
		return lives[len(lives)-1]
	}
	return nil
}
