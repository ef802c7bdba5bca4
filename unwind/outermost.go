package unwind

import (
	"bytes"
	"slices"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/internal/cfi"
	"github.com/backtrail/backtrail/internal/innards"
)

// This file knows the code that stacks start in, where no table marks it.

func (s *site) isEntryFunction() bool {
	return s.file != nil && s.file.Entry != 0 && s.start-s.bias == s.file.Entry
}

type startUpKey struct{}

// inStartUp reports whether s is in the code at the entry point of a program or
// of the dynamic linker.
func (u *Unwinder) inStartUp(s *site) bool {
	const longest = 256
	file := s.file
	offset := s.at - s.bias - file.Entry
	if file.Entry == 0 || offset >= longest {
		return false
	}
	return offset < innards.Memo(file, startUpKey{}, func() uint64 {
		code, _ := file.BytesAt(file.Entry, longest)
		return u.target.startUpSize(code)
	})
}

// startUpSize returns the length of a straight run of calls that never returns,
// or 0. The entry point of a library is often just its first function.
func (t *target) startUpSize(code []byte) uint64 {
	var callees []uint64
	last := invalid
	for at := uint64(0); ; {
		f := t.flowAt(code[at:], at)
		next := at + uint64(f.size)
		switch {
		case (last == call || last == callIndirect) && (f.kind == padding || slices.Contains(callees, at)):
			return at
		case f.kind == call && f.target == next && t.arch == abi.I386 && isPopOrAdd(code[next:]): // it loads the PC
			f.kind = ordinary
		case f.kind == call || f.kind == callIndirect:
			callees = append(callees, f.target)
		case f.kind == jump && f.target > at && f.target < uint64(len(code)) && t.isS390(): // over constants
			next = f.target
		case (f.kind == halt || f.kind == jumpIndirect) && callees != nil:
			return next
		case f.kind != ordinary && f.kind != padding:
			return 0
		}
		at, last = next, f.kind
	}
}

func isPopOrAdd(code []byte) bool { return len(code) > 0 && (code[0]&0xf8 == 0x58 || code[0] == 0x81) }

// contextStarts begin the code that makecontext has its function return to.
// They drop its arguments from the stack, and load the next context.
var contextStarts = map[abi.Arch][]string{
	abi.AMD64: {"\x48\x89\xdc\x48\x8b\x3c\x24", "\xf3\x0f\x1e\xfa\x48\x89\xdc\x48\x8b\x3c\x24"},
	abi.I386:  {"\x8d\x24\x9c"},
}

// isPlanted reports whether s is a return address that no call left: a stack's
// maker put it there, for the first function to return to.
func (u *Unwinder) isPlanted(s *site) bool {
	for _, start := range contextStarts[u.target.arch] {
		if string(u.code(s, s.pc, uint64(len(start)))) == start {
			return true
		}
	}
	// The entry point is on every stack, in the auxiliary vector.
	if s.file == nil || s.call.kind != invalid || s.pc-s.bias == s.file.Entry {
		return false
	}
	return u.isGoExit(s) || u.hasNoCaller(s) || u.target.arch == abi.ARM64 && isARM64ContextStart(u.code(s, s.pc, 12))
}

// isARM64ContextStart looks for mov x0, x19 and cbnz, perhaps after a landing pad.
func isARM64ContextStart(code []byte) bool {
	before, after, found := bytes.Cut(code, []byte("\xe0\x03\x13\xaa"))
	return found && len(after) >= 4 && after[3] == 0xb5 && (len(before) == 0 || bytes.HasSuffix(before, []byte("\x03\xd5")))
}

func (u *Unwinder) hasNoCaller(s *site) bool {
	table, at := cfi.Open(s.file), s.pc-s.bias
	entry, ok := table.Find(at)
	if !ok || entry.Start == s.file.Entry {
		return false
	}
	r := u.tableRows(s, table, entry).at(at)
	return r != nil && r.ret.Kind == cfi.Undefined
}

// inContextStart reports whether a context's function has just returned.
func (u *Unwinder) inContextStart(s *site) bool {
	const longest = 40
	before := u.codeBefore(s, s.pc, longest)
	return slices.ContainsFunc(contextStarts[u.target.arch], func(start string) bool {
		return bytes.Contains(before, []byte(start))
	})
}
