package pt

// goal says where a walk without trace should end.
type goal struct {
	ip       uint64 // before the instruction here, if hasIP
	hasIP    bool
	marker   marker // after an instruction so marked
	filtered bool   // after a direct branch out of the address filters
}

// route is a planned walk over follower.route.
type route struct {
	partial BlockID // the start of one more block, if the goal lies inside it
	end     nodeID  // where it stops; 0 after a branch that needs trace
	exit    Exit    // of the last whole block
	reached bool
	problem Cause // why the code can't be followed further
}

// plan follows the code a block at a time, as far as it goes without trace. This
// serves the packets that name an instruction, where memoised runs would overshoot.
func (f *follower) plan(g goal) route {
	f.route = f.route[:0]
	r := route{end: f.at}
	for guard := (cycleGuard{}); ; {
		if n := &f.graph.nodes[r.end]; n.mapping == nil {
			r.end = f.resolve(n.addr)
		}
		if r.reached || g.hasIP && f.graph.nodes[r.end].addr == g.ip {
			r.reached = true
			return r
		}
		n := f.graph.expand(r.end)
		if r.problem = n.problem; r.problem == 0 && guard.repeats(r.end) {
			r.problem = EndlessLoop
		}
		if r.problem != 0 {
			return r
		}
		if g.hasIP {
			if r.partial = f.graph.prefixOf(n.block, g.ip); r.partial != 0 {
				r.end, r.reached = f.resolve(g.ip), true
				return r
			}
		}
		b := &f.graph.blocks[n.block]
		f.route = append(f.route, r.end)
		if r.exit = b.Exit; r.exit.needsTrace() {
			r.end = 0
			return r
		}
		r.end = n.onward()
		r.reached = g.marker != 0 && b.marker == g.marker ||
			g.filtered && b.Exit != ExitNone && !f.config.Traced(b.Target, f.view.space.Find(b.Target))
	}
}

// walk executes a planned route.
func (f *follower) walk(r route) {
	for _, id := range f.route {
		n := &f.graph.nodes[id]
		if f.graph.blocks[n.block].Calls() {
			f.returns.push(n.next)
		}
		f.emitRun(f.graph.soloRun(n.block))
	}
	if r.partial != 0 {
		f.emitRun(f.graph.soloRun(r.partial))
	}
	f.at = r.end
}

// walkTo executes up to the instruction at ip, or reports why that is not possible.
func (f *follower) walkTo(ip uint64) {
	r := f.plan(goal{ip: ip, hasIP: true})
	f.walk(r)
	switch {
	case r.problem != 0:
		f.gap(r.problem, f.ip())
	case !r.reached:
		f.gap(Mismatch, 0)
	}
}

// walkPast executes up to and including the next instruction with a marker, if
// that comes before any branch that needs trace.
func (f *follower) walkPast(m marker) bool {
	r := f.plan(goal{marker: m})
	if r.reached || r.problem != 0 {
		f.walk(r)
	}
	if r.problem != 0 {
		f.gap(r.problem, f.ip())
	}
	return r.reached
}
