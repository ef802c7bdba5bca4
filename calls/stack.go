package calls

import (
	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/trace"
)

// frame is an entry of a call stack.
type frame struct {
	resume uint64 // where the frame below goes on or, if tail, the end of its jump; 0 if unknown
	entry  uint64 // the stack pointer at its first instruction, as if it was called; 0 if unknown
	role
}

// role is what frames of the same function, reached in the same way, have in common.
type role struct {
	path   pathID
	region region
	kind   frameKind
	probe  uint8 // whose result it returns, or 0
	tail   bool  // the frame below has jumped here, and returns with this one
	loops  uint8 // how often long chains of tail calls have gone back to it
}

// set is for hot loops: a literal would be built apart, and copying it would wait for those stores.
func (r *role) set(path pathID, in region, kind frameKind, tail bool) {
	r.path, r.region, r.kind, r.probe, r.tail, r.loops = path, in, kind, 0, tail, 0
}

type frameKind uint8

const (
	// These show as functions.
	functionFrame   frameKind = iota
	trampolineFrame           // a signal handler has returned into it
	passingFrame              // the resolver of lazy binding, or a stub with no caller; it ends at its jump
	gapFrame                  // stands for calls that were lost

	// These share the path of the frame that they continue.
	innerFrame    // a call within a function, as in a retpoline
	stubFrame     // a PLT entry or a thunk
	switcherFrame // a function that has set the stack pointer, at the bottom of a new strand
	untracedFrame // code that was not seen
	syscallFrame
)

func (k frameKind) shows() bool  { return k <= gapFrame }
func (k frameKind) isAway() bool { return k >= untracedFrame }

const (
	// syscallSize is how far back the kernel resumes to restart a system call.
	syscallSize = 2
	// searchDepth bounds searches for a frame, so that deep recursion doesn't
	// make them quadratic.
	searchDepth = 4096
	// maxGapFrames keeps a trace that is full of gaps from nesting without end.
	maxGapFrames = 4
	// assumedSP starts the stack pointer of a trace that never gives it.
	assumedSP = 1 << 46
)

func (f *frame) resumesAt(addr uint64) bool {
	return f.resume == addr && !f.tail || f.kind == syscallFrame && f.resume-syscallSize == addr
}

// stack follows one thread.
type stack struct {
	*Tracker
	thread *trace.Thread
	space  *image.Space
	parked *parking // of its process

	journal *journal // nil unless the tracker can be rewound

	// The running strand. Its frames and depth are kept here instead.
	strand *strand
	frames []frame // frames[0] is the root, and no function; its entry is sp when frames[1] was returned to
	depth  int     // of frames that show

	last   transfer // how the last instruction left
	resume uint64   // the address after it

	sp     uint64
	word   uint64 // the size of a return address
	awaySP uint64 // sp when tracing last stopped
	exact  bool   // the trace gives sp; if not, only its changes mean anything
	adrift bool   // sp is off by an unknown amount
	lapsed bool   // it was exact until a gap, and will be again
	loaded bool   // the switcher took sp from memory

	instructions uint64
	charged      uint64   // instructions that are in the call tree already
	pace         uint64   // the time of an instruction, as in a path, or 0
	transaction  int      // len(frames) when a transaction began, or 0
	history      *history // nil once the thread has ended
	newborn      bool     // the trace has all of it, and it has yet to run

	results   []trace.Values // that probes have logged for the return in progress
	resultsAt uint64         // the instructions at that point
}

func (s *stack) top() *frame { return &s.frames[len(s.frames)-1] }

// watched returns the region in which branches can't change the stack.
func (s *stack) watched() region {
	if top := s.top(); top.kind != switcherFrame {
		return top.region
	}
	return 0
}

// charge gives the instructions since the last change of frame to the top one.
func (s *stack) charge() {
	p, n := &s.paths.all[s.top().path], s.instructions-s.charged
	p.self, p.time, s.charged = p.self+n, p.time+n*s.pace, s.instructions
}

// arrive moves the stack to a site, given how the last instruction left.
func (s *stack) arrive(to *site) {
	switch s.last {
	case calls:
		if top := s.top(); to.named && !to.start && to.region == top.region || top.kind == stubFrame {
			s.frames = append(s.frames, frame{resume: s.resume, entry: s.sp, role: role{path: top.path, region: to.region, kind: innerFrame}})
			break
		}
		s.enter(to, frame{resume: s.resume, entry: s.sp}, true)
	case returns:
		s.back(to)
	case flows, jumps:
		s.jump(to, s.last == jumps)
	case traps:
		s.sp -= s.word
		s.frames = append(s.frames, frame{resume: s.resume, entry: s.sp, role: role{path: s.top().path, kind: syscallFrame}})
		s.enter(to, frame{entry: s.sp}, true)
	case interrupts:
		s.sp -= s.word
		s.enter(to, frame{resume: s.resume, entry: s.sp}, true)
	case unknown:
		if !s.unwindTo(to) {
			s.markGap()
			// A thread that was attached to may begin in a signal handler.
			s.shareRoot(to, s.exact && isCloned(s.thread) && !to.start)
			s.join(to, to.start)
		}
	default:
		s.comeBack(to)
	}
}

// comeBack handles the first instruction after tracing was off.
func (s *stack) comeBack(to *site) {
	if s.last != departed {
		away := frame{resume: s.resume, entry: s.awaySP - s.word, role: role{path: s.top().path, kind: untracedFrame}}
		if s.last == restarts {
			away.kind = syscallFrame
		}
		if away.resumesAt(to.addr) {
			s.settleSP(&away)
			s.jump(to, false)
			return
		}
		if s.last == restarts && chainStart(s.frames) == 1 && s.strand.ownsRoot && s.frames[1].resume == 0 && to.named && !to.start {
			// The trace began in a signal handler, and this is what that had interrupted.
			s.discoverCaller(to)
			return
		}
		s.frames = append(s.frames, away)
	} else if top := s.top(); s.exact && top.kind.isAway() && top.entry != s.sp-s.word && to.named && !to.start {
		// A signal handler has changed the stack pointer in its context.
		s.nest(top.entry + s.word)
		s.land(to)
		return
	}
	if !s.unwindTo(to) {
		s.join(to, to.start || !to.named)
	}
}

// join pushes a frame for a function whose call was not seen.
func (s *stack) join(to *site, called bool) {
	var f frame
	if called {
		f.entry = s.sp
	}
	s.enter(to, f, called)
}

// enter pushes a frame, of which only the link to its caller is filled in, for
// the function at a site.
func (s *stack) enter(to *site, f frame, called bool) {
	if to.stub && len(s.frames) > 1 {
		s.pushStub(to, f.resume, f.entry, f.tail)
		return
	} else if to.stub {
		f.kind = passingFrame
	}
	s.charge()
	function := to.function
	if function == noFunction {
		function = s.catalog.entered(to)
	}
	f.path = s.paths.child(s.top().path, function)
	// Copying f whole would wait for the stores that have just made it.
	s.frames = append(s.frames, frame{})
	top := s.top()
	top.resume, top.entry, top.path, top.region = f.resume, f.entry, f.path, to.region
	top.kind, top.tail, top.loops = f.kind, f.tail, f.loops
	if called {
		s.paths.all[f.path].calls++
		s.history.called(f.path, s.depth, s.instructions)
	}
	if s.journal != nil {
		s.journal.entered(called)
	}
	if s.OnChange != nil {
		s.reportEntry(called)
	}
	s.depth++
}

// cut pops frames until n are left.
func (s *stack) cut(n int) {
	s.charge()
	for len(s.frames) > n {
		if s.top().kind.shows() {
			if s.depth--; s.OnChange != nil {
				s.reportReturn()
			}
		}
		s.frames = s.frames[:len(s.frames)-1]
	}
}

// returnFrom pops frame i and all above it, and goes on in its caller.
func (s *stack) returnFrom(i int, to *site) {
	s.settleSP(&s.frames[i])
	s.cut(i)
	if to.region != s.top().region {
		s.jump(to, false)
	}
}

// settleSP undoes what unseen code has done to an assumed stack pointer, as a frame returns.
func (s *stack) settleSP(f *frame) {
	if !s.exact && f.entry != 0 {
		s.sp = f.entry + s.word
	}
}

// back handles a return.
func (s *stack) back(to *site) {
	i, top := chainStart(s.frames), s.top()
	switch resume := s.frames[i].resume; {
	case resume == to.addr && i > 0:
		s.returnFrom(i, to)
	case top.kind == switcherFrame:
		s.land(to)
	case s.unwindToAddr(to):
	case top.kind == innerFrame:
		// A retpoline: the return stands for an indirect jump or, if it skips an address, for a return.
		if s.cut(i); s.top().kind == stubFrame && s.top().tail && s.sp > s.top().entry {
			s.cut(i - 1)
			s.back(to)
			break
		}
		s.last = jumps
		s.jump(to, true)
	case i > 1 && resume == 0 && s.frames[i-1].kind.isAway() && !s.unwindsTo(to, i):
		if s.replace(to); !to.stub {
			s.top().kind = trampolineFrame
		}
	case i <= 1 && !to.start && s.strand.ownsRoot && !s.returnsWithin(to):
		const ret = "\xc3" // not that from an interrupt
		if jumper := s.tailCaller(to.addr, s.frames[i].region); jumper != nil && i == 1 && string(s.codeBefore(s.resume, 1)) == ret {
			s.discoverCaller(jumper)
		}
		s.discoverCaller(to)
	case s.correct(to), s.unwindToFunction(to, i):
	case s.exact && resume != 0 && top.entry == s.sp-s.word && !s.staysGenerated(to):
		// Its return address was overwritten. It stays, so that it can be blamed.
		s.enter(to, frame{resume: s.resume, entry: s.sp}, false)
	case to.start && to.region != top.region && top.entry == s.sp:
		s.jump(to, true) // it had pushed the address
	default:
		s.replace(to)
	}
}

// jump handles a branch that may have left the function.
func (s *stack) jump(to *site, indirect bool) {
	switch top, stub := s.top(), s.runningStub(); {
	case top.kind == switcherFrame && (indirect || to.region != top.region):
		s.land(to)
	case to.region == top.region:
	case stub > 0:
		s.jumpInStub(stub, to, indirect)
	case top.kind == passingFrame:
		s.forward(len(s.frames)-1, to)
	case indirect && s.sp > top.entry && s.unwindTo(to):
	case top.kind == functionFrame && len(s.frames) > 1:
		s.tailCall(to, indirect)
	default:
		s.replace(to)
	}
}

// replace puts the function at a site in place of the top one and its chain.
func (s *stack) replace(to *site) {
	var f frame
	if i, top := chainStart(s.frames), s.top(); i > 0 && top.kind <= stubFrame && top.kind != gapFrame {
		f = frame{resume: s.frames[i].resume, entry: s.frames[i].entry}
		s.cut(i)
	}
	s.enter(to, f, to.start || !to.named && s.last != returns)
}

// discoverCaller handles a return from the function in which a strand was first
// seen: all that it has done so far was done on behalf of the one returned to.
func (s *stack) discoverCaller(to *site) {
	s.cut(1)
	s.addOutermost(to)
	if s.exact && !s.adrift {
		s.frames[0].entry = s.sp
	}
	if s.OnChange != nil {
		s.foundCallers = 1
		s.reportEntry(false)
		s.foundCallers = 0
	}
	s.depth++
}

// unwindTo pops to the frame in which a site lies, if the stack has one.
func (s *stack) unwindTo(to *site) bool {
	return s.unwindToAddr(to) || s.unwindToFunction(to, len(s.frames))
}

func (s *stack) unwindToAddr(to *site) bool {
	i := findReturn(s.frames, to.addr)
	if i == 0 || s.isLive(i) {
		return false
	}
	s.returnFrom(i, to)
	return true
}

// isLive reports whether the stack pointer shows that frame i can't have been left.
// A JIT's frames return to addresses that match those of their callers.
func (s *stack) isLive(i int) bool {
	return s.exact && !s.adrift && i < len(s.frames) && s.frames[i].entry >= s.sp
}

func (s *stack) unwindsTo(to *site, n int) bool {
	i := findFunction(s.frames[:n], to)
	return i > 0 && !s.isLive(i+1)
}

// unwindToFunction searches the first n frames.
func (s *stack) unwindToFunction(to *site, n int) bool {
	i := findFunction(s.frames[:n], to)
	if i == 0 || s.isLive(i+1) {
		return false
	}
	if i+1 < len(s.frames) {
		s.settleSP(&s.frames[i+1])
		s.cut(i + 1)
	}
	return true
}

// findReturn returns the index of the innermost frame that returns to addr, or 0.
func findReturn(frames []frame, addr uint64) int {
	for i := len(frames) - 1; i > max(0, len(frames)-searchDepth); i-- {
		if frames[i].resumesAt(addr) {
			return i
		}
	}
	return 0
}

// findFunction returns the index of the innermost frame in whose middle a site
// lies, or 0. It takes the function's bounds to tell. One that has made a tail call is past resuming.
func findFunction(frames []frame, to *site) int {
	for i := len(frames) - 1; i > max(0, len(frames)-searchDepth) && to.named && !to.start; i-- {
		if frames[i].region == to.region && (i+1 == len(frames) || !frames[i+1].tail) {
			return i
		}
	}
	return 0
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
	s.enter(&site{function: gapFunction}, frame{role: role{kind: gapFrame}}, false)
}

// suspend handles the end of tracing.
func (s *stack) suspend() {
	s.loseStub()
	n, top := len(s.frames), s.top()
	s.awaySP = s.sp
	switch s.last {
	case calls:
		s.last, s.awaySP = suspended, s.sp+s.word
	case interrupts:
		s.last = suspended
	case traps:
		if s.last = restarts; top.kind == trampolineFrame {
			s.cut(n - 1)
			s.last = departed
		}
	case returns, flows, jumps:
		// A function that untraced code called is done. Any other ends when its caller resumes.
		if i := chainStart(s.frames); i > 0 && top.kind == functionFrame && s.frames[i].resume == 0 {
			s.cut(i)
		}
		s.last = departed
	}
}
