package perfevent

import (
	"math/bits"

	"golang.org/x/sys/cpu"
)

// BitBuildID asks for build IDs in MMAP2 records. Package unix has the other bits.
const BitBuildID = 1 << 34

// nativeBits lays out perf_event_attr's flags, which are C bit fields: a
// big-endian machine fills those from the top.
func nativeBits(flags uint64) uint64 {
	if !cpu.IsBigEndian {
		return flags
	}
	const preciseIP = 15 // the one field of two bits, which keep their order
	if pair := flags >> preciseIP & 3; pair == 1 || pair == 2 {
		flags ^= 3 << preciseIP
	}
	return bits.Reverse64(flags)
}
