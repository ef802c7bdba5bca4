package calls

import (
	"cmp"
	"slices"

	"github.com/backtrail/backtrail/internal/remark"
	"github.com/backtrail/backtrail/pt"
	"github.com/backtrail/backtrail/trace"
)

// heed applies what the recorder says about the thread.
func (s *stack) heed(event *pt.Event, stretch *trace.Stretch) {
	words := stretch.Remark(event)
	header, words := remark.Header(words[0]), words[1:]
	switch kind := header.Kind(); {
	case len(words) == 0:
	case s.lapsed && kind == remark.Move:
	case s.lapsed && kind == remark.Stack:
		if header.Addr() == 0 {
			s.endLapse(words[0])
		}
	case kind == remark.Stack:
		if s.adrift && header.Addr() == 0 && (s.last < interrupts || s.resume == event.IP) {
			shift(s.frames, words[0]-s.sp)
		}
		s.sp, s.exact, s.adrift = words[0], true, false
	case kind == remark.Move:
		s.move(words[0])
	case kind == remark.Callers:
		s.addCallers(words, event.IP)
	case kind == remark.Trigger:
		s.reach(event.IP)
	case kind == remark.Arguments && s.OnChange != nil:
		s.probed = stretch.Values(event)
		s.reach(event.IP)
		s.probed = trace.Values{}
	case kind == remark.Result && s.OnChange != nil && s.last != flows:
		s.addResult(stretch.Values(event), event.IP)
	}
}

// addResult finishes a return to ip once each function that it ends has its result. A return
// address logs those of every probed function that has been called from there, also by a tail call.
func (s *stack) addResult(result trace.Values, ip uint64) {
	if s.resultsAt != s.instructions {
		s.results, s.resultsAt = s.results[:0], s.instructions
	}
	s.results = append(s.results, result)
	for i := cmp.Or(findReturn(s.frames, ip), chainStart(s.frames)); i < len(s.frames); i++ {
		if f := &s.frames[i]; f.probe != 0 && s.resultOf(f) == nil {
			return
		}
	}
	s.reach(ip)
	s.results = s.results[:0]
}

func (s *stack) resultOf(f *frame) *trace.Values {
	for i, result := range s.results {
		if result.Number == int(f.probe) && s.resultsAt == s.instructions {
			return &s.results[i]
		}
	}
	return nil
}

// unwound is a stack from the unwinder: an address and a stack pointer for each
// frame, innermost first.
type unwound []uint64

func (u unwound) len() int        { return len(u) / 2 }
func (u unwound) pc(i int) uint64 { return u[2*i] }
func (u unwound) sp(i int) uint64 { return u[2*i+1] }

// linkOf returns how frame i goes back to its caller, if that is known.
func (s *stack) linkOf(u unwound, i int) frame {
	if i+1 >= u.len() {
		return frame{}
	}
	return frame{resume: u.pc(i + 1), entry: u.sp(i+1) - s.word}
}

// callSite returns a place in the function of frame i. A return address may lie just past that.
func (s *stack) callSite(u unwound, i int) *site {
	to := s.locate(u.pc(i) - uint64(min(i, 1)))
	return &to
}

// tailCallerOf returns the function that has jumped to that of frame i, or nil if none is known.
func (s *stack) tailCallerOf(u unwound, i int, own region) *site {
	// A signal's trampoline is returned to at its start, and its link is no return address.
	if at := s.locate(u.pc(i)); i+1 >= u.len() || !at.named || at.stub || at.start && i > 0 {
		return nil
	}
	return s.tailCaller(u.pc(i+1), own)
}

// addCallers adds the frames that were on the stack before the trace began.
func (s *stack) addCallers(u unwound, ip uint64) {
	if s.partial = true; len(s.frames) == 1 {
		for i := u.len() - 1; i >= 0; i-- {
			at, f := s.callSite(u, i), s.linkOf(u, i)
			s.shareRoot(at, false)
			if jumper := s.tailCallerOf(u, i, at.region); jumper != nil {
				s.enter(jumper, f, false)
				f.resume, f.tail = 0, true
			}
			s.enter(at, f, false)
		}
		s.last = flows
		return
	}
	s.reach(ip)
	if !s.strand.ownsRoot || s.frames[1].resume != 0 {
		return
	}
	depth := s.depth
	for i := s.findOutermost(u); i+1 < u.len(); i++ {
		if jumper := s.tailCallerOf(u, i, s.frames[1].region); jumper != nil {
			s.addOutermost(jumper)
			s.frames[2].tail = true
			s.depth++
		}
		link := s.linkOf(u, i)
		s.frames[1].resume = link.resume
		for k := range s.outermostChain() {
			s.frames[1+k].entry = link.entry
		}
		s.addOutermost(s.callSite(u, i+1))
		s.depth++
	}
	if s.foundCallers = s.depth - depth; s.foundCallers > 0 {
		s.announce()
		s.foundCallers = 0
	}
}

// outermostChain returns the number of frames in the first one's chain of tail calls.
func (s *stack) outermostChain() int {
	n := 1
	for 1+n < len(s.frames) && s.frames[1+n].tail {
		n++
	}
	return n
}

// findOutermost returns the index in u of the outermost frame that the trace has shown, or u.len().
func (s *stack) findOutermost(u unwound) int {
	sp := s.sp
	if callees := s.frames[1+s.outermostChain():]; len(callees) > 0 {
		sp = callees[0].entry + s.word
		i := 0
		for _, f := range callees {
			if !f.tail && (f.kind.shows() || f.kind == stubFrame) {
				i++
			}
		}
		// Entries can be off, after a function whose start was not seen has used its frame pointer.
		if i < u.len() && u.pc(i) == callees[0].resume {
			return i
		}
	}
	i := 0
	for i < u.len() && u.sp(i) != sp {
		i++
	}
	return i
}

// addOutermost puts a function below all frames, as the caller of all that the strand has done.
func (s *stack) addOutermost(to *site) {
	old, root := s.frames[0].path, s.newRoot(false)
	s.paths.attach(old, root, s.catalog.entered(to))
	s.frames[0].region, s.frames[0].entry = to.region, 0
	s.frames = slices.Insert(s.frames, 0, frame{role: role{path: root}})
}
