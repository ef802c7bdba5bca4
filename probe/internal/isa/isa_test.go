package isa

import (
	"encoding/hex"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/internal/linux/regset"
)

func bytesOf(text string) []byte {
	code, _ := hex.DecodeString(strings.ReplaceAll(text, " ", ""))
	return code
}

func TestSurvey(t *testing.T) {
	at := func(addrs ...uint64) []uint64 { return addrs }
	for name, c := range map[string]struct {
		arch abi.Arch
		code string
		isGo bool
		want Shape
	}{
		"two returns":     {abi.AMD64, "7401 c3 c3 90", false, Shape{Closed: true, Returns: at(0x1002, 0x1003)}},
		"tail call":       {abi.AMD64, "7401 c3 e900010000", false, Shape{}},
		"runs on":         {abi.AMD64, "7401 c3 31c0", false, Shape{}},
		"into the middle": {abi.AMD64, "7401 f0ff07 c3", false, Shape{}},
		"switch":          {abi.AMD64, "ffe0 c3", false, Shape{}},
		"Go's switch":     {abi.AMD64, "ffe0 c3", true, Shape{Closed: true, Returns: at(0x1002)}},
		"table in code":   {abi.AMD64, "8b0501000000 c3 c3c3", false, Shape{}},
		"loop":            {abi.I386, "49 75fd c3", false, Shape{true, at(0x1003), at(0x1001), at(0x1003), nil}},
		"arm64 loop":      {abi.ARM64, "000400d1 e0ffffb5 c0035fd6", false, Shape{true, at(0x1008), at(0x1004), at(0x1008), nil}},
		"s390 loop":       {abi.S390X, "0707 a727ffff 07fe", false, Shape{true, at(0x1006), at(0x1002), at(0x1006), nil}},
		"s390 ber":        {abi.S390X, "078e 07fe", false, Shape{}},
		"literal pool":    {abi.S390, "a7d50003 07fe 07fe", false, Shape{}},
	} {
		if got := For(c.arch).Survey(bytesOf(c.code), 0x1000, c.isGo); !reflect.DeepEqual(got, c.want) {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}

// A signal may come between any two instructions of a detour.
func TestLeaveUndoesAnUnfinishedCall(t *testing.T) {
	target := For(abi.AMD64)
	d, err := target.Displace(bytesOf("ff542408"), 0x1000, 0x2000) // call [rsp+8]
	if want := bytesOf("ff742408 ff3424 c744240804100000 c744240c00000000 c3"); err != nil || !slices.Equal(d.Code, want) {
		t.Fatalf("%+v, %v", d, err)
	}
	for offset, pushed := range map[uint64]uint64{0: 0, 4: 8, 7: 16, 15: 16, 23: 16} {
		regs := regset.Regs{Target: target.Target, Raw: make([]byte, 27*8)}
		regs.SetPC(0x2000 + offset)
		regs.SetSP(0x8000 - pushed)
		if !d.Leave(&regs) || regs.PC() != 0x1000 || regs.SP() != 0x8000 {
			t.Errorf("from offset %d: pc %#x, sp %#x", offset, regs.PC(), regs.SP())
		}
	}
}

func FuzzCode(f *testing.F) {
	for _, seed := range []string{"ff1500000000", "e3fe", "40000058", "ec120004807c", "0d10"} {
		f.Add(bytesOf(seed))
	}
	f.Fuzz(func(t *testing.T, code []byte) {
		for _, target := range targets {
			for _, addr := range target.Survey(code, 0x1000, false).Returns {
				if !target.IsBoundary(code, addr-0x1000) {
					t.Errorf("%v: a return at %#x", target.Arch, addr)
				}
			}
			target.FollowsCall(code)
			if d, err := target.Displace(code, 0x1000, 0x2000); err == nil && d.Emulate != nil {
				d.Emulate(&regset.Regs{Target: target.Target, Raw: make([]byte, target.Size())})
			} else if err == nil && len(d.Code) == 0 {
				t.Errorf("%v: an empty detour", target.Arch)
			}
		}
	})
}
