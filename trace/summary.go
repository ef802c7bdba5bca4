package trace

import (
	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/pt"
)

// Summary is what reading a trace came across.
type Summary struct {
	// Totals is filled only at [pt.Counts] detail.
	Totals pt.Totals
	// Bytes is how much of the trace was selected.
	Bytes uint64
	// Gaps groups the gaps by cause and module, in order of first appearance.
	Gaps []*GapGroup

	groups map[gapKey]*GapGroup
}

// GapGroup is the gaps with one cause in one module.
type GapGroup struct {
	Cause  pt.Cause
	Module *image.Module // nil if no module is involved, or none is mapped there
	Count  uint64

	// The first of them: where it is in the trace and, unless 0, in the code.
	Buffer *Buffer
	Offset int64
	Addr   uint64
	// Err says why the code is missing, if that is the cause and its module is known.
	Err error
}

type gapKey struct {
	cause  pt.Cause
	module *image.Module
}

// Count returns the number of gaps, and how many of those are errors.
func (s *Summary) Count() (gaps, errors uint64) {
	for _, group := range s.Gaps {
		gaps += group.Count
		if group.Cause.IsError() {
			errors += group.Count
		}
	}
	return gaps, errors
}

func (s *Summary) add(stretch *Stretch) {
	s.Totals.Add(stretch.Totals)
	for i := range stretch.Events {
		if event := &stretch.Events[i]; event.Kind == pt.Gap {
			s.addGap(stretch, event)
		}
	}
}

func (s *Summary) addGap(stretch *Stretch, event *pt.Event) {
	key := gapKey{cause: event.Cause}
	mapping := stretch.Space.Find(event.Target)
	if mapping != nil && event.Cause.IsAboutCode() {
		key.module = mapping.Module
	}
	group := s.groups[key]
	if group == nil {
		group = &GapGroup{Cause: key.cause, Module: key.module, Buffer: stretch.Buffer, Offset: event.Offset, Addr: event.Target}
		if key.module != nil && key.cause == pt.NoCode {
			_, group.Err = mapping.Code()
		}
		if s.groups == nil {
			s.groups = map[gapKey]*GapGroup{}
		}
		s.groups[key], s.Gaps = group, append(s.Gaps, group)
	}
	group.Count++
}
