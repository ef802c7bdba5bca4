// Package pttest makes Intel PT traces for tests.
package pttest

import (
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"

	"github.com/backtrail/backtrail/pt/packet"
)

// Hex returns the bytes that s spells, spaces aside. It panics if s is not hex.
func Hex(s string) []byte {
	b, err := hex.DecodeString(strings.Join(strings.Fields(s), ""))
	if err != nil {
		panic(err)
	}
	return b
}

// Script encodes packets that are written as KIND or KIND:HEX, as in
// "psb psbend tip_pge:1000 tnt:TTN tip_pgd". It panics if one is wrong.
//
// Beyond the packet kinds, there are exec:BITS, tsx:BITS, raw:BYTES, and
// start:ADDR for a whole PSB header. A kind that ends in + has its IP flag set.
func Script(script string) (trace []byte) {
	for word := range strings.FieldsSeq(script) {
		name, argument, _ := strings.Cut(word, ":")
		switch name {
		case "raw":
			trace = append(trace, Hex(argument)...)
		case "start":
			trace = append(trace, Script("psb exec:64 fup:"+argument+" psbend")...)
		default:
			trace = mustAppend(trace, parse(name, argument))
		}
	}
	return trace
}

func parse(name, argument string) (p packet.Packet) {
	if name == "tnt" {
		p = packet.Packet{Kind: packet.TNT8, Count: uint16(len(argument))}
		if p.Count > packet.MaxTNT8 {
			p.Kind = packet.TNT64
		}
		for _, outcome := range argument {
			p.Payload = p.Payload<<1 | uint64(strings.IndexRune("NT", outcome))
		}
		return p
	}
	if argument != "" {
		var err error
		if p.Payload, err = strconv.ParseUint(argument, 16, 64); err != nil {
			panic(err)
		}
	}
	if plain, ok := strings.CutSuffix(name, "+"); ok {
		name, p.Flags = plain, packet.HasIP
	}
	switch name {
	case "exec":
		p.Kind, p.Payload = packet.Mode, map[string]uint64{"16": packet.Exec16, "32": packet.Exec32, "64": packet.Exec64}[argument]
		return p
	case "tsx":
		p.Kind, p.Type = packet.Mode, packet.LeafTSX
		return p
	case "ptw":
		p.Count = 8
	}
	for p.Kind.String() != name {
		if p.Kind++; p.Kind == 0 {
			panic(fmt.Sprintf("unknown packet %q", name))
		}
	}
	if p.Kind.CarriesIP() && argument != "" {
		p.Compression = packet.Full
	}
	return p
}

func mustAppend(trace []byte, p packet.Packet) []byte {
	trace, err := packet.Append(trace, p)
	if err != nil {
		panic(err)
	}
	return trace
}
