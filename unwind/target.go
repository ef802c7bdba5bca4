package unwind

import (
	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/x86"
)

// target is what differs between machines.
type target struct {
	arch        abi.Arch
	word        uint64
	sp, fp      abi.Reg
	link        abi.Reg  // where a call leaves the return address, if not on the stack
	mode        x86.Mode // 0 for other machines
	addressMask uint64
	saveArea    uint64 // how far the CFA lies above the caller's stack pointer
	redZone     uint64 // how much below the stack pointer is safe from signals
}

func targetOf(arch abi.Arch) target {
	t := target{arch: arch, word: uint64(arch.WordSize()), sp: arch.SP(), fp: arch.FP(), addressMask: 1<<64 - 1}
	switch arch {
	case abi.AMD64:
		t.mode, t.redZone = x86.Mode64, 128
	case abi.I386:
		t.mode, t.addressMask = x86.Mode32, 1<<32-1
	case abi.ARM64:
		t.link = 30
	case abi.S390X:
		t.link, t.saveArea = 14, 160
	case abi.S390:
		t.link, t.saveArea, t.addressMask = 14, 96, 1<<31-1 // bit 31 gives the addressing mode
	}
	return t
}

func (t *target) isX86() bool { return t.mode != 0 }

func (t *target) isS390() bool { return t.saveArea != 0 }

// wrap cuts a value to the word size.
func (t *target) wrap(value uint64) uint64 { return value & (1<<(8*t.word) - 1) }

// unsignedBits returns the bits of an arm64 address that pointer authentication
// leaves alone. How many there are depends on the kernel, and shows in where it
// put the stack and the libraries.
func unsignedBits(space *image.Space, sp uint64) uint64 {
	const widest = 52
	for _, bits := range [...]uint{36, 39, 42, 47, 48} {
		if sp>>bits == 0 && !space.Overlaps(1<<bits, 1<<widest) {
			return 1<<bits - 1
		}
	}
	return 1<<widest - 1
}
