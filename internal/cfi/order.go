package cfi

// Position orders the entries of one section as the compiler wrote them. It puts
// the entry of a cold part right after that of its function.
func (e Entry) Position() uint64 { return e.programAddr }
