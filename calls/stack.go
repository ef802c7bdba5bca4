package calls

import "github.com/backtrail/backtrail/trace"

// frame is an entry of a thread's stack.
type frame struct {
	resume uint64 // where the frame below goes on, or 0 if unknown
	path   pathID
	region region
	kind   frameKind
}

type frameKind uint8

const (
	functionFrame frameKind = iota
	// These stand for code that was not seen. Only a gap shows in the call tree.
	untracedFrame
	syscallFrame
	gapFrame
)

const (
	// syscallSize is how far back the kernel resumes to restart a system call.
	syscallSize = 2
	// searchDepth bounds the search for the frame that a longjmp or an exception
	// leads to, so that deep recursion doesn't make it quadratic.
	searchDepth = 4096
	// maxGapFrames keeps a trace that is full of gaps from nesting without end.
	maxGapFrames = 4
)

func (f *frame) resumesAt(addr uint64) bool {
	return f.resume == addr || f.kind == syscallFrame && f.resume-syscallSize == addr
}

// stack follows one thread.
type stack struct {
	*Tracker
	thread *trace.Thread
	// frames[0] is the thread's root, and no function.
	frames []frame
	depth  int // of frames that show

	last   transfer // how the last instruction left
	resume uint64   // the address after it

	instructions uint64
	charged      uint64 // instructions that are in the call tree already
	transaction  int    // len(frames) when a transaction began, or 0
}

func (s *stack) top() *frame { return &s.frames[len(s.frames)-1] }

// charge gives the instructions since the last change of frame to the top one.
func (s *stack) charge() {
	s.paths.all[s.top().path].self += s.instructions - s.charged
	s.charged = s.instructions
}

// arrive moves the stack to a site, given how the last instruction left.
func (s *stack) arrive(to *site) {
	switch s.last {
	case calls, traps, interrupts:
		s.enter(to, s.resume, s.last == traps, true)
	case returns:
		s.back(to)
	case flows, jumps:
		s.jump(to, s.last == jumps)
	case suspended, restarts:
		away := frame{resume: s.resume, kind: untracedFrame}
		if s.last == restarts {
			away.kind = syscallFrame
		}
		if away.resumesAt(to.addr) {
			s.jump(to, false)
			break
		}
		away.path = s.top().path
		s.frames = append(s.frames, away)
		fallthrough
	case departed:
		if !s.unwindTo(to) {
			s.enter(to, 0, false, to.start || !to.named)
		}
	case unknown:
		if !s.unwindTo(to) {
			s.markGap()
			s.enter(to, 0, false, to.start)
		}
	}
}

// enter pushes a frame for the function at a site.
func (s *stack) enter(to *site, resume uint64, syscall, called bool) {
	s.charge()
	parent := s.top().path
	if syscall {
		s.frames = append(s.frames, frame{resume: resume, path: parent, kind: syscallFrame})
		resume = 0
	}
	id := s.paths.child(parent, s.catalog.entered(to))
	s.frames = append(s.frames, frame{resume: resume, path: id, region: to.region})
	if called {
		s.paths.all[id].calls++
	}
	s.entered(called)
}

// cut pops frames until n are left.
func (s *stack) cut(n int) {
	s.charge()
	for len(s.frames) > n {
		if kind := s.top().kind; kind == functionFrame || kind == gapFrame {
			s.leaving()
		}
		s.frames = s.frames[:len(s.frames)-1]
	}
}

// back handles a return.
func (s *stack) back(to *site) {
	n := len(s.frames)
	switch {
	case s.top().resume == to.addr && n > 1:
		s.cut(n - 1)
		s.jump(to, false)
	case s.unwindToAddr(to):
	case n <= 2 && !to.start:
		s.discoverCaller(to)
	default:
		// A retpoline, a signal's trampoline or a switch of stacks.
		if !s.unwindToFunction(to, n-1) {
			s.replace(to)
		}
	}
}

// jump handles a branch that may have left the function.
func (s *stack) jump(to *site, indirect bool) {
	switch {
	case to.region == s.top().region:
	case indirect && s.unwindTo(to):
	default:
		s.replace(to)
	}
}

// replace puts the function at a site in place of the top one, as a tail call does.
func (s *stack) replace(to *site) {
	var resume uint64
	if n := len(s.frames); n > 1 && s.top().kind == functionFrame {
		resume = s.top().resume
		s.cut(n - 1)
	}
	s.enter(to, resume, false, to.start || !to.named && s.last != returns)
}

// discoverCaller handles a return from the function in which the trace began:
// all that the thread has done so far was done on behalf of the one returned to.
func (s *stack) discoverCaller(to *site) {
	s.cut(1)
	old, root := s.frames[0].path, s.paths.newRoot()
	s.paths.attach(old, root, s.catalog.entered(to))
	s.frames = append(s.frames[:0], frame{path: root}, frame{path: old, region: to.region})
	s.entered(false)
}

// unwindTo pops to the frame in which a site lies, if the stack has one.
func (s *stack) unwindTo(to *site) bool {
	return s.unwindToAddr(to) || s.unwindToFunction(to, len(s.frames))
}

func (s *stack) unwindToAddr(to *site) bool {
	for i := len(s.frames) - 1; i > max(0, len(s.frames)-searchDepth); i-- {
		if s.frames[i].resumesAt(to.addr) {
			s.cut(i)
			s.jump(to, false)
			return true
		}
	}
	return false
}

// unwindToFunction searches the first n frames. Only a symbol tells that a site
// is in the middle of a function.
func (s *stack) unwindToFunction(to *site, n int) bool {
	if !to.named || to.start {
		return false
	}
	for i := n - 1; i > max(0, n-searchDepth); i-- {
		if s.frames[i].region == to.region {
			s.cut(i + 1)
			return true
		}
	}
	return false
}

// markGap pushes the frame that stands for calls lost in a gap.
func (s *stack) markGap() {
	if len(s.frames) == 1 {
		return
	}
	gaps, innermost := 0, 0
	for i := max(0, len(s.frames)-searchDepth); i < len(s.frames); i++ {
		if s.frames[i].kind == gapFrame {
			gaps, innermost = gaps+1, i
		}
	}
	if gaps >= maxGapFrames {
		s.cut(innermost + 1)
		return
	}
	s.charge()
	s.frames = append(s.frames, frame{path: s.paths.child(s.top().path, gapFunction), kind: gapFrame})
	s.entered(false)
}

// suspend handles the end of tracing.
func (s *stack) suspend() {
	switch s.last {
	case calls, interrupts:
		s.last = suspended
	case traps:
		s.last = restarts
	case returns, flows, jumps:
		// A function that untraced code called is done. Any other ends when its caller resumes.
		if n := len(s.frames); n > 1 && s.top().kind == functionFrame && s.top().resume == 0 {
			s.cut(n - 1)
		}
		s.last = departed
	}
}
