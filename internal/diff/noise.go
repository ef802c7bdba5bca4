package diff

import (
	"slices"

	"github.com/backtrail/backtrail/internal/reach"
	"github.com/backtrail/backtrail/pt"
	"github.com/backtrail/backtrail/x86"
)

// Two runs of a deterministic program still differ in a few places. The C
// library's string routines take another path when their data lies near the end of
// a page, the loader works with addresses, and the vDSO reads the clock again
// if the kernel has just set it. Such functions are called unsteady here.

// What an unsteady function's instructions may differ by, if it is called equally
// often. More is taken for a real change, such as longer strings.
const (
	noiseForEachCall = 64
	noiseInAll       = 512
)

// work is what one run did in a function.
type work struct {
	instructions, returns uint64
	calls, vectors        bool // it ran such instructions
	stubTarget            bool // a stub of its own module led to it
}

func (w *work) add(in *reach.Instruction, examine bool) {
	w.instructions += in.Count
	switch in.Exit {
	case pt.ExitReturn:
		w.returns += in.Count
	case pt.ExitCall, pt.ExitIndirectCall:
		w.calls = true
	case pt.ExitNone:
		w.vectors = w.vectors || examine && isVector(in.Bytes)
	}
}

// isVector reports whether an instruction loads, stores or compares whole vectors of integers.
func isVector(code []byte) bool {
	var inst x86.Inst
	if x86.Decode(code, x86.Mode64, &inst) != nil {
		return false
	}
	const movups, movaps, movdq, compareBytes, compareWords, byteMask, compareStrings = 0x10, 0x28, 0x6f, 0x74, 0x76, 0xd7, 0x60
	switch op := inst.Opcode; inst.Map {
	case 1:
		scalar := inst.Prefixes&(x86.PrefixRep|x86.PrefixRepNE) != 0 || inst.Vector.PP > 1
		return op&^1 == movups && !scalar || op&^1 == movaps || op&^0x10 == movdq || op == compareBytes || op == compareWords || op == byteMask
	case 3:
		return op&^3 == compareStrings || inst.Encoding == x86.EVEX
	}
	return inst.Encoding == x86.EVEX
}

// isUnsteady tells string routines by their code, since they seldom have names: they
// work on vectors and call nothing. In a static program, which has no library to
// tell them by, they are also reached through the stubs that choose one for the CPU.
func (f *function) isUnsteady(static bool) bool {
	a, b := f.work[0], f.work[1]
	routine := (a.vectors || b.vectors) && !a.calls && !b.calls
	switch f.group.kind {
	case loader, vdso:
		return true
	case runtimeLibrary:
		return routine
	}
	return routine && static && (a.stubTarget || b.stubTarget)
}

// isNoise reports whether the function's instructions differ by no more than chance explains.
func (f *function) isNoise() bool {
	a, b := f.work[0], f.work[1]
	change := max(a.instructions, b.instructions) - min(a.instructions, b.instructions)
	return f.unsteady && a.returns == b.returns && (f.group.kind == vdso || change <= noiseInAll+noiseForEachCall*a.returns)
}

// isStatic reports whether a module is a program that needs no loader.
func (c *comparison) isStatic(g *group) bool {
	if g.kind != ordinary {
		return false
	}
	return !slices.ContainsFunc(slices.Concat(g.ran[0], g.ran[1]), func(m *reach.Module) bool {
		for jump := range m.Jumps {
			if jump.Module != nil && jump.Module != m && c.groups[jump.Module.Module].kind != vdso {
				return true
			}
		}
		return reach.IsLibrary(m.Module)
	})
}
