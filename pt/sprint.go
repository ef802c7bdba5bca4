package pt

import (
	"encoding/binary"
	"math/bits"

	"github.com/backtrail/backtrail/pt/packet"
)

var le = binary.LittleEndian

// The first bytes of packets. Those with an address have its form in the top three bits.
const (
	opMask    = 0x1f
	opTIP     = 0x0d
	opEnable  = 0x11
	opDisable = 0x01
	opFUP     = 0x1d
	opMTC     = 0x59

	longestTIP = 9
)

// skipPadding returns the index of the first byte from i on that is no PAD packet.
func skipPadding(data []byte, i int) int {
	for ; i+8 <= len(data); i += 8 {
		if word := le.Uint64(data[i:]); word != 0 {
			return i + bits.TrailingZeros64(word)/8
		}
	}
	for i < len(data) && data[i] == 0 {
		i++
	}
	return i
}

// ipForm gives the bits that a packet keeps of the last address, those of its
// payload, the one to extend, and the packet's size.
type ipForm struct{ keep, payload, sign, size uint64 }

// Forms without a size are left to the general path.
var ipForms = [8]ipForm{
	packet.Update16: {^uint64(1<<16 - 1), 1<<16 - 1, 0, 3},
	packet.Update32: {^uint64(1<<32 - 1), 1<<32 - 1, 0, 5},
	packet.Extend48: {0, 1<<48 - 1, 1 << 47, 7},
	packet.Update48: {^uint64(1<<48 - 1), 1<<48 - 1, 0, 7},
	packet.Full:     {0, 1<<64 - 1, 0, 9},
}

func (form *ipForm) read(payload []byte, last uint64) uint64 {
	return last&form.keep | (le.Uint64(payload)&form.payload ^ form.sign - form.sign)
}

// sprint handles the common packets from index i on, exactly as handle would: a
// window or a phrase at a time if it can, or else one by one. It returns the index of the
// first packet that it leaves to handle.
func (f *follower) sprint(data []byte, i int, base int64) int {
	for {
		var hash uint64
		i, hash = f.takeLeaps(data, i)
		limit := min(i+f.graph.leaps.distance(), len(data)-longestTIP+1)
		if i >= limit {
			return i
		}
		if hash != 0 && f.graph.sightings.note(hash, leapSightings) && f.graph.leaps.hasRoom(hash) {
			i = f.learnLeap(data, i)
		}
		for {
			if f.unfinished == 0 {
				f.expectCycles()
				i = f.takeHops(data, i, limit, base)
			}
			if f.cycles.count != 0 {
				f.applyCycles(base)
			}
			if i >= limit {
				break
			}
			next := f.takeOther(data, i, base)
			if next == i || f.status != following {
				return next
			}
			i = next
		}
	}
}

// takeOther handles what is common but too much for takeSteps. It returns i for anything else.
func (f *follower) takeOther(data []byte, i int, base int64) int {
	f.offset = base + int64(i)
	before := f.timer.now
	switch op := data[i]; {
	case f.unfinished != 0:
		o := f.unfinished.outcomes()
		f.unfinished = 0
		f.followOutcomes(o)
		return i + 1
	case op&opMask == opDisable:
		if next := f.takeCallOut(data, i, base); next != i {
			return next
		}
		return f.takePause(data, i, base)
	case op == opMTC:
		f.timer.addMTC(data[i+1])
		i += 2
	case op&3 == 3:
		cycles, size := shortCYC(data[i:])
		if i += size; size != 0 {
			f.timer.addCycles(cycles)
		}
	}
	f.passTime(before)
	return i
}
