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
	if len(s.frames) < 2 || top.kind != functionFrame && top.kind != stubFrame {
		return 0, &first[runs[0]]
	}
	last, sp, instructions := s.last, s.sp, s.instructions
	if p := &first[runs[0]]; !s.exact && p.strides {
		// The usual ends of a call of untraced code, as comeBack takes them.
		i := max(chainStart(s.frames), 1)
		if below := &s.frames[i-1]; last == departed && s.frames[i].resumesAt(p.addr) && below.region == p.region && below.kind|top.kind == functionFrame {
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
				n := len(s.frames)
				own := &s.paths.all[top.path]
				own.self += instructions - s.charged
				own.time += (instructions - s.charged) * s.pace
				s.charged = instructions
				if last == returns {
					i, link := n-1, top
					for link.tail {
						i--
						link = &s.frames[i]
					}
					below := &s.frames[i-1]
					if link.resume != p.addr || below.region != p.region || below.kind|top.kind != functionFrame {
						break strides
					}
					if !s.exact && link.entry != 0 {
						sp = link.entry + s.word
					}
					s.frames, top = s.frames[:i], below
					s.depth -= n - i
				} else if !p.start || !p.named || n >= cap(s.frames) {
					break strides
				} else if last == calls && top.kind == functionFrame {
					callee, kind := top.path, stubFrame
					if !p.stub {
						if callee, kind = s.paths.slot(pathKey(callee, p.function)).id, functionFrame; callee == 0 {
							break strides
						}
						s.paths.all[callee].calls++
						s.history.called(callee, s.depth, instructions)
						s.depth++
					}
					s.frames = s.frames[:n+1]
					top = &s.frames[n]
					top.resume, top.entry = s.resume, sp
					top.set(callee, p.region, kind, false)
				} else if next := s.strideJump(p, last, sp, instructions); next != nil {
					top = next
				} else {
					break strides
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

// strideJump is stride's way to a function's start by a tail call, or out of a stub.
// It returns the new top frame, or nil if it has done nothing.
func (s *stack) strideJump(p *piece, last transfer, sp, instructions uint64) *frame {
	n, resume := len(s.frames), s.resume
	top := &s.frames[n-1]
	if top.kind == stubFrame {
		if last != jumps || p.stub || sp != top.entry {
			return nil
		}
		if !top.tail {
			callee := s.paths.slot(pathKey(top.path, p.function)).id
			if callee == 0 {
				return nil
			}
			top.path, top.region, top.kind = callee, p.region, functionFrame
			s.paths.all[callee].calls++
			s.history.called(callee, s.depth, instructions)
			s.depth++
			return top
		}
		n, resume, top = n-1, top.resume, &s.frames[n-2]
	}
	if last > jumps || sp > top.entry || p.region == top.region {
		return nil
	}
	if p.stub {
		s.pushStub(&p.site, resume, sp, true)
		return &s.frames[n]
	}
	at, goesBack := n, false
	if top.tail || top.loops != 0 {
		at, goesBack = placeInChain(s.frames[:n], p.region, last == jumps)
	}
	f := &s.frames[:at+1][at]
	if goesBack {
		f.loopBack(n - 1 - at)
	} else {
		callee := s.paths.slot(pathKey(s.frames[at-1].path, p.function)).id
		if callee == 0 {
			return nil
		}
		if at == n {
			f.resume = resume
		}
		f.entry = top.entry
		f.set(callee, p.region, functionFrame, true)
	}
	s.frames, s.depth = s.frames[:at+1], s.depth+at+1-n
	s.paths.all[f.path].calls++
	s.history.called(f.path, s.depth-1, instructions)
	return f
}
