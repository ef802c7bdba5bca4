package abi

import (
	"bytes"
	"math"
	"strconv"

	"github.com/backtrail/backtrail/internal/text"
)

// Value is an argument or a result.
type Value struct {
	Type Type
	// Null marks a C string whose pointer is null.
	Null bool
	// Truncated means that the string goes on beyond Text, or may do so.
	Truncated bool
	// Bits holds an integer extended to 64 bits as its type says, a pointer, the
	// address of a string, or the IEEE bits of a float or a double.
	Bits uint64
	// Text holds a string's bytes.
	Text string
	// Err says why the value is unreadable. Bits then means nothing, except that it
	// is not 0 for a string whose address could be read.
	Err error
}

// Float returns the value of a float or a double.
func (v Value) Float() float64 {
	if v.Type == Float32 {
		return float64(math.Float32frombits(uint32(v.Bits)))
	}
	return math.Float64frombits(v.Bits)
}

func (v Value) String() string { return string(v.AppendString(nil)) }

// AppendString appends the value for people: exact, and safe for a terminal.
func (v Value) AppendString(dst []byte) []byte {
	switch {
	case v.Err != nil && v.Type == Str && v.Bits != 0:
		return append(text.AppendHex(append(dst, "<unreadable at 0x"...), v.Bits), '>')
	case v.Err != nil:
		return append(dst, "<unreadable>"...)
	case v.Null:
		return append(dst, "NULL"...)
	case v.Type == Str && v.Truncated:
		return append(strconv.AppendQuote(dst, v.Text), "..."...)
	case v.Type == Str:
		return strconv.AppendQuote(dst, v.Text)
	case v.Type == Ptr:
		return text.AppendHex(append(dst, "0x"...), v.Bits)
	}
	return v.appendNumber(dst)
}

// AppendJSON appends the value as JSON. Numbers are exact, and pointers are "0x…".
// NaN and the infinities are "NaN", "Infinity" and "-Infinity". A null string is
// null, a truncated one ends in "…", and bytes that are not UTF-8 become U+FFFD.
// What could not be read is {"unreadable": REASON}.
func (v Value) AppendJSON(dst []byte) []byte {
	switch {
	case v.Err != nil:
		return append(text.AppendJSONString(append(dst, `{"unreadable":`...), v.Err.Error()), '}')
	case v.Null:
		return append(dst, "null"...)
	case v.Type == Str && v.Truncated:
		return text.AppendJSONString(dst, v.Text+"…")
	case v.Type == Str:
		return text.AppendJSONString(dst, v.Text)
	case v.Type == Ptr:
		return text.AppendJSONAddr(dst, v.Bits)
	case v.Type.isFloat() && (math.IsNaN(v.Float()) || math.IsInf(v.Float(), 0)):
		return append(v.appendNumber(append(dst, '"')), '"')
	}
	return v.appendNumber(dst)
}

// MarshalJSON implements [encoding/json.Marshaler] by [Value.AppendJSON].
func (v Value) MarshalJSON() ([]byte, error) { return v.AppendJSON(nil), nil }

func (v Value) appendNumber(dst []byte) []byte {
	switch {
	case v.Type.isFloat():
		return appendFloat(dst, v.Float(), 8*v.Type.facts().size)
	case v.Type == Bool:
		return strconv.AppendBool(dst, v.Bits != 0)
	case v.Type.facts().signed:
		return strconv.AppendInt(dst, int64(v.Bits), 10)
	}
	return strconv.AppendUint(dst, v.Bits, 10)
}

// appendFloat writes the fewest digits that read back as f. They never look like an
// integer, which some JSON readers would take digit for digit.
func appendFloat(dst []byte, f float64, bits int) []byte {
	switch abs := math.Abs(f); {
	case math.IsNaN(f):
		return append(dst, "NaN"...)
	case math.IsInf(f, 1):
		return append(dst, "Infinity"...)
	case math.IsInf(f, -1):
		return append(dst, "-Infinity"...)
	case abs != 0 && (abs < 1e-5 || abs >= 1e16):
		return strconv.AppendFloat(dst, f, 'e', -1, bits)
	}
	start := len(dst)
	if dst = strconv.AppendFloat(dst, f, 'f', -1, bits); bytes.IndexByte(dst[start:], '.') < 0 {
		dst = append(dst, ".0"...)
	}
	return dst
}
