package calls

import (
	"github.com/backtrail/backtrail/internal/stackop"
	"github.com/backtrail/backtrail/pt"
)

// execute is the hot loop. It does plain calls, tail calls and returns itself, exactly as arrive would.
func (s *stack) execute(runs []pt.RunID, script *script, graph *pt.Graph) {
	s.history.stopped = false
	current, quiet := s.watched(), s.OnChange == nil
	for _, run := range runs {
		p := &script.first[run]
		if p.count == 0 {
			script.write(&s.catalog, graph, run)
		}
		for {
			if s.last > jumps || p.region != current {
				n := len(s.frames)
				top := &s.frames[n-1]
				plain := quiet && top.kind == functionFrame && n > 1
				if plain {
					s.paths.all[top.path].self += s.instructions - s.charged
					s.charged = s.instructions
				}
				switch current = p.region; {
				case !plain:
					s.arrive(&p.site)
					current = s.watched()
				case s.last == returns && top.resume == p.addr && s.frames[n-2].region == p.region && s.frames[n-2].kind == functionFrame:
					s.settleSP(top)
					s.frames = s.frames[:n-1]
					s.depth--
				case s.last == calls && p.start && p.named && n < cap(s.frames):
					s.frames = s.frames[:n+1]
					callee := &s.frames[n]
					callee.resume, callee.entry, callee.kind, callee.probe = s.resume, s.sp, functionFrame, 0
					s.call(callee, p, top.path)
				case s.last <= jumps && p.start && p.named && s.sp <= top.entry:
					s.depth--
					s.call(top, p, s.frames[n-2].path)
				default:
					s.arrive(&p.site)
					current = s.watched()
				}
			}
			s.instructions += uint64(p.count)
			s.last, s.resume = p.exit, p.resume
			if s.sp += uint64(p.delta); p.stack != stackop.Add {
				s.setSP(p)
				current = s.watched()
			}
			if p.next == 0 {
				break
			}
			p = &script.more[p.next]
		}
	}
}

// call makes the top frame that of the function which a piece begins.
func (s *stack) call(f *frame, p *piece, caller pathID) {
	if p.caller != caller {
		p.caller, p.callee = caller, s.paths.child(caller, p.function)
	}
	f.path, f.region = p.callee, p.region
	s.paths.all[p.callee].calls++
	s.history.called(p.callee, s.depth, s.instructions)
	s.depth++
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
