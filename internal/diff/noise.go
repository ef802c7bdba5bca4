package diff

import (
	"encoding/binary"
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
	// The worst that was measured is a strcmp of 40 bytes, which takes 3.1 times as many across a page's end.
	noiseFactor = 4
)

// work is what one run did in a function.
type work struct {
	instructions, rounds, returns uint64
	traits
}

// traits tell string routines from other functions, since they seldom have names.
type traits uint8

const (
	makesCalls traits = 1 << iota
	movesVectors
	comparesVectors
	calledDirectly
	reachedByStub // of its own module
)

func (w *work) add(in *reach.Instruction, examine bool) {
	w.instructions += in.Count
	switch {
	case in.Exit == pt.ExitReturn:
		w.returns += in.Count
	case in.Exit == pt.ExitCall || in.Exit == pt.ExitIndirectCall:
		w.traits |= makesCalls
	case in.Exit == pt.ExitNone && examine:
		w.traits |= vectorTraits(in.Bytes)
	}
}

func vectorTraits(code []byte) traits {
	var inst x86.Inst
	if x86.Decode(code, x86.Mode64, &inst) != nil {
		return 0
	}
	const movups, movaps, movdq, pcmpeqb, pmovmskb, pcmpestrm = 0x10, 0x28, 0x6f, 0x74, 0xd7, 0x60
	op, scalar := inst.Opcode, inst.Prefixes&(x86.PrefixRep|x86.PrefixRepNE) != 0 || inst.Vector.PP > 1
	switch {
	case inst.Map == 1 && (op == pcmpeqb || op == pmovmskb), inst.Map == 3 && op&^3 == pcmpestrm, inst.Encoding == x86.EVEX:
		return comparesVectors
	case inst.Map == 1 && (op&^1 == movups && !scalar || op&^1 == movaps || op&^0x10 == movdq):
		return movesVectors
	}
	return 0
}

// noteCallers marks how a module's functions are reached from inside it.
func (c *comparison) noteCallers(m *reach.Module, side int) {
	for _, in := range m.Instructions() {
		if n := len(in.Bytes); in.Exit == pt.ExitCall && n >= 5 {
			target := in.End() + uint64(int32(binary.LittleEndian.Uint32(in.Bytes[n-4:])))
			c.functionOf(m.Function(target)).work[side].traits |= calledDirectly
		}
	}
	for jump := range m.Jumps {
		if jump.Module == m && jumpsThroughSlot(m.At(jump.From).Bytes) {
			c.functionOf(m.Function(jump.To)).work[side].traits |= reachedByStub
		}
	}
	// Variants of a routine share code: the one that is chosen may jump into another.
	var inst x86.Inst
	for _, in := range m.Instructions() {
		if (in.Exit == pt.ExitJump || in.Exit == pt.ExitConditional) && x86.Decode(in.Bytes, x86.Mode64, &inst) == nil {
			if target, _ := inst.Target(in.Addr); m.At(target).Count > 0 {
				c.functionOf(m.Function(target)).work[side].traits |= c.functionOf(m.Function(in.Addr)).work[side].traits & reachedByStub
			}
		}
	}
}

// isUnsteady takes for a string routine what calls nothing, and compares vectors or
// moves them. Compilers move them too, as in malloc, but memcpy and memset are
// chosen for the CPU at run time, and so are never called directly. In a static
// program, the stubs that choose them are all that sets them apart from its own code.
func (f *function) isUnsteady(static bool) bool {
	t := f.work[0].traits | f.work[1].traits
	routine := t&makesCalls == 0 && (t&comparesVectors != 0 || t&(movesVectors|calledDirectly) == movesVectors)
	switch f.group.kind {
	case loader, vdso:
		return true
	case cLibrary:
		return routine
	}
	return routine && static && t&reachedByStub != 0
}

// isNoise reports whether the function's instructions and rounds differ by no more than chance explains.
func (f *function) isNoise() bool {
	a, b := f.work[0], f.work[1]
	change := max(distance(a.instructions, b.instructions), distance(a.rounds, b.rounds))
	allowed := noiseInAll + min(noiseForEachCall*a.returns, (noiseFactor-1)*min(a.instructions+a.rounds, b.instructions+b.rounds))
	return f.unsteady && a.returns == b.returns && (f.group.kind == vdso || change <= allowed)
}

// isStatic reports whether a module is a program that needs no loader.
func (c *comparison) isStatic(g *group) bool {
	if g.kind != ordinary {
		return false
	}
	return !slices.ContainsFunc(slices.Concat(g.ran[0], g.ran[1]), func(m *reach.Module) bool {
		for jump := range m.Jumps {
			if jump.Module != nil && jump.Module != m && c.groupOf(jump.Module.Module).kind != vdso {
				return true
			}
		}
		return reach.IsLibrary(m.Module)
	})
}
