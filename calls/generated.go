package calls

import (
	"errors"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/trace"
)

// Generated code need not keep the habits of compiled code. An interpreter calls its
// methods by pushing an address and jumping, returns from them within one of our frames,
// and has a frame pointer that says nothing about that frame.

// maxGeneratedFrame bounds what such code keeps on the stack: all that a Java thread has by default.
const maxGeneratedFrame = 1 << 20

func isGenerated(module *image.Module) bool {
	if module == nil {
		return false
	}
	_, err := module.File()
	return errors.Is(err, trace.ErrGenerated)
}

func (s *stack) runsGenerated(f *frame) bool {
	function := s.catalog.functions[s.paths.all[f.path].function]
	return function != nil && isGenerated(function.Module)
}

// staysGenerated reports whether a branch to a site leads from generated code to generated code.
func (s *stack) staysGenerated(to *site) bool {
	return to.mapping != nil && isGenerated(to.mapping.Module) && s.runsGenerated(s.top())
}

// leftByGenerated reports whether generated code has popped a frame's return address, as
// an interpreter does before it jumps there.
func (s *stack) leftByGenerated(f *frame) bool { return s.sp == f.entry+s.word && s.runsGenerated(f) }

// landInGenerated takes a switcher home if it has only moved within the frames of generated code.
func (s *stack) landInGenerated(to *site) bool {
	home := s.strand.home()
	if home == nil || !s.staysGenerated(to) {
		return false
	}
	for i := len(home.frames) - 1; i > max(0, len(home.frames)-searchDepth) && s.runsGenerated(&home.frames[i]); i-- {
		if f := &home.frames[i]; f.kind.isAway() || f.entry != 0 && f.entry+s.word-s.sp >= maxGeneratedFrame {
			continue
		}
		if s.adopt(home, i+1, false); s.last == returns {
			s.back(to)
		} else {
			s.jump(to, true)
		}
		return true
	}
	return false
}

// returnsWithin reports whether a return in a strand's outermost frame is an interpreter's
// own, since it gets no further up the stack than the one that led to that frame.
func (s *stack) returnsWithin(to *site) bool {
	return s.exact && (s.adrift || s.sp <= s.frames[0].entry) && s.staysGenerated(to)
}
