// Package xsave reads and writes XSAVE areas: an x86 thread's floating-point,
// vector and other extended state, as cores, ptrace and signal frames hold it.
//
// A [Layout] says where each [Component] lies, which differs between vendors.
// [Parse] turns an area into a [State], whose registers have names. All of that
// works on any host; only [Host] and [Buffer] need an x86 processor.
package xsave

import (
	"fmt"
	"iter"
	"math/bits"
	"strings"
)

// A Component is a group of registers that is saved as one. Its number is its
// bit in a [Mask].
type Component uint8

// The components.
const (
	X87 Component = iota
	SSE
	AVX
	MPXBounds
	MPXConfig
	Opmask
	ZMMHi256
	Hi16ZMM
	PT
	PKRU
	PASID
	CETUser
	CETSupervisor
	HDC
	UINTR
	LBR
	HWP
	TileConfig
	TileData
	APX

	numComponents = 63
	firstExtended = AVX
)

// architecture holds what is the same on every processor. size is what those
// built so far reserve, and used is how much of that the registers fill.
var architecture = [numComponents]struct {
	name       string
	size, used int
}{
	X87:           {"x87", 160, 160},
	SSE:           {"sse", 256, 256},
	AVX:           {"avx", 256, 256},
	MPXBounds:     {"mpx_bounds", 64, 64},
	MPXConfig:     {"mpx_config", 64, 16},
	Opmask:        {"opmask", 64, 64},
	ZMMHi256:      {"zmm_hi256", 512, 512},
	Hi16ZMM:       {"hi16_zmm", 1024, 1024},
	PT:            {"pt", 128, 72},
	PKRU:          {"pkru", 8, 4},
	PASID:         {"pasid", 8, 8},
	CETUser:       {"cet_user", 16, 16},
	CETSupervisor: {"cet_supervisor", 24, 24},
	HDC:           {"hdc", 8, 8},
	UINTR:         {"uintr", 48, 48},
	LBR:           {"lbr", 808, 40},
	HWP:           {"hwp", 8, 8},
	TileConfig:    {"tile_config", 64, 64},
	TileData:      {"tile_data", 8192, 8192},
	APX:           {"apx", 128, 128},
}

const (
	legacyMask     Mask = 1<<X87 | 1<<SSE
	knownMask      Mask = 1<<(APX+1) - 1
	supervisorMask Mask = 1<<PT | 1<<PASID | 1<<CETUser | 1<<CETSupervisor | 1<<HDC | 1<<UINTR | 1<<LBR | 1<<HWP
	alignedMask    Mask = 1<<TileConfig | 1<<TileData
)

func (c Component) String() string {
	if knownMask.Has(c) {
		return architecture[c].name
	}
	return fmt.Sprintf("component%d", uint8(c))
}

// A Mask is a set of components, as in XCR0, IA32_XSS and an area's header.
type Mask uint64

// Has says whether c is in the set.
func (m Mask) Has(c Component) bool { return c < numComponents && m>>c&1 != 0 }

// All yields the components in order.
func (m Mask) All() iter.Seq[Component] {
	return func(yield func(Component) bool) {
		for rest := uint64(m) &^ compactedBit; rest != 0; rest &= rest - 1 {
			if !yield(Component(bits.TrailingZeros64(rest))) {
				return
			}
		}
	}
}

// String lists the components: "x87 sse avx", or "none".
func (m Mask) String() string {
	var names []string
	for c := range m.All() {
		names = append(names, c.String())
	}
	if names == nil {
		return "none"
	}
	return strings.Join(names, " ")
}
