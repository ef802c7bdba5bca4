package pt

import (
	"math"
	"math/bits"

	"github.com/backtrail/backtrail/pt/packet"
)

// Clock relates the processor's clocks to the time stamp counter. Without it,
// time comes from TSC packets and from CYC packets calibrated against those.
type Clock struct {
	// The counter ticks TSCTicks times while the crystal ticks CrystalTicks
	// times (CPUID leaf 0x15, EBX and EAX). MTC packets need both.
	TSCTicks, CrystalTicks uint32
	// MTCShift is the lowest crystal bit in an MTC packet: IA32_RTIT_CTL.MTCFreq.
	MTCShift uint8
	// NominalRatio is the core:bus ratio at which a cycle is one counter tick.
	NominalRatio uint8
}

// fractionBits is the precision of cycle lengths.
const fractionBits = 20

// timer estimates the time stamp counter from timing packets.
type timer struct {
	Clock
	now       uint64 // 0 until the first TSC
	reference uint64

	// The crystal clock, valid after a TMA.
	crystalBits uint8  // how many low bits of crystal are known
	crystal     uint32 // at the last TMA or MTC
	origin      uint64 // TSC at the crystal's last tick before the TMA
	elapsed     uint64 // crystal ticks since then

	// The cycle counter.
	cycleLength uint64 // in TSC ticks, with fractionBits; 0 if unknown
	ratioKnown  bool   // cycleLength comes from CBR and needs no measuring
	cycleBase   uint64 // TSC from which cycles are counted
	cycles      uint64
	measurable  bool // no cycles since cycleBase can have been lost
}

func (t *timer) update(p *packet.Packet) {
	switch p.Kind {
	case packet.TSC:
		t.setTSC(p.Payload)
	case packet.TMA:
		if t.now != 0 && p.Flags&packet.Corrupt == 0 {
			t.crystal, t.crystalBits = uint32(p.Payload), 16
			t.origin, t.elapsed = t.cycleBase-uint64(p.Count), 0
		}
	case packet.MTC:
		t.addMTC(uint8(p.Payload))
	case packet.CYC:
		t.addCycles(p.Payload)
	case packet.CBR:
		if t.NominalRatio != 0 && p.Payload != 0 {
			t.settle()
			t.cycleLength, t.ratioKnown = uint64(t.NominalRatio)<<fractionBits/p.Payload, true
		}
	}
}

func (t *timer) setTSC(low uint64) {
	const period = 1 << 56
	tsc := t.reference&^(period-1) | low
	switch distance := int64(tsc - t.reference); {
	case t.reference == 0:
	case distance > period/2 && tsc >= period:
		tsc -= period
	case distance < -period/2:
		tsc += period
	}
	// Between two MTCs is too short to measure well, so a TSC calibrates only without them.
	if t.crystalBits == 0 || t.CrystalTicks == 0 {
		t.measure(tsc)
	}
	t.now, t.reference, t.crystalBits = tsc, tsc, 0
	t.cycleBase, t.cycles, t.measurable = tsc, 0, true
}

func (t *timer) addMTC(payload uint8) {
	if t.crystalBits == 0 || t.CrystalTicks == 0 {
		return
	}
	// A TMA may give fewer bits than an MTC; then only those can be compared.
	shift := t.MTCShift & 15
	crystal := uint32(payload) << shift
	t.elapsed += uint64((crystal - t.crystal) & (1<<min(t.crystalBits, shift+8) - 1))
	t.crystal, t.crystalBits = crystal, shift+8
	t.now = t.origin + t.elapsed*uint64(t.TSCTicks)/uint64(t.CrystalTicks)
	// With no CYC since the last MTC, the next one's count reaches back to that.
	if t.cycles != 0 {
		t.measure(t.now)
		t.cycleBase, t.cycles, t.measurable = t.now, 0, true
	}
}

func (t *timer) addCycles(n uint64) {
	t.cycles = addCapped(t.cycles, n)
	if t.now != 0 {
		t.now = max(t.now, t.cycleTime())
	}
}

func (t *timer) cycleTime() uint64 {
	high, low := bits.Mul64(t.cycles, t.cycleLength)
	if high>>fractionBits != 0 {
		return math.MaxUint64
	}
	return addCapped(t.cycleBase, high<<(64-fractionBits)|low>>fractionBits)
}

// addCapped never wraps, so that CYC packets give the same time one by one and added up.
func addCapped(a, b uint64) uint64 {
	sum, carry := bits.Add64(a, b, 0)
	return sum | -carry
}

// measure calibrates cycles against a known time.
func (t *timer) measure(tsc uint64) {
	if t.measurable && !t.ratioKnown && t.cycles != 0 && tsc > t.cycleBase {
		t.cycleLength = (tsc - t.cycleBase) << fractionBits / t.cycles
	}
}

// settle banks the cycles so far, before their length changes.
func (t *timer) settle() {
	t.cycleBase, t.cycles = t.cycleTime(), 0
}

// lostCycles notes that the cycle count has a hole, and so can't calibrate.
func (t *timer) lostCycles() { t.measurable = false }
