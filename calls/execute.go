package calls

import (
	"github.com/backtrail/backtrail/internal/stackop"
	"github.com/backtrail/backtrail/pt"
)

// execute is the hot loop.
func (s *stack) execute(runs []pt.RunID, script *script, graph *pt.Graph) {
	s.history.stopped = false
	current, fetched := s.watched(), 0
	for i := 0; i < len(runs); i++ {
		run := runs[i]
		known := &script.calm[run]
		if known.count == 0 {
			script.learn(&s.catalog, graph, run)
		}
		if known.region == current && s.last <= jumps {
			i += s.glide(runs[i:], script, current) - 1
			continue
		}
		if known.long {
			if i >= fetched {
				script.fetch(runs[i:])
				fetched = i + fetchRuns
			}
			if known.shortcut == nil || s.OnChange != nil || !s.take(known.shortcut) {
				s.executeParts(run, script, graph)
			}
			current = s.watched()
			continue
		}
		for p := &script.first[run]; ; p = &script.more[p.next] {
			if s.last > jumps || p.region != current {
				if current = p.region; !s.arrivePlainly(p) {
					s.arrive(&p.site)
					current = s.watched()
				}
			}
			if s.pass(p); p.stack != stackop.Add {
				s.setSP(p)
				current = s.watched()
			}
			if p.next == 0 {
				break
			}
		}
	}
}

// glide executes the first runs that stay in a region and leave the frames alone. It returns their number.
func (s *stack) glide(runs []pt.RunID, script *script, within region) int {
	var instructions, delta uint64
	calms := script.calm
	for i, run := range runs {
		c := &calms[run]
		if c.region != within {
			runs = runs[:i]
			break
		}
		instructions += uint64(c.count)
		delta += uint64(c.delta)
	}
	last := &calms[runs[len(runs)-1]]
	s.instructions, s.sp, s.last, s.resume = s.instructions+instructions, s.sp+delta, last.exit, last.resume
	return len(runs)
}

// pass executes a piece, but for what setSP does.
func (s *stack) pass(p *piece) {
	s.instructions += uint64(p.count)
	s.last, s.resume = p.exit, p.resume
	s.sp += uint64(p.delta)
}

// arrivePlainly does plain calls, tail calls and returns, exactly as arrive would.
// It reports false for anything else.
func (s *stack) arrivePlainly(p *piece) bool {
	n := len(s.frames)
	top := &s.frames[n-1]
	if top.kind != functionFrame || n < 2 {
		return false
	}
	below, callee, caller := &s.frames[n-2], top, top.path
	s.charge()
	switch {
	case s.last == returns && top.resume == p.addr && below.region == p.region && below.kind == functionFrame:
		s.settleSP(top)
		if s.depth--; s.OnChange != nil {
			s.reportPlainly(Return, caller, s.depth)
		}
		s.frames = s.frames[:n-1]
		return true
	case !p.start || !p.named:
		return false
	case s.last == calls:
		s.frames = append(s.frames, frame{})
		callee = &s.frames[n]
		callee.resume, callee.entry = s.resume, s.sp
		s.depth++
	case s.last <= jumps && s.sp <= top.entry:
		if s.OnChange != nil {
			s.reportPlainly(Return, caller, s.depth-1)
		}
		caller = below.path
	default:
		return false
	}
	if p.caller != caller {
		p.caller, p.callee = caller, s.paths.child(caller, p.function)
	}
	callee.path, callee.region = p.callee, p.region
	s.paths.all[p.callee].calls++
	s.history.called(p.callee, s.depth-1, s.instructions)
	if s.OnChange != nil {
		s.reportPlainly(Call, p.callee, s.depth-1)
	}
	return true
}

// setSP follows a piece that does more than add to the stack pointer. In an exact
// trace, a remark says what the code can't.
func (s *stack) setSP(p *piece) {
	switch entry := s.top().entry; {
	case p.stack == stackop.FromFrame && entry != 0:
		s.sp = entry + uint64(p.delta)
	case p.stack == stackop.FromFrame:
		s.adrift = true
	case p.stack.MaySwitch() && !s.exact:
		s.nest(s.sp)
		s.loaded = p.stack == stackop.Load
	}
}
