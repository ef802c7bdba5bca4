package unwind

import (
	"slices"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/funcs"
	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/cfi"
)

const longestCall = 7

// examineReturn decides whether s can be a return address, and what was called.
func (u *Unwinder) examineReturn(s *site) {
	if s.file != nil && !s.inCode(s.pc-1) {
		return
	}
	before := u.codeBefore(s, s.pc, longestCall)
	if s.mapping != nil {
		s.call = u.target.callBefore(before, s.pc)
	}
	switch {
	case u.signalRule(s) != nil:
		s.call = flow{}
	case u.isPlanted(s):
		s.call = flow{kind: plantedStart}
	case s.call.kind != invalid, len(before) == 0 && s.mapping != nil && s.file == nil: // or there is no telling
		s.at--
	case s.file == nil || !isSignalEntry(s):
		return
	}
	s.returnable, s.callee, s.anyCallee = true, s.call.target, s.call.kind != call
}

// isSignalEntry finds the trampolines that only their tables mark.
func isSignalEntry(s *site) bool {
	entry, ok := cfi.Open(s.file).Find(s.pc - s.bias)
	return ok && entry.Signal()
}

// callBefore returns the call that code, which ends at addr, ends with. If it can
// be read in two ways, the one that says less wins.
func (t *target) callBefore(code []byte, addr uint64) (found flow) {
	for size := 2; size <= len(code); size++ {
		rest := code[len(code)-size:]
		if t.isX86() && rest[0] != 0xe8 && rest[0] != 0xff && rest[0] != 0x9a || t.arch == abi.ARM64 && addr%4 != 0 {
			continue
		}
		f := t.flowAt(rest, addr-uint64(size))
		if int(f.size) == size && (f.kind == callIndirect || f.kind == call && found.kind == invalid) {
			found = f
		}
	}
	return found
}

// judgeCall says whether the call before caller can have led to callee.
func (u *Unwinder) judgeCall(caller, callee *site) evidence {
	target := caller.call.target
	switch {
	case caller.call.kind != call:
		return possible
	case target == callee.start:
		return certain
	case caller.file == nil:
		return possible
	}
	r := u.reachOf(caller.file, target-caller.bias)
	switch {
	case callee.file == caller.file && r.covers(callee.at-callee.bias):
		caller.callee = callee.start
		return certain
	case r.anywhere:
		caller.anyCallee = true
		return possible
	}
	return unlikely
}

// reach is the code that can run in a function's place, by tail calls and jumps
// to cold parts.
type reach struct {
	parts    []part
	anywhere bool
}

type part struct{ start, end uint64 }

func (p part) holds(addr uint64) bool { return p.start <= addr && addr < p.end }

func (r *reach) covers(addr uint64) bool {
	return slices.ContainsFunc(r.parts, func(p part) bool { return p.holds(addr) })
}

// A function that leads to more than this is taken to lead anywhere.
const maxReachParts, maxReachBytes = 64, 64 << 10

func (u *Unwinder) reachOf(file *image.File, addr uint64) *reach {
	key := functionKey{file: file, start: addr}
	r := u.rules.reaches[key]
	if r == nil {
		r = new(reach)
		r.anywhere = !r.explore(&u.target, file, addr)
		u.rules.reaches[key] = r
	}
	return r
}

// explore reports false if it meets a jump that it can't follow.
func (r *reach) explore(t *target, file *image.File, addr uint64) (bounded bool) {
	budget := uint64(maxReachBytes)
	for pending := []uint64{addr}; len(pending) > 0; {
		addr, pending = pending[0], pending[1:]
		if r.covers(addr) {
			continue
		}
		if code, _ := file.BytesAt(addr, maxCode); len(code) == 0 {
			continue
		} else if t.isStub(code) {
			return false
		}
		p, ok := partAt(file, addr)
		if !ok || len(r.parts) == maxReachParts {
			return false
		}
		if r.parts = append(r.parts, p); p.end-p.start > budget {
			return false
		}
		budget -= p.end - p.start
		code, _ := file.BytesAt(p.start, p.end-p.start+maxCode)
		if pending, ok = t.appendExits(pending, code, p); !ok {
			return false
		}
	}
	return true
}

// isStub spares the search for the bounds of a PLT entry.
func (t *target) isStub(code []byte) bool {
	f := t.flowAt(code, 0)
	return f.kind == jumpIndirect || f.kind == ordinary && t.flowAt(code[f.size:], 0).kind == jumpIndirect
}

func partAt(file *image.File, addr uint64) (part, bool) {
	if entry, ok := cfi.Open(file).Find(addr); ok {
		return part{entry.Start, entry.End}, true
	}
	f, ok := funcs.Of(file).At(addr)
	return part{f.Start, f.End}, ok
}

// appendExits appends where the code of p goes on, other than by returning.
func (t *target) appendExits(exits []uint64, code []byte, p part) (_ []uint64, bounded bool) {
	last := invalid
	addr := p.start
	for {
		f := t.flowAt(code, addr)
		if addr >= p.end && f.kind != padding {
			break
		}
		addr, code = addr+uint64(f.size), code[f.size:]
		inside := p.holds(f.target)
		switch {
		case f.kind == invalid, f.kind == jumpIndirect:
			return nil, false
		case f.kind == call && inside && f.target > addr: // a retpoline
			return nil, false
		case (f.kind == jump || f.kind == branch) && !inside:
			exits = append(exits, f.target)
		}
		if f.kind != padding {
			last = f.kind
		}
	}
	if last == ordinary || last == branch { // assembly may run on into the next function
		exits = append(exits, addr)
	}
	return exits, true
}
