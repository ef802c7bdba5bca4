package flow

import (
	"encoding/binary"
	"slices"

	"github.com/backtrail/backtrail/x86"
)

const maxCases = 1 << 14

// destination returns what the machine knows of where an indirect jump leads.
func (g *graph) destination(s *state, inst *x86.Inst, next uint32) value {
	if inst.ModRM >= 0xc0 {
		return s.get(inst.RM())
	}
	if where := g.effective(s, inst, next); where.kind == indexed {
		return value{n: where.n, kind: element, size: uint8(s.word)}
	}
	return value{}
}

// cases appends the blocks that a jump table leads to. Compilers leave out the
// bounds check when they can, so the table is taken to end where the next thing
// that code refers to starts, or at the first entry that is no instruction.
func (g *graph) cases(list []int32, table value) []int32 {
	if table.kind == element && int32(table.size) != g.word || table.kind == relative && table.size != 4 || table.kind < element {
		return list
	}
	size := uint32(table.size)
	limit := maxCases * size
	if i, _ := slices.BinarySearch(g.data, table.n+1); i < len(g.data) {
		limit = min(limit, g.data[i]-table.n)
	}
	data, _ := g.file.BytesAt(g.widen(table.n), uint64(limit))
	for at := uint32(0); at+size <= uint32(len(data)); at += size {
		target, ok := table.base+binary.LittleEndian.Uint32(data[at:]), true
		if table.kind == element && !g.links().Fixed {
			target, ok = g.relocated(table.n + at)
		}
		if !ok || g.blockAround(target) == none {
			// clang points the cases that can't happen at the end of their function.
			if ok && g.blockAround(target-1) != none {
				continue
			}
			break
		}
		if position, _ := g.position(target); !g.starts.has(position) {
			break
		}
		list = append(list, g.blockAround(target))
		if g.blocks[list[len(list)-1]].start != target { // the case before falls into it
			list = list[:len(list)-1]
		}
	}
	return list
}

// areFunctions tells a table of functions from one of labels in the function around b.
func (g *graph) areFunctions(list []int32, b int32, table value) bool {
	var near, unaligned, anyCalled bool
	for _, to := range list {
		near = near || g.blocks[to].zone == g.blocks[b].zone
		unaligned = unaligned || (!g.aligned(to) || g.blocks[to].exit == switches) && !g.blocks[to].is(declared)
		anyCalled = anyCalled || g.blocks[to].is(called)
	}
	return !near || table.kind == element && (anyCalled || !unaligned && len(list) > 2)
}
