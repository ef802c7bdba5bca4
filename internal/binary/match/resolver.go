package match

import (
	"encoding/binary"
	"slices"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/flow"
	"github.com/backtrail/backtrail/internal/innards"
	"github.com/backtrail/backtrail/x86"
)

// resolverScan reads the x86-64 resolvers of a file's indirect functions.
type resolverScan struct {
	file     *image.File
	pointers []innards.Pointer // read when a resolver needs them
}

const (
	maxResolverSize = 16 << 10
	maxVariants     = 64
	maxHelperDepth  = 2
)

// variants returns the functions whose address a resolver takes. If it takes none,
// they are those in a table that it reads, or else those that a function takes which it calls.
func (s *resolverScan) variants(resolver uint64) []uint64 {
	if s.file.Machine != image.MachineX86_64 {
		return nil
	}
	level := []uint64{resolver}
	for range maxHelperDepth + 1 {
		var code, data, callees []uint64
		for _, start := range level[:min(len(level), maxVariants)] {
			taken, called := s.references(start)
			callees = append(callees, called...)
			for _, addr := range taken {
				if s.isCode(addr) {
					code = append(code, addr)
				} else {
					data = append(data, addr)
				}
			}
		}
		if len(code) == 0 {
			for _, table := range data[:min(len(data), maxVariants)] {
				code = append(code, s.tableAt(table)...)
			}
		}
		if len(code) > 0 {
			slices.Sort(code)
			return slices.Compact(code)
		}
		level = callees
	}
	return nil
}

// references returns the addresses that a function takes or reads, and those that it leaves for.
func (s *resolverScan) references(start uint64) (taken, called []uint64) {
	const lea, movImmediate, movToMemory, load, indexed = 0x8d, 0xb8, 0xc7, 0x8b, 4
	part, ok := flow.Of(s.file).Declared(start)
	if !ok {
		return nil, nil
	}
	var inst x86.Inst
	code, fixed := Bytes(s.file, start, min(part.End, start+maxResolverSize)), s.file.Base() != 0
	for at := 0; x86.Decode(code[at:], x86.Mode64, &inst) == nil; at += int(inst.Len) {
		addr := start + uint64(at)
		if target, ok := inst.Target(addr); ok && (target < start || target >= part.End) {
			called = append(called, target)
		}
		target, relative := inst.RIPTarget(addr)
		switch {
		case inst.Map != 0:
		case relative && (inst.Opcode == lea || inst.Opcode == load && !s.isCode(target)):
			taken = append(taken, target)
		case fixed && (inst.Opcode&^7 == movImmediate || inst.Opcode == movToMemory):
			taken = append(taken, uint64(inst.Imm))
		case fixed && inst.Opcode == load && inst.ModRM&0xc7 == indexed:
			taken = append(taken, uint64(inst.Disp))
		}
	}
	return taken, called
}

// isCode goes by the sections if it can, since constants may share the code's segment.
func (s *resolverScan) isCode(addr uint64) bool {
	_, size := Extent(s.file, addr)
	return size > 0 && (len(s.file.Sections) == 0 ||
		slices.ContainsFunc(s.file.Sections, func(in image.Section) bool { return in.Exec && addr-in.Addr < in.Size }))
}

// tableAt returns the pointers to code in the variable at addr, from there on.
// Without its symbol, they could not be told from its neighbours'.
func (s *resolverScan) tableAt(addr uint64) (targets []uint64) {
	const word = 8
	if !s.isCode(s.pointerAt(addr)) && !s.isCode(s.pointerAt(addr+word)) {
		return nil
	}
	for end := min(innards.Of(s.file).ObjectEnd(addr), addr+maxVariants*word); addr < end; addr += word {
		if target := s.pointerAt(addr); s.isCode(target) {
			targets = append(targets, target)
		}
	}
	return targets
}

func (s *resolverScan) pointerAt(addr uint64) uint64 {
	word, _ := s.file.BytesAt(addr, 8)
	if len(word) < 8 {
		return 0
	}
	if s.file.Base() != 0 {
		return binary.LittleEndian.Uint64(word)
	}
	if s.pointers == nil {
		s.pointers = append([]innards.Pointer{}, innards.Of(s.file).Links().Pointers...)
	}
	for _, p := range between(s.pointers, addr, addr+1, func(p *innards.Pointer) uint64 { return p.Addr }) {
		return p.Target
	}
	return 0
}
