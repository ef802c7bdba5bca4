package trace

// Origin returns the thread that started this one, by clone, fork or exec, and when
// it did so, in the recording's nanoseconds. They are nil and 0 if that was not recorded.
func (t *Thread) Origin() (parent *Thread, time uint64) { return t.parent, t.born }

// newest returns the latest thread with an ID, or nil.
func (h *history) newest(tid int32) *Thread {
	if lives := h.threads[tid]; len(lives) > 0 {
		return lives[len(lives)-1]
	}
	return nil
}
