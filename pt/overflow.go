package pt

import "github.com/backtrail/backtrail/pt/packet"

// maxHeld is how many packets may pass before an overflow's FUP is given up.
const maxHeld = 1024

// heldPacket is a packet that waits, with its offset in the stream.
type heldPacket struct {
	packet.Packet
	offset int64
}

func (f *follower) handleOverflow() {
	f.dropBound()
	f.gap(Overflow, f.ip())
	f.status, f.lastIP, f.aborting, f.skippedTNT = unsure, 0, false, false
	f.timer.lostCycles()
}

// hold keeps back the FUP after an overflow, and what follows it, until a packet
// shows whether tracing is on: by erratum APL12, that FUP can come while it is off.
// It reports false if p has shown that, and is still to be handled.
func (f *follower) hold(p *packet.Packet) bool {
	switch p.Kind {
	case packet.TNT8, packet.TNT64, packet.TIP, packet.TIPPGD:
		f.release(true)
	case packet.TIPPGE, packet.Stop, packet.OVF:
		f.release(false)
	default:
		if f.held = append(f.held, heldPacket{*p, f.offset}); len(f.held) == maxHeld {
			f.release(false)
		}
		return true
	}
	return f.status == unsynced
}

// release handles the held packets, of which the first is the FUP. Unless that is
// confirmed, they move no flow, and tracing may still be on or off.
func (f *follower) release(confirmed bool) {
	held, offset := f.held, f.offset
	if len(held) == 0 {
		return
	}
	f.held, f.status = f.held[:0], off
	if confirmed {
		f.offset = held[0].offset
		f.resume(f.lastIP)
	}
	for i := 1; i < len(held) && f.status != unsynced; i++ {
		f.offset = held[i].offset
		f.handle(&held[i].Packet)
	}
	if f.offset = offset; f.status == off {
		f.status = unsure
	}
}

// releaseAtPSB lets the header that starts data decide about the held packets.
func (f *follower) releaseAtPSB(data []byte, base int64) {
	if len(f.held) > 0 {
		// Reading a header changes the clock and the last address, which the held packets still need.
		ahead := follower{errata: f.errata}
		_, h := ahead.readHeader(data, base)
		f.release(h.on && h.problem == 0)
	}
}
