// Package regs gathers and prints all of a thread's registers, on any host.
package regs

import (
	"encoding/hex"
	"slices"
)

type kind uint8

const (
	scalar   kind = iota // an integer, an address or flags
	vector               // shown whole, or in lanes
	extended             // an x87 register that holds a number
	emptyX87             // one that the tag word calls empty
	double               // s390's floating-point registers
	blob                 // wide, and without lanes
)

// A register is one register's value.
type register struct {
	name string
	kind kind
	// group is the heading that it is printed under.
	group string
	// value starts with the most significant byte.
	value []byte
	// lanesFromTop says that lane 0 is the most significant, as on s390.
	lanesFromTop bool
	// widens names the register that is this one's low part, if there is one.
	widens string
}

// The groups.
const (
	generalGroup = "general"
	floatGroup   = "floating point"
	vectorGroup  = "vector"
	otherGroup   = "other"
	ptGroup      = "Intel PT"
)

// fromLittleEndian makes a register of bytes that start with the least significant.
func fromLittleEndian(name string, k kind, group string, value []byte) register {
	value = slices.Clone(value)
	slices.Reverse(value)
	return register{name: name, kind: k, group: group, value: value}
}

func isZero(value []byte) bool {
	return !slices.ContainsFunc(value, func(b byte) bool { return b != 0 })
}

// digits returns the value in hex, at its full width.
func (r *register) digits() string { return "0x" + hex.EncodeToString(r.value) }

// bits returns a value of at most 8 bytes.
func bits(value []byte) (n uint64) {
	for _, b := range value {
		n = n<<8 | uint64(b)
	}
	return n
}
