package pt

import (
	"github.com/backtrail/backtrail/pt/packet"
	"github.com/backtrail/backtrail/x86"
)

// handle applies one packet from outside a PSB's header.
func (f *follower) handle(p *packet.Packet) {
	if len(f.held) > 0 && f.hold(p) {
		return
	}
	var hasIP bool
	if p.Kind.CarriesIP() {
		f.lastIP, hasIP = p.IP(f.lastIP)
		if !hasIP && p.Kind != packet.TIPPGD {
			f.desync(StrayPacket)
			return
		}
		f.skippedTNT = f.skippedTNT && p.Kind == packet.TIP
	}
	switch p.Kind {
	case packet.TNT8, packet.TNT64:
		f.handleTNT(outcomes(1<<p.Count | p.Payload))
	case packet.TIP:
		f.handleTIP(f.lastIP)
	case packet.TIPPGE:
		f.handleEnable(f.lastIP)
	case packet.TIPPGD:
		f.handleDisable(f.lastIP, hasIP)
	case packet.FUP:
		f.handleFUP(p, f.lastIP)
	case packet.OVF:
		f.handleOverflow()
	case packet.Mode:
		f.handleMode(p)
	case packet.PIP:
		f.handlePIP(p)
	case packet.TSC, packet.TMA, packet.MTC, packet.CYC:
		f.handleTime(p)
	case packet.PSB, packet.PSBEnd, packet.Pad:
	default:
		f.handleNote(p)
	}
}

func (f *follower) handleTNT(o outcomes) {
	switch f.status {
	case following:
		f.followOutcomes(o)
		return
	case deferred:
		f.gap(Mismatch, 0)
	case off, diverted:
		f.desync(StrayPacket)
	case unsure:
		f.status = lost // SKD010: the FUP after an overflow can be dropped
	}
	f.skip(o)
}

// skip notes outcomes that a gap has left unused. A processor may defer TIPs until
// it sends a TNT, so some of these may be of branches after the TIPs to come, and no
// flow can start from those. Any other packet with an address sends out all that is
// deferred. Our own engines defer nothing.
func (f *follower) skip(o outcomes) {
	f.skippedTNT = o != noOutcomes && !f.config.Remarks
}

func (f *follower) handleTIP(ip uint64) {
	f.dropBound()
	if f.status == following {
		f.followToIndirect()
	}
	switch f.status {
	case off:
		f.desync(StrayPacket)
	case deferred:
		if f.waiting.ending() == endsFar || f.nextMode != f.view.mode {
			f.refresh()
		}
		f.status, f.at = following, f.resolve(ip)
		f.followOutcomes(f.pending)
	case diverted:
		// Our recorder marks the rounds of a branchless loop with branches that lead nowhere.
		if ip != f.source || !f.config.Remarks {
			f.emitDiversion(ip)
		}
		f.refresh()
		f.status, f.at = following, f.resolve(ip)
	default:
		f.resume(ip)
	}
}

// resume ends a gap at ip, unless the code there is missing for the same reason, or
// ip may come from a deferred TIP. Even that shows which other code is missing.
func (f *follower) resume(ip uint64) {
	f.refresh()
	at := f.resolve(ip)
	switch n := f.graph.expand(at); {
	case n.problem == NoCode && f.gapAt.mode != 0 && n.mapping == f.gapAt.mapping:
		f.status = lost
	case !f.skippedTNT:
		f.emit(Enable, ip)
		f.status, f.at = following, at
	case n.problem == NoCode:
		f.gap(NoCode, ip)
	}
}

func (f *follower) emitDiversion(target uint64) {
	kind := Interrupt
	if f.aborting {
		kind = Abort
	}
	f.emit(kind, f.source).Target = target
	f.aborting = false
}

func (f *follower) handleEnable(ip uint64) {
	f.dropBound()
	if f.tracking() {
		f.gap(StrayPacket, f.ip())
	}
	f.refresh()
	// A call into untraced code has returned, which the trace doesn't show.
	if f.leftNear && f.graph.nodes[f.returns.peek(0)].addr == ip {
		f.returns.pop()
	}
	f.emit(Enable, ip)
	f.status, f.at, f.leftNear = following, f.resolve(ip), false
}

func (f *follower) handleDisable(ip uint64, hasIP bool) {
	f.dropBound()
	if !hasIP {
		ip = 0
	}
	if f.status == diverted && f.errata.has(skd022) && f.atVMEntry() {
		f.status = following
	}
	switch f.status {
	case following:
		f.followToDisable(ip, hasIP)
	case diverted:
		f.emitDiversion(ip)
	case deferred:
		f.gap(Mismatch, 0)
	case off:
		f.desync(StrayPacket)
		return
	}
	// After a gap or an overflow (APL11), there is no flow to end.
	if f.tracking() {
		f.emit(Disable, ip)
	}
	f.status, f.aborting = off, false
}

func (f *follower) atVMEntry() bool {
	b := &f.graph.blocks[f.graph.expand(f.at).block]
	return b.Count == 1 && b.Op == x86.OpVMEntry
}

func (f *follower) handleFUP(p *packet.Packet, ip uint64) {
	if f.status == unsure && len(f.bound) == 0 && !f.aborting {
		f.held = append(f.held, heldPacket{*p, f.offset})
		return
	}
	switch f.status {
	case deferred:
		f.gap(Mismatch, 0)
	case diverted:
		f.desync(StrayPacket)
		return
	case following:
		if f.aborting && f.errata.has(bdm64) && f.lastBlock().Exit.needsTrace() && !f.plan(goal{ip: ip, hasIP: true}).reached {
			f.at = f.resolve(ip)
		}
		f.walkTo(ip)
	}
	if f.status == lost || f.status == unsure && (f.aborting || f.boundToTSX()) {
		f.resume(ip)
	}
	switch {
	case len(f.bound) > 0 && !f.aborting:
		f.bind(ip)
	case f.status == following:
		f.status, f.source = diverted, ip
	}
}

func (f *follower) handleMode(p *packet.Packet) {
	if p.Type == packet.LeafExec {
		if p.ExecBits() == 0 {
			f.desync(BadPacket)
			return
		}
		f.nextMode = x86.Mode(p.ExecBits())
	}
	switch {
	case p.Type == packet.LeafExec:
		f.await(p)
	case f.status == off:
	case p.Payload&packet.TSXAbort != 0:
		f.aborting = true
	default:
		f.await(p)
	}
}

func (f *follower) handlePIP(p *packet.Packet) {
	f.cr3 = p.Payload
	// A PIP from a far transfer takes effect with its TIP instead.
	if f.status == following && f.walkPast(markCR3) {
		f.refreshInPlace()
	}
	f.emit(Note, f.ip()).Packet = *p
}

// refreshInPlace lets the context change without a branch.
func (f *follower) refreshInPlace() {
	ip := f.ip()
	f.refresh()
	f.at = f.resolve(ip)
}

func (f *follower) handleTime(p *packet.Packet) {
	before := f.timer.now
	if p.Kind == packet.TSC {
		f.timer.lostCycles() // outside a header, it follows a pause of the clocks
	}
	f.timer.update(p)
	f.passTime(before)
}

// passTime acts on a timing packet that has been applied to the timer.
func (f *follower) passTime(before uint64) {
	if f.timer.now == before || !f.tracking() && f.status != lost {
		return
	}
	if f.config.Detail == Timed {
		f.emitTick()
	}
	// Only the kernel switches threads while tracing stays on.
	if until := f.context.Until; until != 0 && f.timer.now >= until && f.status == following && int64(f.ip()) < 0 {
		f.refreshInPlace()
	}
}
