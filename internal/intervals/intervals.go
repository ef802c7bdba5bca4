// Package intervals works out unwind rules from x86 machine code, and compares
// them with those of a binary's tables.
package intervals

import (
	"encoding/binary"
	"fmt"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/funcs"
	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/cfi"
	"github.com/backtrail/backtrail/internal/flow"
	"github.com/backtrail/backtrail/x86"
)

// At returns the rows of the function, or the cold part, around a link address.
// They are sorted and cover it without gaps. Where the code proves no rule, the
// CFA is Undefined. The return address is Undefined only where there is no caller.
func At(file *image.File, addr uint64) ([]cfi.Row, error) {
	code, err := Around(file, addr)
	if err != nil {
		return nil, err
	}
	f, ok := funcs.Of(file).At(addr)
	if !ok {
		return nil, fmt.Errorf("%s: no function covers %#x", file.Path, addr)
	}
	var rows []cfi.Row
	code.EachRow(f.Start, f.End, func(row *cfi.Row) { rows = append(rows, *row) })
	return rows, nil
}

// FramePointerAt returns how far the frame pointer is above the stack pointer
// before the instruction that holds a link address, if the code fixes that.
func FramePointerAt(file *image.File, addr uint64) (distance int32, ok bool) {
	code, err := Around(file, addr)
	f, found := funcs.Of(file).At(addr)
	if err != nil || !found {
		return 0, false
	}
	code.EachStep(f.Start, f.End, func(step *Step) {
		if step.frame != nil && addr-step.Addr < uint64(step.Inst.Len) {
			distance, ok = step.frame.FP.From(step.frame.SP)
		}
	})
	return distance, ok
}

// Code is analysed code.
type Code struct {
	arch     abi.Arch
	analysis *flow.Analysis
}

// Whole analyses all of a file's code.
func Whole(file *image.File) (Code, error) {
	analysis, err := flow.Of(file).Whole()
	return Code{file.Machine.Arch(), analysis}, err
}

// Around analyses at least the function around a link address.
func Around(file *image.File, addr uint64) (Code, error) {
	analysis, err := flow.Of(file).Around(addr)
	return Code{file.Machine.Arch(), analysis}, err
}

// Step is an instruction with the rule that holds before it runs.
type Step struct {
	Addr uint64
	Inst *x86.Inst
	Rule *cfi.Rule
	// Padding marks filler, which may never run.
	Padding bool

	frame *flow.Frame // nil if there is no rule
}

// EachStep lends each instruction from start to end to visit.
func (c Code) EachStep(start, end uint64, visit func(*Step)) {
	var last flow.Frame
	rule := unknownRule
	step := Step{Rule: &rule}
	c.analysis.Replay(start, end, func(addr uint64, inst *x86.Inst, frame *flow.Frame, padding bool) {
		switch {
		case frame == nil:
			rule = unknownRule
		case step.frame == nil || *frame != last:
			last, rule = *frame, ruleOf(c.arch, frame)
		}
		step.Addr, step.Inst, step.frame, step.Padding = addr, inst, frame, padding
		visit(&step)
	})
}

// EachRow lends to visit the rows that cover start to end.
func (c Code) EachRow(start, end uint64, visit func(*cfi.Row)) {
	row := cfi.Row{Start: start, Rule: unknownRule}
	c.EachStep(start, end, func(step *Step) {
		if Same(step.Rule, &row.Rule) {
			return
		}
		if row.End = step.Addr; row.End > row.Start {
			visit(&row)
		}
		row.Start, row.Rule = step.Addr, *step.Rule
	})
	row.End = end
	visit(&row)
}

// Same reports whether two rules from code are the same.
func Same(a, b *cfi.Rule) bool {
	return a.CFA == b.CFA && a.Return == b.Return && a.Regs == b.Regs &&
		(len(a.Exprs) == 0 || string(a.Exprs[0]) == string(b.Exprs[0]))
}

var unknownRule = cfi.Rule{CFA: cfi.Location{Kind: cfi.Undefined}}

// dwarfNumber translates an instruction's register number.
func dwarfNumber(arch abi.Arch, reg uint8) abi.Reg {
	if arch == abi.AMD64 && reg < 8 {
		return [8]abi.Reg{0, 2, 1, 3, 7, 6, 4, 5}[reg]
	}
	return abi.Reg(reg)
}

func calleeSaved(arch abi.Arch) func(yield func(uint8) bool) {
	set := flow.CalleeSaved(x86.Mode(8 * arch.WordSize()))
	return func(yield func(uint8) bool) {
		for reg := uint8(0); set>>reg != 0; reg++ {
			if set>>reg&1 != 0 && !yield(reg) {
				return
			}
		}
	}
}

func ruleOf(arch abi.Arch, f *flow.Frame) (rule cfi.Rule) {
	word := int32(arch.WordSize())
	switch {
	case f.Outermost:
		rule.CFA, rule.Return.Kind = cfi.Location{Kind: cfi.IsReg, Reg: arch.SP(), Offset: word}, cfi.Undefined
		return rule
	case f.Base == flow.Nowhere || f.Return == flow.Nowhere:
		return unknownRule
	case f.Base != flow.InMemory:
		rule.CFA = cfi.Location{Kind: cfi.IsReg, Reg: dwarfNumber(arch, f.Base), Offset: -f.BaseOffset}
	default:
		if rule.CFA = locate(arch, f, f.Home); rule.CFA.Kind != cfi.AtReg {
			return unknownRule
		}
		if f.BaseOffset != 0 {
			rule.CFA, rule.Exprs = cfi.Location{Kind: cfi.IsExpr}, [][]byte{loadAndAdd(rule.CFA, -f.BaseOffset)}
		}
	}
	rule.Return = cfi.Location{Kind: cfi.AtCFA, Offset: -word}
	if f.Return != flow.InMemory {
		rule.Return = cfi.Location{Kind: cfi.IsReg, Reg: dwarfNumber(arch, f.Return)}
	}
	for reg := range calleeSaved(arch) {
		where := cfi.Location{Kind: cfi.Undefined}
		if f.Saves[reg] != 0 && f.Restored&(1<<reg) == 0 {
			where = locate(arch, f, f.Saves[reg])
		}
		if where.Kind == cfi.Undefined && f.Intact&(1<<reg) != 0 {
			where.Kind = cfi.Same
		}
		rule.Regs[dwarfNumber(arch, reg)] = where
	}
	return rule
}

// locate says how to find a place in the stack.
func locate(arch abi.Arch, f *flow.Frame, p flow.Place) cfi.Location {
	if p.FromCFA() {
		return cfi.Location{Kind: cfi.AtCFA, Offset: p.Offset()}
	}
	if offset, ok := p.From(f.FP); ok {
		return cfi.Location{Kind: cfi.AtReg, Reg: arch.FP(), Offset: offset}
	}
	if offset, ok := p.From(f.SP); ok {
		return cfi.Location{Kind: cfi.AtReg, Reg: arch.SP(), Offset: offset}
	}
	return cfi.Location{Kind: cfi.Undefined}
}

// loadAndAdd returns the DWARF expression for the word at a location, plus n.
func loadAndAdd(at cfi.Location, n int32) []byte {
	const opDeref, opConst4s, opPlus, opBreg0 = 0x06, 0x0d, 0x22, 0x70
	add := func(expr []byte, n int32) []byte {
		return append(binary.LittleEndian.AppendUint32(append(expr, opConst4s), uint32(n)), opPlus)
	}
	return add(append(add([]byte{opBreg0 + byte(at.Reg), 0}, at.Offset), opDeref), n)
}
