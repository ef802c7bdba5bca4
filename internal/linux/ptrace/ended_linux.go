package ptrace

import "slices"

// HasEnded reports whether the thread is gone or a zombie. It need not be traced.
func (t Thread) HasEnded() bool {
	status, err := t.Status()
	return err != nil || status.State == 'Z' || status.State == 'X'
}

// ProcessHasEnded reports whether all threads of the thread's process have ended.
func (t Thread) ProcessHasEnded() bool {
	if !t.HasEnded() {
		return false
	}
	threads, _ := t.Siblings()
	return !slices.ContainsFunc(threads, func(other Thread) bool { return !other.HasEnded() })
}
