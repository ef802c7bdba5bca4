package stackop_test

import (
	"testing"

	"github.com/backtrail/backtrail/internal/pttest"
	"github.com/backtrail/backtrail/internal/stackop"
	"github.com/backtrail/backtrail/x86"
)

func TestEffects(t *testing.T) {
	for _, c := range []struct {
		mode  x86.Mode
		code  string
		kind  stackop.Kind
		delta int64
	}{
		{64, "55", stackop.Add, -8},
		{64, "415c", stackop.Add, 8}, // pop r12
		{64, "6650", stackop.Add, -2},
		{64, "ff3424", stackop.Add, -8},
		{64, "ffd4", stackop.Add, -8}, // call rsp
		{64, "ffe4", stackop.Add, 0},  // jmp rsp
		{64, "c21000", stackop.Add, 24},
		{64, "4883c480", stackop.Add, -128},
		{64, "4881ec00100000", stackop.Add, -4096},
		{64, "488d642408", stackop.Add, 8},
		{64, "4883fc10", stackop.Add, 0}, // cmp rsp, 16
		{64, "4939e4", stackop.Add, 0},   // cmp r12, rsp
		{64, "4889e5", stackop.Add, 0},   // mov rbp, rsp
		{64, "4989c4", stackop.Add, 0},   // mov r12, rax
		{64, "83e0f0", stackop.Add, 0},   // and eax, -16, whose extension is rsp's number
		{64, "88c4", stackop.Add, 0},     // mov ah, al
		{64, "0f05", stackop.Add, 0},
		{64, "c9", stackop.FromFrame, 8},
		{64, "4889ec", stackop.FromFrame, 0},
		{64, "488be5", stackop.FromFrame, 0},
		{64, "488d65d8", stackop.FromFrame, -40},
		{64, "4883e4e0", stackop.Adjust, 0},
		{64, "4829c4", stackop.Adjust, 0},
		{64, "482b2500000000", stackop.Adjust, 0},
		{64, "488d2404", stackop.Adjust, 0},
		{64, "4c89c4", stackop.Copy, 0},
		{64, "4894", stackop.Copy, 0},
		{64, "498d62f8", stackop.Copy, 0},
		{64, "480f44e0", stackop.Copy, 0},
		{64, "488b23", stackop.Load, 0},
		{64, "488727", stackop.Load, 0},
		{64, "5c", stackop.Load, 0},
		{32, "e800000000", stackop.Add, -4},
		{32, "60", stackop.Add, -32},
		{32, "1f", stackop.Add, 4},
		{32, "c9", stackop.FromFrame, 4},
	} {
		var inst x86.Inst
		err := x86.Decode(pttest.Hex(c.code), c.mode, &inst)
		if kind, delta := stackop.Of(&inst); err != nil || kind != c.kind || delta != c.delta {
			t.Errorf("%s: kind %d and delta %d, want %d and %d (%v)", inst.Text(0, x86.Intel), kind, delta, c.kind, c.delta, err)
		}
	}
}
