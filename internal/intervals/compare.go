package intervals

import (
	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/internal/cfi"
	"github.com/backtrail/backtrail/internal/flow"
)

// Verdict says how the rule from the code relates to a table's.
type Verdict uint8

// The verdicts, from best to worst.
const (
	// Equal rules find the same CFA, return address and callee-saved values. They
	// may find them in different places, if the code shows that both hold them.
	Equal Verdict = iota
	RegisterDiffers
	ReturnDiffers
	CFADiffers
	// Unproved means that the code gives no rule, or not enough to judge the table's.
	Unproved
)

func (v Verdict) String() string {
	return [...]string{"equal", "register", "return", "cfa", "unproved"}[v]
}

// Judge compares a step's rule with a table's.
func (c Code) Judge(step *Step, table *cfi.Rule) Verdict {
	ours, f := step.Rule, step.frame
	switch {
	case ours.CFA.Kind == cfi.Undefined:
		return Unproved
	case ours.Return.Kind == cfi.Undefined && table.Return.Kind == cfi.Undefined:
		return Equal
	case f.Outermost:
		return ReturnDiffers
	}
	m := model{c.arch, step, table}
	if ours.CFA != table.CFA || ours.CFA.Kind == cfi.IsExpr {
		// A frame doesn't record the copies of the stack pointer in other registers.
		usual := table.CFA.Kind == cfi.IsReg && (table.CFA.Reg == c.arch.FP() || table.CFA.Reg == c.arch.SP())
		if cfa, ok := m.value(table.CFA); !ok && (f.SP == 0 || !usual) {
			return Unproved
		} else if cfa != modelCFA {
			return CFADiffers
		}
	}
	if ours.Return != table.Return {
		return ReturnDiffers
	}
	for reg := range calleeSaved(c.arch) {
		n := dwarfNumber(c.arch, reg)
		switch theirs := table.Regs[n]; {
		case theirs == ours.Regs[n]:
		case theirs.Kind == cfi.Same && f.Intact&(1<<reg) != 0: // stored, and not yet overwritten
		case f.Saves[reg] != 0 && m.slot(theirs) == modelAddress(f.Saves[reg]): // loaded again, or another route there
		case f.Restored&(1<<reg) != 0 && theirs.Kind == cfi.AtReg && m.slot(theirs) == 0: // the table points through a popped register
			return Unproved
		default:
			return RegisterDiffers
		}
	}
	return Equal
}

// model is a made-up stack that fits a step's frame, in which a table's rule can be evaluated.
type model struct {
	arch abi.Arch
	*Step
	table *cfi.Rule
}

const modelCFA, modelAligned = 0x6000_0000, 0x3000_0000

func modelAddress(p flow.Place) uint64 {
	if p.FromCFA() {
		return uint64(modelCFA + p.Offset())
	}
	return uint64(modelAligned + p.Offset())
}

func (m model) machine() *cfi.Frame {
	f, state := m.frame, &abi.State{Arch: m.arch, PC: m.Addr}
	if f.SP != 0 {
		state.Set(m.arch.SP(), modelAddress(f.SP))
	}
	if f.FP != 0 {
		state.Set(m.arch.FP(), modelAddress(f.FP))
	}
	state.Set(dwarfNumber(m.arch, f.Base), uint64(modelCFA+f.BaseOffset))
	return &cfi.Frame{State: state, Memory: m}
}

// Load knows only the copy of the CFA.
func (m model) Load(addr uint64, _ int) (uint64, bool) {
	return uint64(modelCFA + m.frame.BaseOffset), m.frame.Home != 0 && addr == modelAddress(m.frame.Home)
}

// slot returns the address that a location reads, or 0.
func (m model) slot(l cfi.Location) uint64 {
	switch l.Kind {
	case cfi.AtCFA:
		return uint64(modelCFA + l.Offset)
	case cfi.AtReg:
		if base, ok := m.machine().State.Get(l.Reg); ok {
			return base + uint64(l.Offset)
		}
	case cfi.AtExpr:
		addr, _ := m.machine().Eval(m.table.Exprs[l.Offset], modelCFA)
		return addr
	}
	return 0
}

// value evaluates a location for the CFA.
func (m model) value(l cfi.Location) (uint64, bool) {
	switch l.Kind {
	case cfi.IsReg:
		base, ok := m.machine().State.Get(l.Reg)
		return base + uint64(l.Offset), ok
	case cfi.AtReg:
		return m.Load(m.slot(l), 0)
	case cfi.IsExpr:
		cfa, err := m.machine().Eval(m.table.Exprs[l.Offset])
		return cfa, err == nil
	}
	return 0, false
}

// Compare lends to visit each step from start to end that rows, which are
// sorted, have a rule for.
func (c Code) Compare(start, end uint64, rows []cfi.Row, visit func(*Step, *cfi.Rule, Verdict)) {
	c.EachStep(start, end, func(step *Step) {
		for len(rows) > 0 && rows[0].End <= step.Addr {
			rows = rows[1:]
		}
		if len(rows) > 0 && rows[0].Start <= step.Addr {
			visit(step, &rows[0].Rule, c.Judge(step, &rows[0].Rule))
		}
	})
}
