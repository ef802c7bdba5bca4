package profile

import (
	"math/bits"

	"github.com/backtrail/backtrail/abi"
)

// Entries of a register table that are no DWARF number.
const (
	regPC     abi.Reg = 0xfe
	regUnused abi.Reg = 0xff
)

// perfRegs gives the DWARF number of each register in the kernel's perf_regs.h.
var perfRegs = [...][]abi.Reg{
	abi.AMD64: {
		0, 3, 2, 1, 4, 5, 6, 7, regPC,
		regUnused, regUnused, regUnused, regUnused, regUnused, regUnused, regUnused, // flags and segments
		8, 9, 10, 11, 12, 13, 14, 15,
	},
	abi.I386: {0, 3, 1, 2, 6, 7, 5, 4, regPC},
	abi.ARM64: {
		0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15,
		16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31, regPC,
	},
	abi.S390X: s390PerfRegs,
	abi.S390:  s390PerfRegs,
}

var s390PerfRegs = []abi.Reg{
	0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15,
	16, 20, 17, 21, 18, 22, 19, 23, 24, 28, 25, 29, 26, 30, 27, 31, // f0 to f15
	regUnused, regPC,
}

// archOf returns the target of a sample taken on a machine, which is named as by
// uname or by Go.
func archOf(machine string, is32Bit bool) abi.Arch {
	var wide, narrow abi.Arch
	switch machine {
	case "x86_64", "amd64", "i386", "i486", "i586", "i686", "386":
		wide, narrow = abi.AMD64, abi.I386
	case "aarch64", "arm64":
		wide = abi.ARM64
	case "s390x":
		wide, narrow = abi.S390X, abi.S390
	}
	if is32Bit {
		return narrow
	}
	return wide
}

// regsMask returns the registers that unwinding may need.
func regsMask(arch abi.Arch) (mask uint64) {
	for i, reg := range perfRegs[arch] {
		if reg != regUnused {
			mask |= 1 << i
		}
	}
	return mask
}

// loadState fills state from a value for each bit in mask. It reports whether
// those include the program counter and the stack pointer.
func loadState(state *abi.State, arch abi.Arch, mask uint64, values []uint64) bool {
	*state = abi.State{Arch: arch}
	table, hasPC := perfRegs[arch], false
	for _, value := range values {
		i := bits.TrailingZeros64(mask)
		if mask &= mask - 1; i >= len(table) {
			break
		}
		switch {
		case arch == abi.S390 && table[i] >= 16 && table[i] != regPC:
			value >>= 32 // compilers use the upper half of a floating-point register
		case arch == abi.S390 && table[i] == regPC:
			value &= 1<<31 - 1
		case arch.WordSize() == 4:
			value &= 1<<32 - 1
		}
		if table[i] == regPC {
			state.PC, hasPC = value, true
		}
		state.Set(table[i], value)
	}
	_, hasSP := state.Get(arch.SP())
	return hasPC && hasSP
}
