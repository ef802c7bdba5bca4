package pt

import (
	"github.com/backtrail/backtrail/pt/packet"
	"github.com/backtrail/backtrail/x86"
)

// header is what the status packets after a PSB say about the flow.
type header struct {
	ip      uint64
	mode    x86.Mode // 0 if not given
	cr3     uint64   // 0 if not given
	on      bool     // tracing is on, at ip
	partial bool     // an overflow cut the header short
	problem Cause
}

// readHeader reads the PSB that starts data and the status packets after it.
// It returns how many bytes that took.
func (f *follower) readHeader(data []byte, base int64) (used int, h header) {
	f.lastIP, f.packets = 0, f.errata.packetDecoder()
	f.bound, f.remark, f.aborting = f.bound[:0], f.remark[:0], false
	if f.timer.crystalBits != 0 {
		f.timer.lostCycles() // SKL168: a PSB can swallow a CYC
	}
	var p packet.Packet
	for i := packet.PSBSize; ; i += int(p.Size) {
		i = skipPadding(data, i)
		f.offset = base + int64(i)
		if err := f.packets.Decode(data[i:], &p); err != nil {
			h.problem = causeOf(err)
			return i, h
		}
		switch p.Kind {
		case packet.PSBEnd:
			used = i + int(p.Size)
			h.on = h.on && !f.enableFollows(data[used:])
			return used, h
		case packet.OVF:
			h.partial = true
			return i, h
		case packet.FUP:
			f.lastIP, h.on = p.IP(f.lastIP)
			h.ip = f.lastIP
		case packet.Mode:
			if p.Type == packet.LeafExec {
				h.mode = x86.Mode(p.ExecBits())
			}
		case packet.PIP:
			h.cr3 = p.Payload
		case packet.TSC, packet.TMA, packet.MTC, packet.CYC, packet.CBR:
			f.timer.update(&p)
		case packet.VMCS, packet.MNT:
		default:
			h.problem = StrayPacket
			return i, h
		}
	}
}

// enableFollows reports whether the next packet about the flow is a TIP.PGE.
// Then tracing is off, and the header's FUP is erratum BDM70.
func (f *follower) enableFollows(data []byte) bool {
	packets := f.packets
	var p packet.Packet
	for i := 0; packets.Decode(data[i:], &p) == nil; i = skipPadding(data, i+int(p.Size)) {
		switch p.Kind {
		case packet.Pad, packet.TSC, packet.TMA, packet.MTC, packet.CYC, packet.CBR,
			packet.Mode, packet.PIP, packet.VMCS, packet.MNT:
		default:
			return p.Kind == packet.TIPPGE
		}
	}
	return false
}

// arrive brings the flow up to a PSB, and reports where it disagrees with the header.
func (f *follower) arrive(h header) {
	if h.problem != 0 {
		f.desync(h.problem)
		return
	}
	if h.partial && !h.on {
		return // the FUP may be among what was dropped
	}
	switch {
	case f.status == deferred:
		f.gap(Mismatch, 0)
	case f.status == following && h.on && h.mode != 0 && h.mode != f.nextMode:
		f.gap(StrayPacket, f.ip())
	case f.status == following && h.on:
		f.walkTo(h.ip)
	case f.tracking(), f.status == off && h.on:
		f.gap(StrayPacket, f.ip())
	}
	if h.on && f.status != following {
		f.applyHeader(h)
		f.emit(Enable, h.ip)
	}
}

// depart starts a segment from what its header says.
func (f *follower) depart(h header) {
	f.skippedTNT = false
	switch {
	case h.problem != 0:
		f.status = unsynced
		return
	case h.on:
		f.applyHeader(h)
		f.status, f.at = following, f.resolve(h.ip)
	default:
		f.applyHeader(h)
		f.status = off
	}
	if f.config.Detail == Timed && f.timer.now != 0 {
		f.emitTick()
	}
}

func (f *follower) applyHeader(h header) {
	if h.mode != 0 {
		f.nextMode = h.mode
	}
	if h.cr3 != 0 {
		f.cr3 = h.cr3
	}
	if h.on {
		f.refresh()
	}
}
