package probe

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/internal/choose"
	"github.com/backtrail/backtrail/internal/linux/regset"
)

// A frame tells a call from all others that are under way: by the stack pointer at
// its entry or, since Go moves stacks, by the goroutine and the depth in its stack.
type frame struct{ goroutine, depth uint64 }

// A call is one that has begun.
type call struct {
	Call
	function *function
	frame    frame
	thread   *thread // nil for a goroutine
	serial   uint64
	// site is its return address, if it is awaited there and not at its own returns.
	site *point
	// outer is the call that ended in a jump to this one, and returns with it.
	outer *call
	chain int // how many those are, with theirs
	// doubtful says that a longjmp may have left it.
	doubtful bool
}

// A sighting is a thread at a point.
type sighting struct {
	*thread
	regs   *regset.Regs
	memory abi.Memory
	time   time.Duration
	// live says that the thread still stands there.
	live bool
}

// frame returns the frame of a call of f whose stack pointer was popped bytes below the present one.
func (t *thread) frame(f *function, regs *regset.Regs, popped uint64) frame {
	sp := regs.SP() - popped
	if !f.isGo {
		return frame{0, sp}
	}
	var g uint64
	if regs.Target.Goroutine != regset.None {
		g = regs.Get(regs.Target.Goroutine)
	} else {
		g = t.task.space.word(t.threadLocal() - 4)
	}
	// A goroutine begins with the bounds of its stack. Assembly may use its register otherwise.
	var bounds [16]byte
	word := regs.Target.Arch.WordSize()
	t.task.space.read(bounds[:2*word], g)
	if low, high := regs.Target.Word(bounds[:]), regs.Target.Word(bounds[word:]); low <= sp && sp < high {
		return frame{g, high - sp}
	}
	return frame{0, sp}
}

// hit handles a thread that has stopped at a breakpoint.
func (s *session) hit(t *thread, p *point) error {
	now := s.now()
	t.regs.SetPC(p.addr)
	t.signal, t.changed, t.mayBeInCall = 0, true, false
	if err := s.mendTrap(t); err != nil || s.leaves(t) && !p.armed {
		return err
	} else if s.ending || s.leaves(t) {
		return s.stepOver(t, p)
	}
	if p.hook != noHook {
		if err := s.runHook(t, p); err != nil {
			return err
		}
	}
	s.observe(&sighting{t, &t.regs, &t.memory, now, true}, p)
	if !p.armed {
		return nil
	}
	if err := s.stepOver(t, p); err != nil || p.entry == nil {
		return err
	}
	return s.promoteIfBusy(t, p)
}

// observe follows the calls through a point, in the order in which its purposes can follow each other.
func (s *session) observe(at *sighting, p *point) {
	k := at.task
	if p.site != nil {
		s.atReturnAddress(at, p)
	}
	if p.loopEnd != nil {
		delete(k.resuming, at.frame(p.loopEnd, at.regs, 0))
	}
	if p.entry != nil {
		s.enter(at, p.entry)
	}
	if p.loop != nil {
		k.resuming[at.frame(p.loop, at.regs, 0)] = p.loop
	}
	if p.pass != nil {
		k.resuming[at.frame(p.pass, at.regs, at.regs.Target.Pushed())] = p.pass
	}
	if p.exit != nil {
		s.finish(at, at.frame(p.exit, at.regs, 0), abi.AtReturn)
	}
}

// maxChain bounds the calls that wait for one return, since an interpreter may make tail calls without end.
const maxChain = 1 << 14

func (s *session) enter(at *sighting, f *function) {
	k := at.task
	var fr frame
	if f.follow || len(k.resuming) > 0 {
		fr = at.frame(f, at.regs, 0)
	}
	if resumed := k.resuming[fr]; resumed != nil {
		if delete(k.resuming, fr); resumed == f {
			return
		}
	}
	c := s.newCall(at, f)
	if !f.follow {
		s.report(c, Entered)
		return
	} else if f.inside {
		s.report(c, Unknown)
		return
	}
	// An earlier call in the same frame has either jumped here, or been left.
	earlier := k.pending[fr]
	var back uint64
	if at.live && (!f.shape.Closed || earlier != nil) {
		back = at.returnAddress()
	}
	if earlier != nil && (earlier.site == nil || at.live && earlier.site.addr != back || earlier.doubtful && earlier.function == f) {
		s.giveUp(k, fr, Abandoned)
		earlier = nil
	}
	if !f.shape.Closed {
		if c.site = s.awaitAt(at.thread, back, f); c.site == nil {
			s.report(c, Unknown)
			return
		}
	}
	if earlier != nil {
		if c.chain = earlier.chain + 1; c.chain == maxChain {
			earlier.release()
			s.report(earlier, Unknown)
			c.chain, earlier = earlier.chain, earlier.outer
		}
	}
	c.frame, c.outer, k.pending[fr] = fr, earlier, c
	if fr.goroutine == 0 {
		c.thread, at.calls = at.thread, append(at.calls, c)
	}
	if at.live { // leave out our own work
		c.Start = s.now()
	}
}

func (s *session) newCall(at *sighting, f *function) *call {
	var c *call
	if n := len(s.spare); n > 0 {
		c, s.spare = s.spare[n-1], s.spare[:n-1]
	} else {
		c = new(call)
	}
	s.serial++
	*c = call{function: f, serial: s.serial, Call: Call{
		Function: f.name, Module: f.binary.File.Name, PID: at.task.pid, TID: int(at.id), Start: at.time,
		Args: c.Args[:0], Results: c.Results[:0], Stack: c.Stack[:0],
	}}
	stacks := s.Stacks && !f.resolves
	if len(f.plan.Args) > 0 || stacks {
		s.loadRegisters(at, f.floatArgs)
		c.Args = unless(f.layout.LostArgs, f.plan.ReadArgs(c.Args, &s.registers, at.memory))
	}
	if stacks {
		s.takeStack(at, &c.Call)
	}
	return c
}

// unless makes values unreadable if they were not where the signature has them.
func unless(lost bool, values []abi.Value) []abi.Value {
	for i := 0; lost && i < len(values); i++ {
		values[i] = abi.Value{Type: values[i].Type, Err: choose.ErrChanged}
	}
	return values
}

// loadRegisters leaves absent what it can't read, and the values say so.
func (s *session) loadRegisters(at *sighting, floats bool) {
	if s.registers.Load(at.regs.Target.Arch, at.regs.Raw) == nil && floats {
		if data, err := at.id.ReadRegset(uint32(abi.Float), s.floats); err == nil {
			_ = s.registers.Add(abi.Float, data)
		}
	}
}

func (at *sighting) returnAddress() uint64 {
	if link := at.regs.Target.Link; link != regset.None {
		return at.regs.Address(link)
	}
	return at.task.space.word(at.regs.SP())
}

// awaitAt sets a breakpoint at a return address, or returns nil. Generated code may
// be moved, and unwinders know the return from a signal handler by its bytes, so it
// must follow a call in a binary.
func (s *session) awaitAt(t *thread, addr uint64, f *function) *point {
	sp := t.task.space
	p := sp.points[addr]
	if p == nil || p.site == nil {
		m := sp.moduleAt(addr)
		if m == nil || !sp.target.FollowsCall(m.Code(max(addr-8, m.Start)-m.bias, addr-m.bias)) {
			return nil
		}
		if p, _ = sp.pointAt(addr); p == nil || p.inKernel {
			return nil
		}
	}
	if p.site = f; s.prepare(t, p) != nil || sp.update(p) != nil {
		p.site = nil
		return nil
	}
	p.waiting++
	p.idle = 0
	return p
}

// maxIdle is how often other code may run into a return address before its breakpoint goes.
const maxIdle = 16

func (s *session) atReturnAddress(at *sighting, p *point) {
	target := at.regs.Target
	var least, most uint64 // that a return takes off the stack
	switch target.Arch {
	case abi.AMD64:
		least, most = 8, 8
	case abi.I386: // a function may pop its arguments
		least, most = 4, 4+256
	}
	if p.site.isGo {
		most = least
	}
	for popped := least; popped <= most && p.waiting > 0; popped += 4 {
		fr := at.frame(p.site, at.regs, popped)
		if c := at.task.pending[fr]; c == nil || c.site != p {
			continue
		}
		// A catch block or a setjmp may lead here too, but leaves other traces.
		const addressBits = 1<<48 - 1 // arm64 may sign the rest
		if !p.site.isGo && target.Arch != abi.I386 && !at.task.space.sealed && at.cameFrom(fr)&addressBits != p.addr&addressBits {
			s.giveUp(at.task, fr, Abandoned)
		} else {
			s.finish(at, fr, abi.AfterReturn)
		}
		return
	}
	if p.idle++; p.idle > maxIdle && p.waiting == 0 {
		p.site = nil
		s.fail(at.task.space.update(p))
	}
}

// cameFrom returns what is now in the place of a frame's return address.
func (at *sighting) cameFrom(fr frame) uint64 {
	if at.regs.Target.Link != regset.None {
		return at.returnAddress()
	}
	return at.task.space.word(fr.depth)
}

// finish reports the calls of a frame as returned.
func (s *session) finish(at *sighting, fr frame, when abi.Moment) {
	for c := at.task.take(fr); c != nil; {
		f, outer := c.function, c.outer
		if len(f.plan.Results) > 0 {
			s.loadRegisters(at, f.floatResults)
			c.Results = unless(f.layout.LostResults, f.plan.ReadResults(c.Results, &s.registers, at.memory, when))
		}
		if f.resolves {
			s.fail(s.resolved(at.thread, f, at.regs.Address(at.regs.Target.Result)))
		}
		c.Duration = max(at.time-c.Start, 0) // a function that only returns ends at the stop where it began
		s.report(c, Returned)
		c = outer
	}
}

// giveUp reports the calls of a frame without a result.
func (s *session) giveUp(k *task, fr frame, outcome Outcome) {
	for c := k.take(fr); c != nil; {
		outer := c.outer
		s.report(c, outcome)
		c = outer
	}
}

func (s *session) giveUpAll(k *task, outcome Outcome) {
	for _, c := range slices.SortedFunc(maps.Values(k.pending), func(a, b *call) int { return cmp.Compare(b.serial, a.serial) }) {
		s.giveUp(k, c.frame, outcome)
	}
	clear(k.resuming)
}

// take removes the calls of a frame from all records, and returns the innermost.
func (k *task) take(fr frame) *call {
	first := k.pending[fr]
	delete(k.pending, fr)
	delete(k.resuming, fr)
	for c := first; c != nil; c = c.outer {
		c.release()
	}
	return first
}

// release takes a call from its return address and its thread.
func (c *call) release() {
	if c.site != nil {
		c.site.waiting--
	}
	if t := c.thread; t != nil {
		i := len(t.calls) - 1
		for t.calls[i] != c {
			i--
		}
		t.calls = slices.Delete(t.calls, i, i+1)
	}
}

func (s *session) report(c *call, outcome Outcome) {
	if c.Outcome = outcome; !c.function.resolves && s.reportErr == nil {
		s.reportErr = s.Report(&c.Call)
		s.failure = cmp.Or(s.failure, s.reportErr)
	}
	s.spare = append(s.spare, c)
}
