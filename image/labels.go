package image

import (
	"debug/elf"
	"sort"
	"sync"

	"github.com/backtrail/backtrail/x86"
)

// maxLabelBytes bounds how much code is read to find where one label ends.
const maxLabelBytes = 64 << 10

// sizeLabels gives an end to the symbols in a sorted list that have no size, as
// assembly labels often don't. complete says that every function is in the list.
// A label inside a sized function stays empty, so that it doesn't split it.
func (f *File) sizeLabels(list []candidate, complete bool) {
	frames := sync.OnceValue(f.elf.frameIndex)
	covered := uint64(0)
	for len(list) > 0 {
		start, n := list[0].Start, 1
		for n < len(list) && list[n].Start == start {
			n++
		}
		aliases, end := list[:n], start
		list = list[n:]
		for _, c := range aliases {
			end = max(end, c.End)
		}
		if end == start && start >= covered {
			limit := aliases[0].limit
			if len(list) > 0 {
				limit = min(limit, list[0].Start)
			}
			limit, exact := frames().bound(start, limit)
			if end = limit; !complete && !exact {
				offset, size := f.elf.locate(start)
				code, _ := f.Bytes(offset, min(size, limit-start, maxLabelBytes))
				end = f.followCode(code, start, limit)
			}
		}
		for i := range aliases {
			if aliases[i].End == start {
				aliases[i].End = end
			}
		}
		covered = max(covered, end)
	}
}

// followCode returns the end of the code that is surely part of the function at
// start: it stops where neither falling through nor a conditional jump goes on.
func (f *File) followCode(code []byte, start, limit uint64) uint64 {
	mode := x86.Mode64
	switch f.Machine {
	case MachineX86_64:
	case MachineI386:
		mode = x86.Mode32
	default:
		return start + 1 // enough to name the target of a call
	}
	var inst x86.Inst
	pc, reached, afterCall := start, start, false
	for x86.Decode(code[pc-start:], mode, &inst) == nil {
		if afterCall && pc > reached && isPadding(&inst) {
			break // the call does not return
		}
		if target, _ := inst.Target(pc); inst.Branch == x86.BranchConditional && target < limit {
			reached = max(reached, target)
		}
		pc += uint64(inst.Len)
		if endsFlow(&inst) && pc > reached {
			break
		}
		afterCall = inst.Op == x86.OpCall
	}
	return max(pc, start+1)
}

// opcode returns a legacy opcode with its map in the high byte.
func opcode(inst *x86.Inst) uint16 {
	if inst.Encoding != x86.Legacy {
		return 0
	}
	return uint16(inst.Map)<<8 | uint16(inst.Opcode)
}

const (
	opNop     = 0x090
	opInt3    = 0x0cc
	opHlt     = 0x0f4
	opUD2     = 0x10b
	opLongNop = 0x11f
)

func isPadding(inst *x86.Inst) bool {
	op := opcode(inst)
	return op == opNop || op == opLongNop || op == opInt3
}

func endsFlow(inst *x86.Inst) bool {
	switch inst.Op {
	case x86.OpRet, x86.OpJmp, x86.OpIret, x86.OpSysret:
		return true
	}
	op := opcode(inst)
	return op == opHlt || op == opUD2 || op == opInt3
}

// frameIndex is the sorted table of functions in .eh_frame_hdr. Stripping leaves
// it in place, so it shows the functions that have no name.
type frameIndex struct {
	*elfFile
	addr    uint64
	entries []byte // pairs of offsets from addr: to a function, and to its FDE
}

func (e *elfFile) frameIndex() frameIndex {
	// Version 1, with the encodings that every linker uses.
	const usualHeader, headerSize = "\x01\x1b\x03\x3b", 12
	index := frameIndex{elfFile: e}
	if p := e.prog(elf.PT_GNU_EH_FRAME); p != nil {
		if data, _ := e.readAddr(p.Vaddr, p.Filesz); len(data) >= headerSize && string(data[:4]) == usualHeader {
			size := min(8*uint64(e.order.Uint32(data[8:])), uint64(len(data)-headerSize))
			index.addr, index.entries = p.Vaddr, data[headerSize:][:size]
		}
	}
	return index
}

func (x frameIndex) relative(from uint64, field []byte) uint64 {
	return from + uint64(int32(x.order.Uint32(field)))
}

// bound lowers limit to the next function after start. If start has an FDE, the
// result is exactly its end.
func (x frameIndex) bound(start, limit uint64) (end uint64, exact bool) {
	count := len(x.entries) / 8
	function := func(i int) uint64 { return x.relative(x.addr, x.entries[8*i:]) }
	next := sort.Search(count, func(i int) bool { return function(i) > start })
	if next < count {
		limit = min(limit, function(next))
	}
	if next == 0 || function(next-1) != start {
		return limit, false
	}
	// After its length and CIE, an FDE has a start and a size. If the start reads
	// right as 32 relative bits, the size has 32 bits too.
	at := x.relative(x.addr, x.entries[8*next-4:]) + 8
	fde, err := x.readAddr(at, 8)
	if err != nil || x.relative(at, fde) != start {
		return limit, false
	}
	return start + min(uint64(x.order.Uint32(fde[4:])), limit-start), true
}
