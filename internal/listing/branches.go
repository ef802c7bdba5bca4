package listing

import (
	"fmt"

	"github.com/backtrail/backtrail/calls"
	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/shown"
	"github.com/backtrail/backtrail/internal/text"
	"github.com/backtrail/backtrail/pt"
	"github.com/backtrail/backtrail/trace"
)

// branchLister prints taken branches and events.
type branchLister struct {
	*printer
	sources, targets blockCache
	states           map[*trace.Thread]*branchState

	stretch *trace.Stretch
	walk    *shown.Walk // nil without a filter
}

// branchState is a thread's last branch, which waits for its target.
type branchState struct {
	source   []byte
	fallthru uint64 // of a conditional branch, or 0
	tsc      uint64
	hidden   bool // the filter hides the last instruction
}

func listBranches(p *printer) (*trace.Summary, error) {
	l := &branchLister{printer: p, states: map[*trace.Thread]*branchState{}}
	l.sources.render = func(b *pt.Block) []byte { return l.source(b.Op.String(), b.Mapping, b.Last()) }
	l.targets.render = func(b *pt.Block) []byte { return l.target(b.Mapping, b.Addr) }
	switch {
	case !p.Filter.IsZero():
		return p.follow(func(f *calls.Follower) {
			f.OnShown = func(s *trace.Stretch, ranges []calls.Range) {
				l.walk = &shown.Walk{Ranges: ranges}
				l.list(s)
			}
		})
	case p.narrowed():
		// A branch has the time of its target, so its source may lie before the window.
		return p.trace.ReadAround(pt.Timed, false, func(s *trace.Stretch) error {
			l.list(s)
			return p.err
		})
	}
	return p.read(pt.Timed, true, l.list)
}

// source returns the start of a line, and target the rest.
func (l *branchLister) source(kind string, m *image.Mapping, addr uint64) []byte {
	switch {
	case l.JSON && addr == 0:
		return fmt.Appendf(nil, `"kind":"%s"`, kind)
	case l.JSON:
		return appendJSONPlace(fmt.Appendf(nil, `"kind":"%s","from":"%#x"`, kind, addr), "from_", m, addr)
	case addr == 0:
		return fmt.Appendf(nil, "%-9s %49s", kind, "")
	}
	return fmt.Appendf(nil, "%-9s %16x %-32s", kind, addr, appendPlace(nil, m, addr))
}

func (l *branchLister) target(m *image.Mapping, addr uint64) []byte {
	switch {
	case l.JSON && addr == 0:
		return []byte("}\n")
	case l.JSON:
		return append(appendJSONPlace(fmt.Appendf(nil, `,"to":"%#x"`, addr), "to_", m, addr), "}\n"...)
	case addr == 0:
		return []byte(" -> not traced\n")
	}
	return fmt.Appendf(nil, " -> %16x %s\n", addr, appendPlace(nil, m, addr))
}

func (l *branchLister) line(tsc uint64, source, target []byte) {
	if l.stretch.Outside {
		return
	}
	l.enter(l.stretch.Thread, true)
	l.begin(tsc)
	l.out = append(append(l.out, source...), target...)
	l.wrote()
}

func (l *branchLister) list(s *trace.Stretch) {
	if l.stretch = s; l.states[s.Thread] == nil {
		l.states[s.Thread] = &branchState{hidden: l.walk != nil}
	}
	state, sourceOf, targetOf := l.states[s.Thread], l.sources.of(&s.Graph), l.targets.of(&s.Graph)
	for runs, event := range s.All() {
		for _, run := range runs {
			for _, id := range s.Graph.Path(run) {
				b := s.Graph.Block(id)
				if (l.walk == nil || l.pass(state, b)) && state.taken(b.Addr) {
					l.line(state.tsc, state.source, targetOf(id))
				}
				state.source, state.fallthru = nil, 0
				if b.Exit != pt.ExitNone {
					state.source = sourceOf(id)
				}
				if b.Exit == pt.ExitConditional {
					state.fallthru = b.End()
				}
			}
		}
		if event != nil && event.Kind != pt.Remark {
			l.event(state, event, s.Space)
		} else if event != nil && !s.Outside {
			l.trigger(s, event)
		}
	}
}

// pass goes through a block, and reports whether the filter shows either end of the branch that led there.
func (l *branchLister) pass(state *branchState, b *pt.Block) bool {
	shows := !state.hidden
	state.hidden = true
	l.walk.Take(b, func(_ *calls.Function, first, end int) { shows, state.hidden = shows || first == 0, end < int(b.Count) })
	return shows
}

func (s *branchState) taken(to uint64) bool { return s.source != nil && (to == 0 || to != s.fallthru) }

func (l *branchLister) event(state *branchState, e *pt.Event, space *image.Space) {
	state.tsc = max(state.tsc, e.TSC)
	if e.Kind == pt.Tick {
		return
	}
	at := func(addr uint64) []byte { return l.target(space.Find(addr), addr) }
	if e.IP != 0 || e.Kind == pt.Disable || e.Kind == pt.Gap {
		if state.taken(e.IP) && !state.hidden && (e.Kind != pt.Gap || e.IP != 0) {
			l.line(state.tsc, state.source, at(e.IP))
		}
		state.source = nil
	}
	if l.stretch.Outside || state.hidden && e.Kind != pt.Gap {
		return
	}
	l.enter(l.stretch.Thread, true)
	switch e.Kind {
	case pt.Gap:
		l.gap(state.tsc, e.Cause, e.Offset, e.Target)
	case pt.Enable:
		l.line(state.tsc, l.source("enable", nil, 0), at(e.IP))
	case pt.Interrupt, pt.Abort:
		l.line(state.tsc, l.source(e.Kind.String(), space.Find(e.IP), e.IP), at(e.Target))
	case pt.Note:
		l.remark(state.tsc, e.Packet.Kind.String(), string(e.Packet.AppendFields(nil)), e.IP)
	case pt.Begin, pt.Commit:
		l.remark(state.tsc, e.Kind.String(), "transaction", e.IP)
	case pt.Disable:
		l.remark(state.tsc, "disable", "", 0)
	}
}

// remark prints an event that is no branch.
func (l *branchLister) remark(tsc uint64, kind, detail string, addr uint64) {
	l.begin(tsc)
	if l.JSON {
		l.out = fmt.Appendf(l.out, `"kind":"%s"`, kind)
		if detail != "" {
			l.out = text.AppendJSONString(append(l.out, `,"detail":`...), detail)
		}
		if addr != 0 {
			l.out = text.AppendJSONAddr(append(l.out, `,"at":`...), addr)
		}
		l.printf("}\n")
		return
	}
	switch {
	case addr != 0:
		l.printf("%-9s %16x %s\n", kind, addr, detail)
	case detail != "":
		l.printf("%-9s %16s %s\n", kind, "", detail)
	default:
		l.printf("%s\n", kind)
	}
}
