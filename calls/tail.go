package calls

import "github.com/backtrail/backtrail/internal/binary/symbolize"

// A function that jumps to another stays on the stack until that one returns. The
// two are then a chain, of which only the first frame has the return address.
// A jump to a function that is in the chain already goes back to it.

const (
	// maxChain is the length from which a callee takes the place of the last function.
	maxChain = 256
	// The handlers of an interpreter follow each other in more orders than a tree can hold.
	// Once tail calls have gone back to a frame over more than longLoop others, and done so
	// manyLoops times, it is taken to dispatch: handlers go right above it, each with at
	// most handlerFrames for itself and its own direct tail calls.
	longLoop, manyLoops, handlerFrames = 8, 16, 3
)

// chainStart returns the index of the first frame in the top one's chain.
func chainStart(frames []frame) int {
	i := len(frames) - 1
	for frames[i].tail {
		i--
	}
	return i
}

// returning returns the frame that has the top one's return address.
func returning(frames []frame) *frame { return &frames[chainStart(frames)] }

// placeInChain returns the index of the frame that a tail call of a region gets, and
// whether that is the region's own already.
func placeInChain(frames []frame, to region, indirect bool) (at int, goesBack bool) {
	n := len(frames)
	at = n
	for i := n - 1; ; i-- {
		switch f := &frames[i]; {
		case f.region == to:
			at, goesBack = i, true
		case f.loops == manyLoops && (indirect || at-i > handlerFrames):
			at, goesBack = i+1, false
		case at == n && n-i >= maxChain:
			at = n - 1
		}
		if !frames[i].tail {
			return at, goesBack
		}
	}
}

// loopBack counts a tail call that goes back to a frame over some others.
func (f *frame) loopBack(over int) {
	if f.probe = 0; over > longLoop && f.loops < manyLoops {
		f.loops++
	}
}

// tailCall handles a jump from the top frame's function into another.
func (s *stack) tailCall(to *site, indirect bool) {
	n, called := len(s.frames), to.start || !to.named
	f := frame{resume: s.resume, entry: s.top().entry, role: role{tail: true}}
	if to.stub {
		f.entry = s.sp
		s.enter(to, f, called)
		return
	}
	at, goesBack := placeInChain(s.frames, to.region, indirect)
	switch {
	case to.start && chainStart(s.frames) == 1 && isEntryPoint(to.mapping.Module, to.addr-to.mapping.Bias()):
		s.replace(to) // the dynamic linker has started the program
	case goesBack && !called:
		s.cut(at + 1)
	case goesBack:
		f = s.frames[at]
		f.loopBack(n - 1 - at)
		s.cut(at + 1)
		s.change.again = s.paths.all[f.path].function == s.catalog.entered(to)
		s.cut(at)
		s.enter(to, f, true)
		s.change.again = false
	case indirect && !called && s.sp > f.entry:
		s.replace(to) // it has unwound to a frame that was never seen
	default:
		if at < n {
			f.resume = s.frames[at].resume
		}
		s.cut(at)
		s.enter(to, f, called)
	}
}

// tailCaller returns the function that the call before a return address names, unless
// that is the region which returns there. It must then have left by a tail call. This
// serves frames whose start was not seen, since the machine's stack keeps no trace of that.
func (s *stack) tailCaller(resume uint64, returning region) *site {
	m := s.space.Find(resume - 1)
	if m == nil || isGenerated(m.Module) {
		return nil
	}
	callee := symbolize.DirectCallee(m, resume)
	if callee == 0 {
		return nil
	}
	called := s.locate(callee)
	if !called.start || !called.named || called.stub || called.region == returning || called.mapping != m {
		return nil
	}
	return &called
}

// codeBefore returns the bytes that end at an address, or nil.
func (s *stack) codeBefore(addr, size uint64) []byte {
	m := s.space.Find(addr - size)
	if m == nil || isGenerated(m.Module) {
		return nil
	}
	if code, _ := m.Code(); addr-m.Start <= uint64(len(code)) {
		return code[addr-m.Start-size : addr-m.Start]
	}
	return nil
}
