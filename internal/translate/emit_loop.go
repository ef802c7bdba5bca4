package translate

import (
	"github.com/backtrail/backtrail/internal/remark"
	"github.com/backtrail/backtrail/pt/packet"
	"github.com/backtrail/backtrail/x86"
)

// idlePauses makes a round of a loop that does nothing last about a microsecond.
// At full speed, waiting in one would log gigabytes a second.
const idlePauses = 32

// loopBranch emits a direct branch of a branchless loop, and logs that it ran. It ends the block.
func (e *emitter) loopBranch(s *step, idle bool) {
	e.settle()
	for i := 0; idle && i < idlePauses; i++ {
		e.emit(0xf3, 0x90) // pause
	}
	packets := loopPackets(s.addr, s.next)
	e.logConstant(packets)
	if s.Op == x86.OpCall {
		// Until the packets count, the push doesn't either.
		e.spill(rsp)
		e.pushReturn(s)
	}
	e.advance(byte(len(packets)))
	e.state = clean(s.next)
	e.sync()
	kind := checkedEntry
	if e.passes(s.next) {
		kind = passEntry
	}
	e.link(s.next, kind, opJmp)
}

// loopPackets returns what leads a decoder over one direct branch: see docs/format.md.
func loopPackets(from, to uint64) (packets []byte) {
	if from == to {
		return remark.Append(nil, remark.SelfBranch, from)
	}
	last := ^from // no bit of an earlier address is relied on
	for _, ip := range [...]uint64{from, to} {
		packets, _ = packet.Append(packets, packet.NewIP(packet.FUP, ip, last)) // all fields are in range
		packets, _ = packet.Append(packets, packet.NewIP(packet.TIP, ip, ip))
		last = ip
	}
	return packets
}

// logConstant writes at least four bytes beyond the cursor, with no use of a register.
func (e *emitter) logConstant(data []byte) {
	if e.bare { // alignment may be checked
		for i, b := range data {
			e.logByte(int8(i), b)
		}
		return
	}
	for i := 0; i < len(data); i += 4 {
		at := min(i, len(data)-4)
		e.emit(0x41, 0xc7, 0x43, byte(at)) // mov dword [r11+at], …
		e.emit(data[at : at+4]...)
	}
}
