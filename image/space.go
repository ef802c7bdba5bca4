package image

// Space is an address space at one moment: mappings that don't overlap. It
// never changes, and spaces derived from one another share memory, so keeping
// every version of a process is cheap. The zero Space is empty, as is nil.
type Space struct {
	// A treap, ordered by address.
	mapping      *Mapping
	below, above *Space
}

// Find returns the mapping that covers addr, or nil.
func (s *Space) Find(addr uint64) *Mapping {
	if m := s.firstEndingAfter(addr); m != nil && m.Start <= addr {
		return m
	}
	return nil
}

// Overlaps reports whether any mapping covers part of [start, end).
func (s *Space) Overlaps(start, end uint64) bool {
	m := s.firstEndingAfter(start)
	return m != nil && m.Start < end
}

func (s *Space) firstEndingAfter(addr uint64) (found *Mapping) {
	for s != nil && s.mapping != nil {
		if s.mapping.End > addr {
			found, s = s.mapping, s.below
		} else {
			s = s.above
		}
	}
	return found
}

// With returns the space with m mapped over whatever was in its range.
func (s *Space) With(m *Mapping) *Space {
	if m.End <= m.Start {
		return s
	}
	below, rest := s.cut(m.Start)
	_, above := rest.cut(m.End)
	return join(join(below, &Space{mapping: m}), above)
}

// cut divides the space at addr, splitting a mapping that spans it.
func (s *Space) cut(addr uint64) (below, above *Space) {
	if s == nil || s.mapping == nil {
		return nil, nil
	}
	switch m := s.mapping; {
	case m.End <= addr:
		below, above = s.above.cut(addr)
		return &Space{m, s.below, below}, above
	case m.Start >= addr:
		below, above = s.below.cut(addr)
		return below, join(above, &Space{m, nil, s.above})
	default:
		return &Space{m.part(m.Start, addr), s.below, nil}, join(&Space{mapping: m.part(addr, m.End)}, s.above)
	}
}

// join combines two spaces, the first of which lies wholly below the second.
func join(below, above *Space) *Space {
	switch {
	case below == nil:
		return above
	case above == nil:
		return below
	case below.priority() > above.priority():
		return &Space{below.mapping, below.below, join(below.above, above)}
	default:
		return &Space{above.mapping, join(below, above.below), above.above}
	}
}

// priority scrambles the address, which keeps the tree balanced.
func (s *Space) priority() uint64 {
	const odd = 0x9e3779b97f4a7c15
	x := s.mapping.Start * odd
	return (x ^ x>>32) * odd
}
