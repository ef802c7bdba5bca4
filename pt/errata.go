package pt

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/backtrail/backtrail/pt/packet"
)

// CPU identifies an Intel processor. The zero value is an unknown one.
type CPU struct {
	Family, Model, Stepping uint16
}

// ParseCPU parses FAMILY/MODEL[/STEPPING], in decimal or with 0x in hex.
func ParseCPU(s string) (CPU, error) {
	var numbers [3]uint16
	parts := strings.Split(s, "/")
	bad := fmt.Errorf("%q is not FAMILY/MODEL[/STEPPING], such as 6/85/4", s)
	if len(parts) < 2 || len(parts) > len(numbers) {
		return CPU{}, bad
	}
	for i, part := range parts {
		base := 10
		if digits, ok := strings.CutPrefix(strings.ToLower(part), "0x"); ok {
			part, base = digits, 16
		}
		n, err := strconv.ParseUint(part, base, 16)
		if err != nil {
			return CPU{}, bad
		}
		numbers[i] = uint16(n)
	}
	return CPU{numbers[0], numbers[1], numbers[2]}, nil
}

// errata is a set of processor bugs whose workarounds could hide damage on a
// processor that lacks them. BDM70, SKD010, APL11, APL12 and SKL168 are not
// here: their packets can mean nothing else, so they are always handled.
type errata uint8

const (
	bdm64  errata = 1 << iota // the branch just before a transaction aborts may be logged wrongly
	skd007                    // an OVF may overwrite the second byte of a CYC
	skd022                    // a VM entry that stops tracing may send a FUP
	skl014                    // a direct branch out of the filtered range may omit its target
	skz84                     // a guest's TMA may be corrupt

	allErrata = bdm64 | skd007 | skd022 | skl014 | skz84
)

// family6Errata lists the models of family 6 by generation.
var family6Errata = []struct {
	errata errata
	models []uint16
}{
	{bdm64, []uint16{61, 71, 79, 86}},                                                   // Broadwell
	{skd007 | skd022 | skl014, []uint16{78, 94, 142, 158, 165, 166}},                    // Skylake to Comet Lake
	{skd022 | skl014 | skz84, []uint16{85, 106, 108}},                                   // Skylake to Ice Lake servers
	{skd022 | skl014, []uint16{102, 125, 126, 140, 141, 167, 168}},                      // Cannon Lake to Rocket Lake
	{skd022 | skz84, []uint16{143, 173, 174, 207}},                                      // Sapphire to Granite Rapids
	{skd022, []uint16{151, 154, 170, 172, 181, 183, 186, 189, 191, 197, 198, 204, 213}}, // hybrid cores
	{0, []uint16{92, 95, 122, 134, 150, 156, 175, 182, 221}},                            // Atom
}

// errata returns the processor's bugs. One that is not listed may have any.
func (c CPU) errata() errata {
	for _, generation := range family6Errata {
		if c.Family == 6 && slices.Contains(generation.models, c.Model) {
			return generation.errata
		}
	}
	return allErrata
}

func (e errata) has(erratum errata) bool { return e&erratum != 0 }

func (e errata) packetDecoder() packet.Decoder {
	return packet.Decoder{SKD007: e.has(skd007), SKZ84: e.has(skz84)}
}
