package regs

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/xsave"
)

func TestX87Numbers(t *testing.T) {
	for digits, want := range map[string]string{
		"00000000000000000000": "0", "80000000000000000000": "-0", "403effffffffffffffff": "18446744073709551615",
		"4000c90fdaa22168c235": "3.1415926535897932385", "ffff8000000000000000": "-Infinity",
		"7fffc000000000000000": "NaN", "3fff4000000000000000": "invalid", "00018000000000000000": "3.3621031431120935063e-4932",
	} {
		value, _ := hex.DecodeString(digits)
		if got := (&register{kind: extended, value: value}).number(); got != want {
			t.Errorf("%s is %s, want %s", digits, got, want)
		}
	}
}

func TestLanes(t *testing.T) {
	value, _ := hex.DecodeString("c004000000000000" + "3fc00000ffffff80")
	for name, want := range map[string]string{
		"s8": "[-128, -1, -1, -1, 0, 0, -64, 63, 0, 0, 0, 0, 0, 0, 4, -64]", "u16": "[65408, 65535, 0, 16320, 0, 0, 0, 49156]",
		"s32": "[-128, 1069547520, 0, -1073479680]", "u64": "[4593671624212873088, 13836183955189006336]",
		"float": "[NaN, 1.5, 0.0, -2.0625]", "hex": "0xc0040000000000003fc00000ffffff80",
	} {
		lanes, _ := ParseLanes(name)
		if got := (&register{kind: vector, value: value}).text(lanes); got != want {
			t.Errorf("as %s: %s, want %s", name, got, want)
		}
	}
	lanes, _ := ParseLanes("double")
	if got := (&register{kind: vector, value: value, lanesFromTop: true}).text(lanes); !strings.HasPrefix(got, "[-2.5, 0.125") {
		t.Errorf("on s390: %s", got)
	}
}

func TestTextShowsTheNarrowestVector(t *testing.T) {
	var state xsave.State
	for name, at := range map[string]int{"zmm0": 15, "zmm1": 16, "zmm2": 63} {
		value := make([]byte, 64)
		value[at] = 1
		_ = state.Set(name, value)
	}
	var thread Thread
	thread.addState(&state)
	var out bytes.Buffer
	_ = Format{}.Write(&out, &thread)
	want := "vector:\n  xmm0 0x01" + strings.Repeat("00", 15) + "\n  ymm1 0x" + strings.Repeat("00", 15) + "01" + strings.Repeat("00", 16) +
		"\n  zmm2 0x01" + strings.Repeat("00", 63) + "\n  zero: zmm3-zmm15\n"
	if !strings.HasSuffix(out.String(), want) {
		t.Errorf("got:\n%swant:\n%s", &out, want)
	}
}

// sveSet has registers of 32 bytes, and each byte holds its offset after the header.
func sveSet() []byte {
	set := []byte{8: 32, 12: 1, 15: 0}
	for i := range 32*32 + 17*4 {
		set = append(set, byte(i))
	}
	return set
}

func TestSVE(t *testing.T) {
	read := func(set []byte) string {
		thread, err := decode(abi.ARM64, abi.Regsets{abi.General: make([]byte, 272), abi.ARM64SVE: set}, Layout{})
		if err != nil {
			t.Fatal(err)
		}
		return string(thread.json(Lanes{}))
	}
	for want, set := range map[string][]byte{
		`"z1":"0x3f3e3d3c`:                  sveSet(),
		`"p1":"0x07060504"`:                 sveSet(),
		`"ffr":"0x43424140"`:                sveSet(),
		"they have 1107 of 1108 bytes":      sveSet()[:1107],
		"a length of 33 bytes":              slices.Replace(sveSet(), 8, 9, 33),
		`"pstate":"0x0"},"args":[]}` + "\n": slices.Replace(sveSet(), 12, 13, 0),
	} {
		if got := read(set); !strings.Contains(got, want) {
			t.Errorf("no %s in %.3000s", want, got)
		}
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(uint8(abi.ARM64), make([]byte, 272), make([]byte, 528), sveSet())
	f.Add(uint8(abi.S390X), make([]byte, 216), make([]byte, 136), make([]byte, 256))
	f.Add(uint8(abi.AMD64), make([]byte, 216), make([]byte, 512), make([]byte, 832))
	f.Add(uint8(abi.I386), make([]byte, 68), make([]byte, 108), make([]byte, 512))
	f.Fuzz(func(t *testing.T, arch uint8, general, float, rest []byte) {
		sets := abi.Regsets{abi.General: general, abi.Float: float}
		for _, set := range []abi.Regset{abi.XSave, abi.FXSave, abi.ARM64SVE, abi.S390VectorLow, abi.S390VectorHigh} {
			sets[set] = rest
		}
		thread, err := decode(abi.Arch(arch), sets, Layout{})
		if err != nil {
			return
		}
		_ = Format{}.Write(io.Discard, thread)
		if line := thread.json(laneFormats["float"]); !json.Valid(line) {
			t.Errorf("%s", line)
		}
	})
}
