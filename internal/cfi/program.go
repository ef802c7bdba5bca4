package cfi

import (
	"errors"
	"fmt"

	"github.com/backtrail/backtrail/abi"
)

// The call frame instructions (DW_CFA_*). The first three hold an operand in
// their low six bits.
const (
	cfaAdvance           = 0x40
	cfaOffset            = 0x80
	cfaRestore           = 0xc0
	cfaNop               = 0x00
	cfaSetLoc            = 0x01
	cfaAdvance1          = 0x02
	cfaAdvance2          = 0x03
	cfaAdvance4          = 0x04
	cfaOffsetExtended    = 0x05
	cfaRestoreExtended   = 0x06
	cfaUndefined         = 0x07
	cfaSameValue         = 0x08
	cfaRegister          = 0x09
	cfaRememberState     = 0x0a
	cfaRestoreState      = 0x0b
	cfaDefCFA            = 0x0c
	cfaDefRegister       = 0x0d
	cfaDefOffset         = 0x0e
	cfaDefExpression     = 0x0f
	cfaExpression        = 0x10
	cfaOffsetSigned      = 0x11
	cfaDefCFASigned      = 0x12
	cfaDefOffsetSigned   = 0x13
	cfaValOffset         = 0x14
	cfaValOffsetSigned   = 0x15
	cfaValExpression     = 0x16
	cfaNegateSigningByPC = 0x2c
	cfaNegateSigning     = 0x2d
	cfaArgsSize          = 0x2e
	cfaNegativeOffset    = 0x2f
)

const maxRemembered = 64

// machine runs call frame instructions.
type machine struct {
	cursor
	frameState
	arch       abi.Arch
	common     *common
	initial    Rule
	remembered []frameState
	exprs      [][]byte
	start, end uint64
	visit      func(*Row)
	row        Row
}

type frameState struct {
	rule Rule
	// The register and offset outlive an expression: hand-written code goes back
	// to them by naming only the register.
	cfaReg    uint64
	cfaOffset int64
}

func (m *machine) run(e Entry) error {
	m.rule.CFA.Kind, m.rule.Signal, m.start = Undefined, m.common.signal, e.Start
	m.execute(m.common.program, 0)
	if m.err != nil {
		return m.err
	}
	m.initial = m.rule
	m.execute(e.program, e.programAddr)
	if m.err == nil {
		m.advanceTo(m.end)
	}
	return m.err
}

func (m *machine) execute(program []byte, addr uint64) {
	m.cursor = m.common.section.cursor(program, addr)
	for len(m.rest) > 0 {
		switch op := m.byte(); op & 0xc0 {
		case cfaAdvance:
			m.advance(uint64(op & 0x3f))
		case cfaOffset:
			m.set(uint64(op&0x3f), m.scaled(AtCFA, int64(m.uleb())))
		case cfaRestore:
			m.restore(uint64(op & 0x3f))
		default:
			m.extended(op)
		}
	}
}

func (m *machine) extended(op byte) {
	switch op {
	case cfaNop:
	case cfaArgsSize:
		m.uleb()
	case cfaSetLoc:
		m.advanceTo(m.pointer(m.common.encoding))
	case cfaAdvance1, cfaAdvance2, cfaAdvance4:
		m.advance(m.unsigned(1 << (op - cfaAdvance1)))
	case cfaOffsetExtended:
		m.set(m.uleb(), m.scaled(AtCFA, int64(m.uleb())))
	case cfaOffsetSigned:
		m.set(m.uleb(), m.scaled(AtCFA, m.sleb()))
	case cfaNegativeOffset:
		m.set(m.uleb(), m.scaled(AtCFA, -int64(m.uleb())))
	case cfaValOffset:
		m.set(m.uleb(), m.scaled(IsCFA, int64(m.uleb())))
	case cfaValOffsetSigned:
		m.set(m.uleb(), m.scaled(IsCFA, m.sleb()))
	case cfaRestoreExtended:
		m.restore(m.uleb())
	case cfaUndefined:
		m.set(m.uleb(), Location{Kind: Undefined})
	case cfaSameValue:
		m.set(m.uleb(), Location{})
	case cfaRegister:
		reg, holder := m.uleb(), m.uleb()
		if m.set(reg, m.relative(IsReg, holder, 0)); reg == m.common.returnColumn && !m.tracks(holder) {
			m.rule.Return = Location{Kind: IsReg, Reg: abi.NumRegs} // never known, but there is a caller
		}
	case cfaExpression:
		m.set(m.uleb(), m.expression(AtExpr))
	case cfaValExpression:
		m.set(m.uleb(), m.expression(IsExpr))
	case cfaDefCFA:
		m.define(m.uleb(), int64(m.uleb()))
	case cfaDefCFASigned:
		m.define(m.uleb(), m.sleb()*m.common.dataAlign)
	case cfaDefRegister:
		m.define(m.uleb(), m.cfaOffset)
	case cfaDefOffset:
		m.define(m.cfaReg, int64(m.uleb()))
	case cfaDefOffsetSigned:
		m.define(m.cfaReg, m.sleb()*m.common.dataAlign)
	case cfaDefExpression:
		m.rule.CFA = m.expression(IsExpr)
	case cfaRememberState:
		if m.remembered = append(m.remembered, m.frameState); len(m.remembered) > maxRemembered {
			m.fail(errors.New("remembers too many states"))
		}
	case cfaRestoreState:
		if last := len(m.remembered) - 1; last >= 0 {
			m.frameState, m.remembered = m.remembered[last], m.remembered[:last]
		} else {
			m.fail(errors.New("restores a state that it did not remember"))
		}
	case cfaNegateSigning, cfaNegateSigningByPC:
		m.rule.Signed = !m.rule.Signed && m.arch == abi.ARM64
	default:
		m.fail(fmt.Errorf("has the unknown instruction %#x", op))
	}
}

func (m *machine) advance(delta uint64) { m.advanceTo(m.start + delta*m.common.codeAlign) }

func (m *machine) advanceTo(addr uint64) {
	if addr < m.start {
		m.fail(errors.New("goes backwards"))
	}
	if addr = min(addr, m.end); addr <= m.start {
		return
	}
	m.row = Row{m.start, addr, m.rule}
	m.row.Rule.Exprs = m.exprs[:len(m.exprs):len(m.exprs)]
	if m.rule.Return.Kind == Same && m.tracks(m.common.returnColumn) {
		m.row.Rule.Return = Location{Kind: IsReg, Reg: abi.Reg(m.common.returnColumn)}
	}
	m.visit(&m.row)
	m.start = addr
}

// tracks reports whether a DWARF register is one that a Rule has.
func (m *machine) tracks(reg uint64) bool {
	return reg < abi.NumRegs && m.arch.RegName(abi.Reg(reg)) != ""
}

func (m *machine) set(reg uint64, to Location) {
	if reg == m.common.returnColumn {
		m.rule.Return = to
	}
	if m.tracks(reg) {
		m.rule.Regs[reg] = to
	}
}

func (m *machine) restore(reg uint64) {
	if m.tracks(reg) {
		m.set(reg, m.initial.Regs[reg])
	} else {
		m.set(reg, m.initial.Return)
	}
}

func (m *machine) define(reg uint64, offset int64) {
	m.cfaReg, m.cfaOffset = reg, offset
	m.rule.CFA = m.relative(IsReg, reg, offset)
}

func (m *machine) scaled(kind Kind, factor int64) Location {
	return m.relative(kind, 0, factor*m.common.dataAlign)
}

// relative gives Undefined for what a Location can't hold.
func (m *machine) relative(kind Kind, reg uint64, offset int64) Location {
	if !m.tracks(reg) || offset != int64(int32(offset)) && m.wordSize == 8 {
		return Location{Kind: Undefined}
	}
	return Location{kind, abi.Reg(reg), int32(offset)}
}

func (m *machine) expression(kind Kind) Location {
	expr := m.block()
	c := m.format.cursor(expr, 0)
	if reg := uint64(c.byte() - opBreg0); reg <= opBreg31-opBreg0 && m.tracks(reg) {
		switch offset := c.sleb(); {
		case c.err != nil:
		case kind == IsExpr && len(c.rest) == 0:
			return m.relative(IsReg, reg, offset)
		case len(c.rest) == 0, kind == IsExpr && len(c.rest) == 1 && c.rest[0] == opDeref:
			return m.relative(AtReg, reg, offset)
		}
	}
	m.exprs = append(m.exprs, expr)
	return Location{Kind: kind, Offset: int32(len(m.exprs) - 1)}
}
