package calls

import (
	"github.com/backtrail/backtrail/internal/stackop"
	"github.com/backtrail/backtrail/pt"
)

// stride is the hot loop. It does what executePieces would for as long as that is
// plain calls and returns on known paths, with nobody to tell of them. It returns
// the number of runs that it has finished and the piece that it has not begun, if any.
func (s *stack) stride(runs []pt.RunID, first []piece) (done int, stuck *piece) {
	top := s.top()
	if len(s.frames) < 2 || top.kind != functionFrame {
		return 0, &first[runs[0]]
	}
	last, sp, instructions := s.last, s.sp, s.instructions
	if p := &first[runs[0]]; !s.exact && p.strides {
		// The usual ends of a call of untraced code, as comeBack takes them.
		if below := &s.frames[len(s.frames)-2]; last == departed && top.resume == p.addr && below.region == p.region && below.kind == functionFrame {
			last = returns
		} else if last == suspended && s.resume == p.addr && top.region == p.region && s.awaySP != s.word {
			last, sp = flows, s.awaySP
		}
	}
	var p *piece
strides:
	for ; done < len(runs); done++ {
		for p = &first[runs[done]]; p != nil; p = p.next {
			if !p.strides {
				break strides
			}
			if last > jumps || p.region != top.region {
				n, caller := len(s.frames), top.path
				own := &s.paths.all[caller]
				own.self += instructions - s.charged
				own.time += (instructions - s.charged) * s.pace
				s.charged = instructions
				if last == returns {
					below := &s.frames[n-2]
					if top.resume != p.addr || below.region != p.region || below.kind != functionFrame {
						break strides
					}
					if !s.exact && top.entry != 0 {
						sp = top.entry + s.word
					}
					s.frames, top = s.frames[:n-1], below
					s.depth--
				} else {
					if last != calls {
						if last > jumps || sp > top.entry {
							break strides
						}
						caller = s.frames[n-2].path
					}
					callee := s.paths.slot(pathKey(caller, p.function)).id
					if callee == 0 || !p.start || !p.named {
						break strides
					}
					if last == calls {
						if n >= cap(s.frames) {
							break strides
						}
						s.frames = s.frames[:n+1]
						top = &s.frames[n]
						top.resume, top.entry, top.kind, top.probe = s.resume, sp, functionFrame, 0
						s.depth++
					}
					top.path, top.region = callee, p.region
					s.paths.all[callee].calls++
					s.history.called(callee, s.depth-1, instructions)
				}
			}
			last, s.resume, sp, instructions = p.exit, p.resume, sp+uint64(p.delta), instructions+uint64(p.count)
			if p.stack == stackop.FromFrame {
				if top.entry != 0 {
					sp = top.entry + uint64(p.delta)
				} else {
					s.adrift = true
				}
			}
		}
	}
	s.last, s.sp, s.instructions = last, sp, instructions
	return done, p
}
