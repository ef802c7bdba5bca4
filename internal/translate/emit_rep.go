package translate

import (
	"encoding/binary"

	"github.com/backtrail/backtrail/internal/remark"
)

// A remark that gives the rounds of a rep instruction ends in their number.
const (
	roundsSize = 2 * remark.PacketSize
	roundsAt   = roundsSize - 8
)

// rep emits a repeated string instruction, and logs by how much it has lowered rcx.
// All of the remark but that number is written first, so that it can be finished
// for a thread that stops midway.
func (e *emitter) rep(s *step) {
	e.settle()
	e.logConstant(remark.Append(nil, remark.Rounds, s.addr, 0)[:roundsAt])
	e.store(slotCount, rcx)
	if e.state.flags |= owesRounds; s.AddrSize == 4 {
		e.state.flags |= countsInECX
	}
	e.sync()
	e.emit(s.Bytes()...)
	e.state.pc = s.next
	if e.sync(); e.bare {
		return
	}
	e.spill(rax)
	e.load(rax, slotCount)
	// Subtracting would change the flags.
	e.emit(rexW, 0xf7, 0xd0)        // not rax
	e.emit(rexW, opLea, 0x04, 0x08) // lea rax, [rax+rcx]
	if s.AddrSize == 8 {
		e.emit(rexW)
	}
	e.emit(0xf7, 0xd0) // not rax, or eax
	e.logRegister(byte(roundsAt), rax)
	e.advance(byte(roundsSize))
	e.state.flags &^= owesRounds | countsInECX
	e.sync()
	e.unspill(rax)
}

// finishRounds completes the remark of a rep instruction that has left a count in rcx.
func (l *Log) finishRounds(left uint64, flags pointFlags) {
	rounds := l.slot(slotCount).Load() - left
	if flags&countsInECX != 0 {
		rounds = uint64(uint32(rounds))
	}
	l.commit(binary.LittleEndian.AppendUint64(l.memory[:l.cursor+roundsAt], rounds))
}
