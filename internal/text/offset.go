package text

import (
	"strconv"
	"strings"
)

// ParseHex insists on 0x, since a bare number could be meant as either base.
func ParseHex(s string) (value uint64, ok bool) {
	digits, ok := strings.CutPrefix(strings.ToLower(s), "0x")
	value, err := strconv.ParseUint(digits, 16, 64)
	return value, ok && err == nil
}

// ParseAddress reads hex with or without 0x, as listings print addresses.
func ParseAddress(s string) (addr uint64, ok bool) {
	if addr, ok = ParseHex(s); ok {
		return addr, true
	}
	return ParseHex("0x" + s)
}

// CutOffset splits NAME+0xOFFSET. The name may hold a plus itself, as libstdc++ does.
func CutOffset(s string) (name string, offset uint64, ok bool) {
	plus := strings.LastIndexByte(s, '+')
	if offset, ok = ParseHex(s[plus+1:]); !ok || plus <= 0 {
		return "", 0, false
	}
	return s[:plus], offset, true
}
