package regs

import (
	"fmt"
	"math/big"
	"slices"

	"github.com/backtrail/backtrail/abi"
)

// Lanes says how to split vector registers. The zero value leaves them whole.
type Lanes struct {
	of     abi.Type
	size   int
	signed bool
}

var laneFormats = map[string]Lanes{
	"hex": {},
	"s8":  {abi.S8, 1, true}, "u8": {abi.U8, 1, false},
	"s16": {abi.S16, 2, true}, "u16": {abi.U16, 2, false},
	"s32": {abi.S32, 4, true}, "u32": {abi.U32, 4, false},
	"s64": {abi.S64, 8, true}, "u64": {abi.U64, 8, false},
	"float": {abi.Float32, 4, false}, "double": {abi.Float64, 8, false},
}

// LaneNames lists what [ParseLanes] takes.
const LaneNames = "hex, s8, u8, s16, u16, s32, u32, s64, u64, float or double"

// ParseLanes returns the format that has the name.
func ParseLanes(name string) (Lanes, error) {
	lanes, ok := laneFormats[name]
	if !ok {
		return Lanes{}, fmt.Errorf("unknown vector format %q: choose %s", name, LaneNames)
	}
	return lanes, nil
}

// split returns a register's lanes, from lane 0 on: the order they have in memory.
func (l Lanes) split(r *register) []abi.Value {
	var values []abi.Value
	for lane := range slices.Chunk(r.value, l.size) {
		n := bits(lane)
		if unused := 64 - 8*l.size; l.signed {
			n = uint64(int64(n<<unused) >> unused)
		}
		values = append(values, abi.Value{Type: l.of, Bits: n})
	}
	if !r.lanesFromTop {
		slices.Reverse(values)
	}
	return values
}

// number returns what a floating-point register holds, in the fewest digits that
// tell it from its neighbours.
func (r *register) number() string {
	if r.kind == double {
		return abi.Value{Type: abi.Float64, Bits: bits(r.value)}.String()
	}
	const maxExponent, bias, integerBit = 0x7fff, 16383, 1 << 63
	exponent, mantissa := int(bits(r.value[:2])&maxExponent), bits(r.value[2:])
	sign := ""
	if r.value[0]&0x80 != 0 {
		sign = "-"
	}
	switch {
	case exponent != 0 && mantissa&integerBit == 0:
		return "invalid" // an unnormal, which the processor refuses
	case exponent == maxExponent && mantissa == integerBit:
		return sign + "Infinity"
	case exponent == maxExponent:
		return "NaN"
	}
	f := new(big.Float).SetUint64(mantissa)
	f.SetMantExp(f, max(exponent, 1)-bias-63)
	if f.IsInt() && exponent < bias+64 {
		return sign + f.Text('f', 0)
	}
	return sign + f.Text('g', -1)
}
