package trace

import (
	"sort"

	"github.com/backtrail/backtrail/image"
)

// spaces is an address space over time. Changes are added in time order.
// The zero value is always empty.
//
// A mapping that replaces nothing counts as present since the last change that
// did replace something. Code can't run before it is mapped, so this gives no
// wrong answer, and a trace whose clock lags or is absent still finds its code.
type spaces struct {
	versions []version
}

type version struct {
	since uint64
	space *image.Space
}

// Reset replaces the whole address space at the given time, as exec does.
func (s *spaces) Reset(time uint64, space *image.Space) {
	s.versions = append(s.versions, version{time, space})
}

// Map adds a mapping at the given time.
func (s *spaces) Map(time uint64, m *image.Mapping) {
	space := s.Last()
	switch {
	case space.Find(m.Start) == m:
	case len(s.versions) == 0 || space.Overlaps(m.Start, m.End):
		s.Reset(time, space.With(m))
	default:
		s.versions[len(s.versions)-1].space = space.With(m)
	}
}

// Overlay maps m over every version.
func (s *spaces) Overlay(m *image.Mapping) {
	if len(s.versions) == 0 {
		s.Reset(0, nil)
	}
	for i, v := range s.versions {
		s.versions[i].space = v.space.With(m)
	}
}

// At returns the address space at the given time. Before the first change, it
// is the first version.
func (s *spaces) At(time uint64) *image.Space {
	if len(s.versions) == 0 {
		return nil
	}
	later := sort.Search(len(s.versions), func(i int) bool { return s.versions[i].since > time })
	return s.versions[max(later-1, 0)].space
}

// Last returns the address space after all changes so far.
func (s *spaces) Last() *image.Space {
	if len(s.versions) == 0 {
		return nil
	}
	return s.versions[len(s.versions)-1].space
}
