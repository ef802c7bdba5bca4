package pt

// cycleGuard finds a cycle in a sequence of nodes, in constant space.
type cycleGuard struct {
	mark  nodeID
	steps int
}

func (c *cycleGuard) repeats(n nodeID) bool {
	if n == c.mark {
		return true
	}
	if c.steps++; c.steps&(c.steps-1) == 0 {
		c.mark = n
	}
	return false
}

// takeStep executes one memoised run. It reports false after a gap.
func (f *follower) takeStep(o outcomes, crossings *cycleGuard) (step, bool) {
	s := f.graph.step(makeKey(f.at, o))
	if s.ending() == endsStuck && f.graph.nodes[f.at].mapping == nil {
		f.at = f.resolve(f.ip())
		if crossings.repeats(f.at) {
			f.gap(EndlessLoop, f.ip())
			return s, false
		}
		s = f.graph.step(makeKey(f.at, o))
	}
	if s.ending() == endsStuck {
		cause := f.graph.nodes[f.at].problem
		if cause == 0 {
			cause = EndlessLoop
		}
		f.gap(cause, f.ip())
		return s, false
	}
	f.emitRun(s.run())
	f.returns.push(s.push)
	if s.next.outcomes() != o {
		*crossings = cycleGuard{}
	}
	return s, true
}

// followOutcomes follows the branches of a TNT packet.
func (f *follower) followOutcomes(o outcomes) {
	var crossings cycleGuard
	for o != noOutcomes {
		oldest, rest := o.split(maxOutcomes)
		s, ok := f.takeStep(oldest, &crossings)
		if !ok {
			f.skip(o)
			return
		}
		o, f.at = s.next.outcomes().before(rest), s.next.node()
		switch s.ending() {
		case endsAtNode:
		case endsCompressed:
			if f.at = f.returns.pop(); f.at == 0 {
				f.gap(BadReturn, 0)
				f.skip(o)
				return
			}
		case endsBadReturn:
			f.gap(Mismatch, 0)
			f.skip(o)
			return
		default:
			f.status, f.waiting, f.pending = deferred, s, o
			return
		}
	}
}

// followToIndirect executes up to the branch that a TIP is for.
func (f *follower) followToIndirect() {
	var crossings cycleGuard
	for {
		s, ok := f.takeStep(noOutcomes, &crossings)
		if !ok {
			return
		}
		switch s.ending() {
		case endsAtNode:
			f.at = s.next.node()
			continue
		case endsConditional:
			f.gap(Mismatch, 0)
			return
		case endsReturn:
			f.returns.pop()
		}
		f.status, f.waiting, f.pending = deferred, s, noOutcomes
		return
	}
}

// followToDisable executes up to the instruction that a TIP.PGD is for: one
// that leads to ip, or else the next that needs trace.
func (f *follower) followToDisable(ip uint64, hasIP bool) {
	filtered := !hasIP && f.config.Traced != nil && f.errata.has(skl014)
	// A run stays in its mapping, so it can't pass an address outside of that.
	if m := f.graph.nodes[f.at].mapping; m != nil && !filtered && (!hasIP || ip-m.Start >= m.End-m.Start) {
		s := f.graph.step(makeKey(f.at, noOutcomes))
		for ; hasIP && s.ending() == endsAtNode && f.graph.nodes[s.next.node()].mapping != nil; s = f.graph.step(s.next) {
			f.emitRun(s.run())
			f.returns.push(s.push)
			f.at = s.next.node()
		}
		if s.ending() >= endsIndirect && s.ending() <= endsConditional {
			f.emitRun(s.run())
			f.returns.push(s.push)
			f.leftNear = s.ending() != endsFar
			return
		}
	}
	g := goal{ip: ip, hasIP: hasIP, filtered: filtered}
	if !hasIP {
		g.marker = markCR3
	}
	r := f.plan(g)
	f.walk(r)
	if r.problem != 0 {
		f.gap(r.problem, f.ip())
	}
	f.leftNear = r.exit != ExitFar && r.exit != ExitNone
}
