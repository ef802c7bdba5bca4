package remark

import (
	"encoding/binary"
	"errors"

	"github.com/backtrail/backtrail/abi"
)

// In an Arguments or Result remark, each value is a word. That of a string is its
// address; then come its length if it is Go's, a status word, and its bytes.
const (
	// MaxString is how many bytes of a string are logged.
	MaxString = 256
	// CutBit and UnreadableBit say why a string's bytes end. The status word's low bits count them.
	CutBit        = 62
	UnreadableBit = 63
)

// ErrUnreadable is why a logged string has no text.
var ErrUnreadable = errors.New("the program had no readable memory there")

func hasLength(l *abi.Location) bool { return l.Length.Size != 0 }

// AppendValues appends the words for values that were read from locations.
func AppendValues(words []uint64, locations []abi.Location, values []abi.Value) []uint64 {
	for i, v := range values {
		if words = append(words, v.Bits); v.Type != abi.Str {
			continue
		}
		text := []byte(v.Text[:min(len(v.Text), MaxString)])
		status := uint64(len(text))
		if hasLength(&locations[i]) {
			words = append(words, status)
		}
		if v.Err != nil || v.Null {
			status |= 1 << UnreadableBit
		} else if v.Truncated || len(text) < len(v.Text) {
			status |= 1 << CutBit
		}
		words = append(words, status)
		for text = append(text, make([]byte, -len(text)&7)...); len(text) > 0; text = text[8:] {
			words = append(words, binary.LittleEndian.Uint64(text))
		}
	}
	return words
}

// Values is the reverse of AppendValues. It reports false if the words don't fit.
func Values(dst []abi.Value, locations []abi.Location, words []uint64) ([]abi.Value, bool) {
	short := false
	next := func() (word uint64) {
		if short = short || len(words) == 0; !short {
			word, words = words[0], words[1:]
		}
		return word
	}
	for i := range locations {
		l := &locations[i]
		v := l.Value(next())
		if l.Type == abi.Str {
			var length uint64
			if hasLength(l) {
				length = next()
			}
			status := next()
			size := int(min(uint32(status), MaxString))
			text := make([]byte, 0, MaxString)
			for len(text) < size {
				text = binary.LittleEndian.AppendUint64(text, next())
			}
			v.Text, v.Truncated = string(text[:size]), status>>CutBit != 0 || uint64(size) < length
			if size == 0 && v.Truncated {
				if v.Truncated, v.Null = false, v.Bits == 0 && !hasLength(l); !v.Null {
					v.Err = ErrUnreadable
				}
			}
		}
		dst = append(dst, v)
	}
	return dst, !short && len(words) == 0
}
