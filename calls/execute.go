package calls

import (
	"github.com/backtrail/backtrail/internal/stackop"
	"github.com/backtrail/backtrail/pt"
)

// execute follows some runs: by strides and shortcuts where it can, or else piece by piece.
func (s *stack) execute(runs []pt.RunID, script *script, graph *pt.Graph) {
	s.history.stopped = false
	fetched := 0
	for i := 0; i < len(runs); i++ {
		p := &script.first[runs[i]]
		if p.strides && s.OnChange == nil {
			var done int
			if done, p = s.stride(runs[i:], script.first); p == nil {
				return
			}
			i += done
		}
		if p.count == 0 {
			script.learn(&s.catalog, graph, runs[i])
		}
		switch {
		case p.calm && s.last <= jumps && p.region == s.watched():
			i += s.glide(runs[i:], script.first) - 1
		case p.long:
			if i >= fetched {
				script.fetch(runs[i:])
				fetched = i + fetchRuns
			}
			if c := script.taken[runs[i]]; c == nil || s.OnChange != nil || !s.take(c) {
				s.executeParts(runs[i], script, graph)
			}
		default:
			s.executePieces(p)
		}
	}
}

// glide executes the first runs that are calm and stay in one region. It returns their number.
func (s *stack) glide(runs []pt.RunID, first []piece) int {
	var instructions, delta uint64
	last := &first[runs[0]]
	for i, run := range runs {
		p := &first[run]
		if !p.calm || p.region != last.region {
			runs = runs[:i]
			break
		}
		instructions, delta, last = instructions+uint64(p.count), delta+uint64(p.delta), p
	}
	s.instructions, s.sp, s.last, s.resume = s.instructions+instructions, s.sp+delta, last.exit, last.resume
	return len(runs)
}

// executePieces follows a run from one of its pieces on.
func (s *stack) executePieces(p *piece) {
	for ; p != nil; p = p.next {
		if (s.last > jumps || p.region != s.watched()) && !s.arrivePlainly(p) {
			s.arrive(&p.site)
		}
		if s.pass(p); p.stack != stackop.Add {
			s.setSP(p)
		}
	}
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
	top, starts := &s.frames[n-1], p.start && p.named
	switch {
	case n < 2:
		return false
	case top.kind == stubFrame:
		if s.last != jumps || !starts || p.stub || s.sp != top.entry || top.tail && s.sp > s.frames[n-2].entry {
			return false
		}
		if top.tail {
			s.forward(n-1, &p.site)
		} else {
			s.charge()
			top.kind = functionFrame
			s.callPlainly(top, top.path, p.function, p.region)
		}
	case top.kind != functionFrame:
		return false
	case s.last == returns:
		i := chainStart(s.frames)
		if below := &s.frames[i-1]; s.frames[i].resume != p.addr || below.region != p.region || below.kind != functionFrame {
			return false
		}
		if s.settleSP(&s.frames[i]); i < n-1 || top.probe != 0 {
			s.cut(i)
			break
		}
		s.charge()
		if s.depth--; s.OnChange != nil {
			s.report(Return, top.path, s.depth, nil)
		}
		s.frames = s.frames[:i]
	case starts && s.last == calls && p.stub:
		s.pushStub(&p.site, s.resume, s.sp, false)
	case starts && s.last == calls:
		s.charge()
		s.frames = append(s.frames, frame{})
		callee := &s.frames[n]
		callee.resume, callee.entry = s.resume, s.sp
		s.callPlainly(callee, top.path, p.function, p.region)
	case starts && s.last <= jumps && s.sp <= top.entry:
		s.tailCall(&p.site, s.last == jumps)
	default:
		return false
	}
	return true
}

// callPlainly makes the top frame that of a function.
func (s *stack) callPlainly(top *frame, caller pathID, function functionID, in region) {
	top.path, top.region = s.paths.child(caller, function), in
	s.paths.all[top.path].calls++
	s.history.called(top.path, s.depth, s.instructions)
	if s.OnChange != nil {
		s.report(Call, top.path, s.depth, nil)
	}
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
