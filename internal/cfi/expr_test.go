package cfi

import (
	"errors"
	"testing"

	"github.com/backtrail/backtrail/abi"
)

// doubling is a memory below 0x10000 in which each address holds twice itself.
type doubling struct{}

func (doubling) Load(addr uint64, size int) (uint64, bool) {
	return 2 * addr & (1<<(8*size) - 1), addr < 0x10000
}

func frameFor(arch abi.Arch, pc uint64) *Frame {
	state := &abi.State{Arch: arch, PC: pc}
	state.Set(arch.SP(), 0x1000)
	return &Frame{State: state, Bias: 0x100, Memory: doubling{}}
}

func TestExpressions(t *testing.T) {
	plt := []byte{opBreg0 + 7, 8, opBreg0 + 16, 0, opLit0 + 15, opAnd, opLit0 + 11, opGe, opLit0 + 3, opShl, opPlus}
	for _, c := range []struct {
		name string
		arch abi.Arch
		pc   uint64
		expr []byte
		want uint64
		err  error
	}{
		{"a PLT entry before its push", abi.AMD64, 0x26, plt, 0x1008, nil},
		{"a PLT entry after its push", abi.AMD64, 0x2b, plt, 0x1010, nil},
		{"load", abi.AMD64, 0, []byte{opBreg0 + 7, 0x78, opDeref, opPlusUconst, 8}, 0x1ff8, nil},
		{"narrow load", abi.AMD64, 0, []byte{opBregx, 7, 3, opDerefSize, 1}, 6, nil},
		{"address", abi.I386, 0, []byte{opAddr, 1, 0, 0, 0}, 0x101, nil},
		{"big-endian constant", abi.S390X, 0, []byte{opConst1u + 2, 1, 2}, 0x102, nil},
		{"32 bits wrap", abi.I386, 0, []byte{opLit0, opLit0 + 1, opMinus}, 0xffffffff, nil},
		{"32 bits are signed", abi.I386, 0, []byte{opConsts, 0x78, opLit0 + 2, opDiv, opAbs}, 4, nil},
		{"rotate", abi.AMD64, 0, []byte{opLit0 + 1, opLit0 + 2, opLit0 + 7, opRot, opMinus, opMinus}, 8, nil},
		{"swap and over", abi.AMD64, 0, []byte{opLit0 + 5, opLit0 + 2, opSwap, opOver, opMinus, opMul}, 6, nil},
		{"count down", abi.AMD64, 0, []byte{opLit0 + 9, opLit0 + 1, opMinus, opDup, opBra, 0xfa, 0xff, opNot}, 1<<64 - 1, nil},
		{"endless loop", abi.AMD64, 0, []byte{opSkip, 0xfd, 0xff}, 0, ErrBadExpr},
		{"division by zero", abi.AMD64, 0, []byte{opLit0, opLit0, opDiv}, 0, ErrBadExpr},
		{"no operand", abi.AMD64, 0, []byte{opNeg}, 0, ErrBadExpr},
		{"cut short", abi.AMD64, 0, []byte{opConst8s, 1}, 0, ErrBadExpr},
		{"lost register", abi.AMD64, 0, []byte{opBreg0, 0}, 0, ErrNoRegister},
		{"no memory", abi.AMD64, 0, []byte{opConsts, 0x7f, opDeref}, 0, ErrNoMemory},
	} {
		if got, err := frameFor(c.arch, c.pc).Eval(c.expr); !errors.Is(err, c.err) || err == nil && got != c.want {
			t.Errorf("%s: got %#x, %v; want %#x, %v", c.name, got, err, c.want, c.err)
		}
	}
}

func FuzzEval(f *testing.F) {
	f.Add([]byte{opBreg0 + 4, 8, opDup, opBra, 1, 0, opNop, opPick, 1, opShra, opDeref})
	f.Fuzz(func(t *testing.T, expr []byte) {
		if value, err := frameFor(abi.I386, 0).Eval(expr, 1); err == nil && value>>32 != 0 {
			t.Errorf("%#x has more than 32 bits", value)
		}
	})
}
