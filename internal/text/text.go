// Package text formats numbers and untrusted strings for output, and reads such numbers back.
package text

import (
	"math/bits"
	"slices"
	"strconv"
	"unicode/utf8"
)

const hexDigits = "0123456789abcdef"

// Printable makes s safe for a terminal: control characters, escape codes,
// invisible formatting and invalid UTF-8 become visible escapes such as \x1b.
// It does not allocate when s is clean.
func Printable(s string) string {
	var out []byte
	copied := 0
	for i := 0; i < len(s); {
		if c := s[i]; ' ' <= c && c <= '~' {
			i++
			continue
		}
		r, n := utf8.DecodeRuneInString(s[i:])
		if n == 1 || !strconv.IsGraphic(r) {
			quoted := strconv.QuoteToASCII(s[i : i+n])
			out = append(append(out, s[copied:i]...), quoted[1:len(quoted)-1]...)
			copied = i + n
		}
		i += n
	}
	if out == nil {
		return s
	}
	return string(append(out, s[copied:]...))
}

// AppendJSONString appends s as a quoted JSON string that is also safe for a
// terminal. JSON cannot hold invalid UTF-8, so each such byte becomes U+FFFD.
func AppendJSONString(dst []byte, s string) []byte {
	dst = append(dst, '"')
	copied := 0
	for i := 0; i < len(s); {
		c := s[i]
		if ' ' <= c && c <= '~' && c != '"' && c != '\\' {
			i++
			continue
		}
		r, n := utf8.DecodeRuneInString(s[i:])
		if n > 1 && (r > 0xffff || strconv.IsGraphic(r)) {
			i += n
			continue
		}
		dst = append(dst, s[copied:i]...)
		switch c {
		case '"', '\\':
			dst = append(dst, '\\', c)
		case '\n':
			dst = append(dst, '\\', 'n')
		case '\t':
			dst = append(dst, '\\', 't')
		default:
			dst = append(dst, '\\', 'u', hexDigits[r>>12], hexDigits[r>>8&15], hexDigits[r>>4&15], hexDigits[r&15])
		}
		i += n
		copied = i
	}
	return append(append(dst, s[copied:]...), '"')
}

// AppendHex appends v in lower-case hex, with no prefix or padding.
func AppendHex(dst []byte, v uint64) []byte {
	n := (bits.Len64(v|1) + 3) / 4
	dst = slices.Grow(dst, n)[:len(dst)+n]
	digits := dst[len(dst)-n:]
	for i := len(digits) - 1; i >= 0; i-- {
		digits[i] = hexDigits[v&15]
		v >>= 4
	}
	return dst
}

// AppendJSONAddr appends v as the JSON string "0x…".
func AppendJSONAddr(dst []byte, v uint64) []byte {
	return append(AppendHex(append(dst, '"', '0', 'x'), v), '"')
}

// Count formats n with thousands separators: 1,234,567.
func Count(n uint64) string {
	digits := strconv.FormatUint(n, 10)
	out := make([]byte, 0, len("18,446,744,073,709,551,615"))
	for i := range len(digits) {
		if i > 0 && (len(digits)-i)%3 == 0 {
			out = append(out, ',')
		}
		out = append(out, digits[i])
	}
	return string(out)
}

// Counted returns a number and its noun, as in "1 call" or "1,000 calls".
func Counted(n uint64, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return Count(n) + " " + noun
}
