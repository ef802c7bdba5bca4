package pt

import (
	"slices"

	"github.com/backtrail/backtrail/pt/packet"
)

// maxBound is far more packets than share one FUP in a sound trace.
const maxBound = 16

// handleNote reports a packet that says something other than where the flow goes.
func (f *follower) handleNote(p *packet.Packet) {
	switch {
	case p.Kind == packet.MNT && f.config.Remarks:
		f.handleRemark(p.Payload)
		return
	case p.Flags&packet.HasIP != 0:
		f.await(p)
		return
	case p.Kind == packet.CBR:
		f.timer.lostCycles()
		f.timer.update(p)
	case p.Kind == packet.PTW && f.status == following:
		f.walkPast(markPTWrite)
	case p.Kind == packet.PTW:
		f.skippedTNT = false // it has sent out what was deferred
	}
	f.emit(Note, f.ip()).Packet = *p
}

// await holds a packet until a FUP gives its address.
func (f *follower) await(p *packet.Packet) {
	if len(f.bound) == maxBound {
		f.dropBound()
	}
	f.bound = append(f.bound, *p)
}

func isTSX(p packet.Packet) bool { return p.Kind == packet.Mode && p.Type == packet.LeafTSX }

func (f *follower) boundToTSX() bool { return slices.ContainsFunc(f.bound, isTSX) }

// bind reports the packets that waited for a FUP, now that the flow is at its ip.
func (f *follower) bind(ip uint64) {
	for _, p := range f.bound {
		switch {
		case isTSX(p) && p.Payload&packet.TSXInside != 0:
			f.emit(Begin, ip)
		case isTSX(p):
			f.emit(Commit, ip)
		case p.Kind == packet.PTW && f.status == following && f.walkPast(markPTWrite):
			f.emit(Note, f.ip()).Packet = p
		default:
			f.emit(Note, ip).Packet = p
		}
	}
	f.bound = f.bound[:0]
	if f.status == following && f.nextMode != f.view.mode {
		f.refreshInPlace()
	}
}

// dropBound reports the packets whose FUP did not come. A mode change needs
// none: a TIP serves as well.
func (f *follower) dropBound() {
	if len(f.bound) == 0 {
		return
	}
	for _, p := range f.bound {
		if p.Kind != packet.Mode {
			f.emit(Note, 0).Packet = p
		}
	}
	f.bound = f.bound[:0]
}
