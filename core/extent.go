package core

// Extent returns the bounds of the mapping that holds addr, such as a thread's stack.
func (f *File) Extent(addr uint64) (start, end uint64, ok bool) {
	if s := f.segmentAt(addr); s != nil {
		return s.start, s.end, true
	}
	return 0, 0, false
}
