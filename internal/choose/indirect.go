package choose

import (
	"slices"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/innards"
	"github.com/backtrail/backtrail/x86"
)

// Entries returns where calls of an x86-64 function arrive. For a GNU indirect
// function, those are all the variants whose address its resolver takes.
func (b *Binary) Entries(function image.Symbol) (addrs []uint64) {
	if b.resolvers == nil {
		b.resolvers = append(innards.Of(b.File).Resolvers(), ^uint64(0))
	}
	if _, indirect := slices.BinarySearch(b.resolvers, function.Start); !indirect || function.End == function.Start {
		return []uint64{function.Start}
	}
	const lea, movImmediate = 0x8d, 0xb8
	var inst x86.Inst
	code := b.Code(function.Start, function.End)
	for at := 0; x86.Decode(code[at:], x86.Mode64, &inst) == nil; at += int(inst.Len) {
		target, relative := inst.RIPTarget(function.Start + uint64(at))
		if !relative {
			target = uint64(inst.Imm)
		}
		takesAddress := inst.Map == 0 && (relative && inst.Opcode == lea || inst.Opcode&^7 == movImmediate && b.File.Base() != 0)
		if _, isCode := b.Offset(target); takesAddress && isCode && !slices.Contains(addrs, target) {
			addrs = append(addrs, target)
		}
	}
	return addrs
}
