package cfi

import (
	"errors"

	"github.com/backtrail/backtrail/abi"
)

// The operations of DWARF expressions (DW_OP_*) that call frame information may use.
const (
	opAddr       = 0x03
	opDeref      = 0x06
	opConst1u    = 0x08
	opConst8s    = 0x0f
	opConstu     = 0x10
	opConsts     = 0x11
	opDup        = 0x12
	opDrop       = 0x13
	opOver       = 0x14
	opPick       = 0x15
	opSwap       = 0x16
	opRot        = 0x17
	opAbs        = 0x19
	opAnd        = 0x1a
	opDiv        = 0x1b
	opMinus      = 0x1c
	opMod        = 0x1d
	opMul        = 0x1e
	opNeg        = 0x1f
	opNot        = 0x20
	opOr         = 0x21
	opPlus       = 0x22
	opPlusUconst = 0x23
	opShl        = 0x24
	opShr        = 0x25
	opShra       = 0x26
	opXor        = 0x27
	opBra        = 0x28
	opEq         = 0x29
	opGe         = 0x2a
	opGt         = 0x2b
	opLe         = 0x2c
	opLt         = 0x2d
	opNe         = 0x2e
	opSkip       = 0x2f
	opLit0       = 0x30
	opLit31      = 0x4f
	opReg0       = 0x50
	opReg31      = 0x6f
	opBreg0      = 0x70
	opBreg31     = 0x8f
	opRegx       = 0x90
	opBregx      = 0x92
	opDerefSize  = 0x94
	opNop        = 0x96
)

const (
	maxOperands = 32
	maxSteps    = 1024 // an expression can loop
)

// The errors of [Frame.Eval].
var (
	ErrBadExpr    = errors.New("the expression is damaged or not supported")
	ErrNoRegister = errors.New("the expression needs a register whose value is lost")
	ErrNoMemory   = errors.New("the expression needs memory that can't be read")
)

// Frame is what an expression can refer to.
type Frame struct {
	State *abi.State
	Bias  uint64 // added to link addresses
	// Memory reads unsigned numbers of 1, 2, 4 or 8 bytes.
	Memory interface {
		Load(addr uint64, size int) (uint64, bool)
	}
}

// Eval returns the value of an expression. One for a register starts with the
// CFA as its only operand; one for the CFA starts with none.
func (f *Frame) Eval(expr []byte, operands ...uint64) (uint64, error) {
	e := evaluator{cursor: formatOf(f.State.Arch).cursor(expr, 0), frame: f, expr: expr}
	for _, value := range operands {
		e.push(value)
	}
	for steps := 0; len(e.rest) > 0; steps++ {
		if e.step(e.byte()); steps == maxSteps {
			e.fail(ErrBadExpr)
		}
	}
	result := e.pop()
	if errors.Is(e.err, errCutShort) {
		return 0, ErrBadExpr
	}
	return result, e.err
}

type evaluator struct {
	cursor
	frame *Frame
	expr  []byte
	depth int
	stack [maxOperands]uint64
}

func (e *evaluator) push(values ...uint64) {
	for _, value := range values {
		if e.depth == maxOperands {
			e.fail(ErrBadExpr)
			return
		}
		e.stack[e.depth] = e.wrap(value)
		e.depth++
	}
}

func (e *evaluator) pick(below int) uint64 {
	if below >= e.depth {
		e.fail(ErrBadExpr)
		return 0
	}
	return e.stack[e.depth-1-below]
}

func (e *evaluator) pop() uint64 {
	value := e.pick(0)
	e.depth = max(e.depth-1, 0)
	return value
}

func (e *evaluator) asSigned(value uint64) int64 {
	shift := 64 - 8*e.wordSize
	return int64(value<<shift) >> shift
}

func (e *evaluator) register(n uint64) uint64 {
	state := e.frame.State
	if state.Arch == abi.AMD64 && n == 16 || state.Arch == abi.I386 && n == 8 {
		return state.PC
	}
	value, known := state.Get(abi.Reg(min(n, abi.NumRegs)))
	if !known {
		e.fail(ErrNoRegister)
	}
	return value
}

func (e *evaluator) load(size int) {
	addr := e.pop()
	if size == 0 || size > e.wordSize || size&(size-1) != 0 || e.err != nil {
		e.fail(ErrBadExpr)
	} else if value, ok := e.frame.Memory.Load(addr, size); ok {
		e.push(value)
	} else {
		e.fail(ErrNoMemory)
	}
}

func (e *evaluator) jump(taken bool) {
	distance := e.signed(2)
	if target := e.addr() + uint64(distance); taken && e.err == nil {
		if target > uint64(len(e.expr)) {
			e.fail(ErrBadExpr)
		} else {
			e.rest = e.expr[target:]
		}
	}
}

func (e *evaluator) step(op byte) {
	switch {
	case opLit0 <= op && op <= opLit31:
		e.push(uint64(op - opLit0))
	case opReg0 <= op && op <= opReg31:
		e.push(e.register(uint64(op - opReg0)))
	case opBreg0 <= op && op <= opBreg31:
		e.push(e.register(uint64(op-opBreg0)) + uint64(e.sleb()))
	case opConst1u <= op && op <= opConst8s && op&1 == 0:
		e.push(e.unsigned(1 << ((op - opConst1u) / 2)))
	case opConst1u <= op && op <= opConst8s:
		e.push(uint64(e.signed(1 << ((op - opConst1u) / 2))))
	default:
		e.named(op)
	}
}

func (e *evaluator) named(op byte) {
	switch op {
	case opNop:
	case opAddr:
		e.push(e.unsigned(e.wordSize) + e.frame.Bias)
	case opConstu:
		e.push(e.uleb())
	case opConsts:
		e.push(uint64(e.sleb()))
	case opRegx:
		e.push(e.register(e.uleb()))
	case opBregx:
		e.push(e.register(e.uleb()) + uint64(e.sleb()))
	case opDeref:
		e.load(e.wordSize)
	case opDerefSize:
		e.load(int(e.byte()))
	case opDup:
		e.push(e.pick(0))
	case opOver:
		e.push(e.pick(1))
	case opPick:
		e.push(e.pick(int(e.byte())))
	case opDrop:
		e.pop()
	case opSwap:
		e.push(e.pop(), e.pop())
	case opRot:
		top, second, third := e.pop(), e.pop(), e.pop()
		e.push(top, third, second)
	case opAbs:
		value := e.asSigned(e.pop())
		e.push(uint64(max(value, -value)))
	case opNeg:
		e.push(-e.pop())
	case opNot:
		e.push(^e.pop())
	case opPlusUconst:
		e.push(e.pop() + e.uleb())
	case opSkip:
		e.jump(true)
	case opBra:
		e.jump(e.pop() != 0)
	default:
		right, left := e.pop(), e.pop()
		e.push(e.binary(op, left, right))
	}
}

func (e *evaluator) binary(op byte, left, right uint64) uint64 {
	a, b := e.asSigned(left), e.asSigned(right)
	switch op {
	case opAnd:
		return left & right
	case opOr:
		return left | right
	case opXor:
		return left ^ right
	case opPlus:
		return left + right
	case opMinus:
		return left - right
	case opMul:
		return left * right
	case opShl:
		return left << right
	case opShr:
		return left >> right
	case opShra:
		return uint64(a >> right)
	case opDiv:
		if b != 0 {
			return uint64(a / b)
		}
	case opMod:
		if right != 0 {
			return left % right
		}
	case opEq, opGe, opGt, opLe, opLt, opNe:
		if [...]bool{a == b, a >= b, a > b, a <= b, a < b, a != b}[op-opEq] {
			return 1
		}
		return 0
	}
	e.fail(ErrBadExpr)
	return 0
}
