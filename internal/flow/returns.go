package flow

import (
	"slices"
	"strings"

	"github.com/backtrail/backtrail/x86"
)

// fate says whether the code from some point on gets back to its caller.
type fate struct {
	kind fateKind
	pops uint16
}

type fateKind uint8

const (
	never      fateKind = iota
	perhaps             // it leaves for code that is not known
	surely              // it reaches a return
	overridden          // never, whatever its code suggests
)

// findDeadEnds marks the calls that don't return, and notes what the others pop.
func (s *sweeper) findDeadEnds() {
	beyond := make([]fate, len(s.blocks)) // for a block with no target: of where it leads
	peeked := map[uint32]fate{}
	for _, st := range s.stretches {
		b := &s.blocks[st.end]
		if beyond[st.end].kind = perhaps; !st.aimed {
			continue
		}
		f := fate{kind: perhaps}
		if st.flags&imports != 0 {
			if neverReturns(s.links().Imports[s.widen(st.target)]) {
				f.kind, b.target = never, none
			}
		} else if known, ok := peeked[st.target]; ok {
			f = known
		} else if b.target == none {
			f = s.peek(st.target)
			peeked[st.target] = f
		}
		beyond[st.end] = f
	}
	fates := make([]fate, len(s.blocks))
	s.judgeCallSites(fates)
	s.propagate(fates, beyond)
	for i := range s.blocks {
		b := &s.blocks[i]
		if fates[i].kind == never || fates[i].kind == overridden {
			b.flags |= final
		}
		if b.exit != calls {
			continue
		}
		f := beyond[i]
		if b.target != none {
			f = fates[b.target]
		}
		switch b.pops = f.pops; {
		case f.kind == never || f.kind == overridden:
			b.flags |= deadEnd
		case f.kind == perhaps && s.mode == x86.Mode32:
			b.flags |= blind
		}
	}
}

// judgeCallSites finds the calls that end their function, and the callees that
// every caller treats as if they didn't return.
func (s *sweeper) judgeCallSites(fates []fate) {
	const ends, continues = 1, 2
	votes := make([]uint8, len(s.blocks))
	for i := range s.blocks {
		b := &s.blocks[i]
		if b.exit != calls {
			continue
		}
		n, vote := s.after(int32(i)), uint8(0)
		switch next := &s.blocks[n]; {
		case next.is(called|declared|void) || s.padded(n) && !next.is(jumpedTo):
			b.flags, vote = b.flags|deadEnd, ends
		case !next.is(jumpedTo | taken):
			vote = continues
		}
		if b.target != none {
			votes[b.target] |= vote
		}
	}
	for i := range s.blocks {
		if votes[i] == ends && !s.returnsAtOnce(int32(i)) || s.blocks[i].is(declared) && s.blocks[i].is(called) && s.namedNever(s.blocks[i].start) {
			fates[i].kind = overridden
		}
	}
}

// returnsAtOnce reports whether b falls to a return past nothing but branches.
func (g *graph) returnsAtOnce(b int32) bool {
	for range 16 {
		if exit := g.blocks[b].exit; exit != falls && exit != branches {
			return exit == returns
		}
		b++
	}
	return false
}

func (p *Program) namedNever(addr uint32) bool {
	symbol, ok := p.file.Symbols().At(p.widen(addr))
	return ok && symbol.Start == p.widen(addr) && neverReturns(strings.TrimSuffix(symbol.Name, "@plt"))
}

// propagate works back from the returns to every block that can reach one. What
// it doesn't reach never returns, which is right for recursion too.
func (g *graph) propagate(fates, beyond []fate) {
	// Each block heads a list of those whose target it is.
	first, next := slices.Repeat([]int32{none}, len(g.blocks)), make([]int32, len(g.blocks))
	for i := range g.blocks {
		if t := g.blocks[i].target; t != none {
			next[i], first[t] = first[t], int32(i)
		}
	}
	targetFate := func(b int32) fate {
		if t := g.blocks[b].target; t != none {
			return fates[t]
		}
		return beyond[b]
	}
	var work []int32
	raise := func(b int32, f fate) {
		if f.kind > fates[b].kind && f.kind != overridden {
			fates[b], work = f, append(work, b)
		}
	}
	update := func(i int32) {
		switch b := &g.blocks[i]; b.exit {
		case returns:
			raise(i, fate{surely, b.pops})
		case switches:
			raise(i, fate{kind: perhaps})
		case falls:
			raise(i, fates[i+1])
		case branches:
			raise(i, fates[i+1])
			raise(i, targetFate(i))
		case jumps, forwards:
			raise(i, targetFate(i))
		case calls:
			if callee := targetFate(i).kind; !b.is(deadEnd) && (callee == perhaps || callee == surely) {
				raise(i, fates[i+1])
			}
		}
	}
	for i := int32(len(g.blocks)) - 1; i >= 0; i-- {
		for update(i); len(work) > 0; {
			b := work[len(work)-1]
			if work = work[:len(work)-1]; b > 0 {
				update(b - 1)
			}
			for user := first[b]; user != none; user = next[user] {
				update(user)
			}
		}
	}
}

// peek judges a function outside the graph by its name and its first instructions.
func (g *graph) peek(addr uint32) fate {
	const enough = 2048
	if g.namedNever(addr) {
		return fate{kind: never}
	}
	if _, ok := g.thunkAt(addr); ok {
		return fate{kind: surely}
	}
	start := g.widen(addr)
	end := start
	if symbol, ok := g.file.Symbols().At(start); ok && symbol.Start == start {
		end = symbol.End
	} else if entry, ok := g.tables.Find(start); ok && entry.Start == start {
		end = entry.End
	}
	leaves, last := false, x86.OpOther
	for at, inst := range g.instructions(start, min(end, start+enough)) {
		target, direct := inst.Target(at)
		switch last = inst.Op; inst.Op {
		case x86.OpRet:
			return fate{surely, uint16(inst.Imm)}
		case x86.OpJmp, x86.OpJcc:
			leaves = leaves || !direct || target < start || target >= end
		}
	}
	if leaves || last != x86.OpCall || end-start > enough {
		return fate{kind: perhaps}
	}
	return fate{kind: never}
}

// neverReturns knows the functions of the C and C++ libraries that don't return.
func neverReturns(name string) bool {
	switch name {
	case "abort", "exit", "_exit", "_Exit", "quick_exit", "pthread_exit", "thrd_exit", "err", "errx", "verr", "verrx",
		"longjmp", "_longjmp", "siglongjmp", "__longjmp_chk", "__pthread_unwind_next", "__libc_start_main", "__libc_fatal",
		"__assert", "__assert_fail", "__assert_perror_fail", "__stack_chk_fail", "__stack_chk_fail_local",
		"__chk_fail", "__fortify_fail", "_Unwind_Resume", "_ZSt9terminatev", "_ZSt10unexpectedv",
		"__cxa_throw", "__cxa_rethrow", "__cxa_bad_cast", "__cxa_bad_typeid", "__cxa_call_unexpected", "__cxa_call_terminate",
		"__cxa_pure_virtual", "__cxa_deleted_virtual", "__cxa_throw_bad_array_new_length":
		return true
	}
	rest, inStd := strings.CutPrefix(name, "_ZSt")
	rest = strings.TrimLeft(rest, "0123456789")
	return inStd && (strings.HasPrefix(rest, "__throw_") || strings.HasPrefix(rest, "rethrow_exception") || strings.HasPrefix(rest, "__glibcxx_assert_fail"))
}
