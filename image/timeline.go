package image

import (
	"sort"
)

// Timeline is an address space over time. Changes are added in time order.
// The zero value is always empty.
//
// A mapping that replaces nothing counts as present since the last change that
// did replace something. Code can't run before it is mapped, so this gives no
// wrong answer, and a trace whose clock lags or is absent still finds its code.
type Timeline struct {
	versions []version
}

type version struct {
	since uint64
	space *Space
}

// Reset replaces the whole address space at the given time, as exec does.
func (t *Timeline) Reset(time uint64, space *Space) {
	t.versions = append(t.versions, version{time, space})
}

// Map adds a mapping at the given time.
func (t *Timeline) Map(time uint64, m *Mapping) {
	space := t.Last()
	switch {
	case space.Find(m.Start) == m:
	case len(t.versions) == 0 || space.Overlaps(m.Start, m.End):
		t.Reset(time, space.With(m))
	default:
		t.versions[len(t.versions)-1].space = space.With(m)
	}
}

// Overlay maps m over every version.
func (t *Timeline) Overlay(m *Mapping) {
	if len(t.versions) == 0 {
		t.Reset(0, nil)
	}
	for i, v := range t.versions {
		t.versions[i].space = v.space.With(m)
	}
}

// At returns the address space at the given time. Before the first change, it
// is the first version.
func (t *Timeline) At(time uint64) *Space {
	if len(t.versions) == 0 {
		return nil
	}
	later := sort.Search(len(t.versions), func(i int) bool { return t.versions[i].since > time })
	return t.versions[max(later-1, 0)].space
}

// Last returns the address space after all changes so far.
func (t *Timeline) Last() *Space {
	if len(t.versions) == 0 {
		return nil
	}
	return t.versions[len(t.versions)-1].space
}
