package calls

import (
	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/binary/symbolize"
	"github.com/backtrail/backtrail/internal/flow"
)

// A stub is a PLT entry or a retpoline thunk: code that only carries out a branch for
// its caller. Its frame doesn't show, and gives way to that of the function which it
// leads to. Its instructions count with the branch, since they have run before that is known.

// isStub reports whether the function with a symbol, or else the code at addr, is a stub.
func isStub(symbol string, m *image.Mapping, addr uint64) bool {
	if symbol != "" {
		return symbolize.IsStub(symbol)
	}
	code, _ := m.Code()
	return addr-m.Start < uint64(len(code)) && flow.StartsStub(code[addr-m.Start:]) && !isGenerated(m.Module)
}

func (s *stack) pushStub(to *site, resume, entry uint64, tail bool) {
	path := s.top().path
	s.frames = append(s.frames, frame{})
	top := s.top()
	top.resume, top.entry = resume, entry
	top.set(path, to.region, stubFrame, tail)
}

// runningStub returns the index of the frame of the stub that is running, or 0.
func (s *stack) runningStub() int {
	i := len(s.frames) - 1
	for s.frames[i].kind == innerFrame && i > len(s.frames)-searchDepth {
		i--
	}
	if s.frames[i].kind != stubFrame {
		return 0
	}
	return i
}

// jumpInStub handles a jump by the stub of frame i. Only an indirect one can leave it.
func (s *stack) jumpInStub(i int, to *site, indirect bool) {
	if indirect && s.catalog.imports[to.region] != noFunction {
		s.frames[i].region = to.region
	}
	if to.stub || !indirect {
		return
	}
	if f := s.frames[i]; s.sp < f.entry {
		// It has pushed what lazy binding needs.
		s.cut(i)
		f.kind = passingFrame
		s.enter(to, f, true)
	} else {
		s.forward(i, to)
	}
}

// forward takes frame i out of the branch that led to it, which then leads to a site.
func (s *stack) forward(i int, to *site) {
	f := s.frames[i]
	if s.cut(i); f.tail {
		s.resume = f.resume
		s.jump(to, true)
	} else {
		s.enter(to, frame{resume: f.resume, entry: f.entry}, f.resume != 0 || to.start || !to.named)
	}
}

// loseStub handles a stub that leads to code which is not seen. A PLT entry is all
// that names such a function, so it shows in its place.
func (s *stack) loseStub() {
	i := s.runningStub()
	if i == 0 || s.last != jumps && s.last != returns {
		return
	}
	function := s.catalog.imports[s.frames[i].region]
	if top := s.top(); function != noFunction && top.kind == stubFrame && !top.tail && s.journal == nil && s.OnChange == nil {
		// Under an address filter, every call of a library goes this way.
		s.charge()
		top.kind, s.last = functionFrame, jumps
		s.callPlainly(top, top.path, function, top.region)
		return
	}
	f := s.frames[i]
	if s.cut(i); function != noFunction {
		f.kind, s.last = functionFrame, jumps
		s.enter(&site{region: f.region, function: function}, f, true)
	} else if !f.tail && f.resume != 0 {
		s.last, s.resume = calls, f.resume
	}
}
