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

// elementAt returns what an instruction loads from an address.
func elementAt(where value, inst *x86.Inst) value {
	if where.kind != indexed {
		return value{}
	}
	if inst.Opcode == 0x63 {
		return value{n: where.n, kind: element, size: 4}
	}
	return value{n: where.n, kind: element, size: inst.OpSize}
}

// effective returns the address of an instruction's memory operand.
func (g *graph) effective(s *state, inst *x86.Inst, next uint32) value {
	m, _ := inst.Memory()
	disp := uint32(m.Disp)
	if inst.Segment >= 0x64 || int32(inst.AddrSize) != s.word {
		return value{}
	}
	if m.Base == x86.RIP {
		return value{n: next + disp, kind: address}
	}
	base := s.get(m.Base)
	if m.Index == x86.NoRegister {
		switch {
		case base.kind == onStack:
			return at(base.place().plus(int32(disp)))
		case base.kind == address || base.kind == indexed:
			base.n += disp
			return base
		case m.Base != x86.NoRegister && inst.DispSize == 4:
			return value{n: disp, kind: indexed}
		}
		return value{}
	}
	var index value // what one path knows of a scaled index says nothing of the others
	if m.Scale == 1 {
		index = s.get(m.Index)
	}
	switch sum := g.add(base, index); {
	case sum.kind == relative && disp == 0:
		return sum
	case sum.kind == indexed:
		return value{n: sum.n + disp, kind: indexed}
	case base.kind != onStack && inst.DispSize == 4:
		return value{n: disp, kind: indexed}
	}
	return value{}
}

func (g *graph) add(a, b value) value {
	if a.kind > b.kind {
		a, b = b, a
	}
	switch {
	case b.kind == element && a.kind == address:
		return value{n: b.n, base: a.n, kind: relative, size: b.size}
	case b.kind == element && b.size == 4 && a.kind == unknown && g.got != 0 && g.mode == x86.Mode32:
		// The GOT's address was kept in memory, and the table counts from it too.
		return value{n: g.got + b.n, base: g.got, kind: relative, size: 4}
	case b.kind == address && a.kind != address, b.kind == indexed && a.kind != address:
		return value{n: b.n, kind: indexed}
	case b.kind == indexed:
		return value{n: a.n + b.n, kind: indexed}
	}
	return value{}
}
