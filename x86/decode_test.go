package x86

import (
	"bytes"
	"encoding/hex"
	"errors"
	"slices"
	"strings"
	"testing"
)

func unhex(t testing.TB, text string) []byte {
	t.Helper()
	code, err := hex.DecodeString(strings.ReplaceAll(text, " ", ""))
	if err != nil {
		t.Fatal(err)
	}
	return code
}

// mustDecode decodes text, which must be exactly one instruction.
func mustDecode(t testing.TB, mode Mode, text string) *Inst {
	t.Helper()
	code, inst := unhex(t, text), new(Inst)
	if err := Decode(code, mode, inst); err != nil || !bytes.Equal(inst.Bytes(), code) {
		t.Fatalf("Decode(%s, %d) took % x: %v", text, mode, inst.Bytes(), err)
	}
	return inst
}

func TestControlFlow(t *testing.T) {
	const near, far = false, true
	for _, c := range []struct {
		mode   Mode
		code   string
		op     Op
		branch Branch
		far    bool
		target uint64 // from address 0x21000; 0 if not direct
	}{
		{64, "90", OpOther, BranchNone, near, 0},
		{64, "e8 fb ff ff ff", OpCall, BranchUnconditional, near, 0x21000},
		{64, "66 e8 00 01 00 00", OpCall, BranchUnconditional, near, 0x21106},
		{32, "66 e8 00 01", OpCall, BranchUnconditional, near, 0x1104},
		{16, "e9 00 f0", OpJmp, BranchUnconditional, near, 0x3},
		{16, "66 e9 00 00 01 00", OpJmp, BranchUnconditional, near, 0x31006},
		{32, "e9 00 00 fd ff", OpJmp, BranchUnconditional, near, 0xffff1005},
		{64, "e9 00 00 fd ff", OpJmp, BranchUnconditional, near, 0xffffffffffff1005},
		{64, "eb fe", OpJmp, BranchUnconditional, near, 0x21000},
		{64, "74 10", OpJcc, BranchConditional, near, 0x21012},
		{64, "0f 8f 10 00 00 00", OpJcc, BranchConditional, near, 0x21016},
		{64, "e3 10", OpJcc, BranchConditional, near, 0x21012},
		{64, "e0 10", OpLoop, BranchConditional, near, 0x21012},
		{64, "67 e2 10", OpLoop, BranchConditional, near, 0x21013},
		{64, "f3 c3", OpRet, BranchIndirect, near, 0},
		{32, "c2 08 00", OpRet, BranchIndirect, near, 0},
		{64, "48 cb", OpRet, BranchIndirect, far, 0},
		{64, "ff d0", OpCall, BranchIndirect, near, 0},
		{64, "d5 10 ff d0", OpCall, BranchIndirect, near, 0},
		{64, "ff 18", OpCall, BranchIndirect, far, 0},
		{64, "3e ff e0", OpJmp, BranchIndirect, near, 0},
		{64, "ff 28", OpJmp, BranchIndirect, far, 0},
		{64, "ff 30", OpOther, BranchNone, near, 0},
		{32, "9a 00 10 00 00 33 00", OpCall, BranchIndirect, far, 0},
		{16, "ea 00 10 00 f0", OpJmp, BranchIndirect, far, 0},
		{64, "d5 00 a1 88 77 66 55 44 33 22 11", OpJmp, BranchIndirect, near, 0x1122334455667788},
		{64, "c7 f8 10 00 00 00", OpOther, BranchNone, near, 0x21016},
		{32, "66 c7 f8 10 00", OpOther, BranchNone, near, 0x21015},
		{64, "cc", OpInt, BranchIndirect, far, 0},
		{64, "cd 80", OpInt, BranchIndirect, far, 0},
		{32, "ce", OpInt, BranchIndirect, far, 0},
		{64, "f1", OpInt, BranchIndirect, far, 0},
		{64, "48 cf", OpIret, BranchIndirect, far, 0},
		{64, "f3 0f 01 ec", OpIret, BranchIndirect, far, 0},
		{64, "0f 05", OpSyscall, BranchIndirect, far, 0},
		{32, "0f 34", OpSyscall, BranchIndirect, far, 0},
		{64, "48 0f 07", OpSysret, BranchIndirect, far, 0},
		{32, "0f 35", OpSysret, BranchIndirect, far, 0},
		{64, "0f 01 c1", OpCall, BranchIndirect, far, 0},
		{64, "0f 01 c2", OpVMEntry, BranchIndirect, far, 0},
		{64, "0f 01 c3", OpVMEntry, BranchIndirect, far, 0},
		{64, "f2 0f 01 ca", OpErets, BranchIndirect, far, 0},
		{64, "f3 0f 01 ca", OpEretu, BranchIndirect, far, 0},
		{64, "0f 01 ca", OpOther, BranchNone, near, 0},
		{64, "c5 f9 74 c0", OpOther, BranchNone, near, 0},
		{64, "62 f4 7c 18 ff f0", OpOther, BranchNone, near, 0},
	} {
		inst := mustDecode(t, c.mode, c.code)
		target, direct := inst.Target(0x21000)
		if inst.Op != c.op || inst.Branch != c.branch || inst.Far != c.far || target != c.target || direct != (c.target != 0) {
			t.Errorf("got %v %v far=%v to %#x, want %+v", inst.Op, inst.Branch, inst.Far, target, c)
		}
	}
}

func TestFields(t *testing.T) {
	for code, want := range map[string]Inst{
		"64 f0 4a 81 44 8d f0 78 56 34 12": {
			OpSize: 8, Prefixes: PrefixSegment | PrefixLock | PrefixREX, PrefixLen: 2, Segment: 0x64, Ext: ExtW | ExtX,
			Opcode: 0x81, OpcodeOffset: 3, HasModRM: true, ModRM: 0x44, HasSIB: true, SIB: 0x8d,
			Disp: -16, DispOffset: 6, DispSize: 1, Imm: 0x12345678, ImmOffset: 7, ImmSize: 4,
		},
		"48 66 b8 ff ff": { // a REX prefix counts only if it comes last
			OpSize: 2, Prefixes: PrefixOpSize, PrefixLen: 2, Opcode: 0xb8, OpcodeOffset: 2, Imm: -1, ImmOffset: 3, ImmSize: 2,
		},
		"c8 10 00 81": {OpSize: 4, Opcode: 0xc8, Imm: 16, ImmOffset: 1, ImmSize: 2, Imm2: 0x81, Imm2Size: 1},
		"d5 d9 af c1": {
			OpSize: 8, Prefixes: PrefixREX2, Ext: ExtR4 | ExtB4 | ExtW | ExtB,
			Map: 1, Opcode: 0xaf, OpcodeOffset: 2, HasModRM: true, ModRM: 0xc1,
		},
		"62 63 ed d3 25 0d 00 01 00 00 96": {
			OpSize: 8, Encoding: EVEX, Ext: ExtR | ExtR4 | ExtW, Map: 3, Opcode: 0x25, OpcodeOffset: 4,
			HasModRM: true, ModRM: 0x0d, Disp: 0x100, DispOffset: 6, DispSize: 4, Imm: -0x6a, ImmOffset: 10, ImmSize: 1,
			Vector: Vector{PP: 1, V: 18, L: 2, Mask: 3, Zeroing: true, Broadcast: true},
		},
	} {
		got := *mustDecode(t, Mode64, code)
		want.raw, want.Len, want.Mode, want.AddrSize = got.raw, got.Len, Mode64, 8
		if got != want {
			t.Errorf("%s:\n got %+v\nwant %+v", code, got, want)
		}
	}
}

func TestMemory(t *testing.T) {
	const none = NoRegister
	for _, c := range []struct {
		mode Mode
		code string
		want Memory // zero if there is none
	}{
		{64, "48 8b 44 24 f8", Memory{4, none, 1, false, -8}},
		{64, "4b 8b 04 e5 10 00 00 00", Memory{none, 12, 8, false, 16}},
		{64, "41 8b 05 10 00 00 00", Memory{RIP, none, 1, false, 16}},
		{32, "8b 05 10 00 00 00", Memory{none, none, 1, false, 16}},
		{32, "a1 10 00 00 00", Memory{none, none, 1, false, 16}},
		{16, "8b 43 fe", Memory{5, 7, 1, false, -2}},
		{64, "d5 30 8b 04 24", Memory{20, 20, 1, false, 0}},
		{64, "62 f1 7c 48 10 44 24 ff", Memory{4, none, 1, false, -64}},
		{64, "62 f1 7c 58 58 40 02", Memory{0, none, 1, false, 8}},
		{64, "62 f2 7d 41 90 44 a0 01", Memory{0, 20, 4, true, 4}},
		{64, "48 89 e5", Memory{}},
		{64, "0f 20 05", Memory{}},
		{64, "50", Memory{}},
	} {
		if got, ok := mustDecode(t, c.mode, c.code).Memory(); ok != (c.want != Memory{}) || ok && got != c.want {
			t.Errorf("%s: got %+v, %v, want %+v", c.code, got, ok, c.want)
		}
	}
}

func TestRIPTarget(t *testing.T) {
	for code, want := range map[string]uint64{
		"c6 05 f0 ff ff ff 01":       0x1_0000_0ff7,
		"67 8b 05 10 00 00 00":       0x1017,
		"c5 fd 6f 05 10 00 00 00":    0x1_0000_1018,
		"8b 04 25 10 00 00 00":       0,
		"8b 45 10":                   0,
		"0f 20 05":                   0,
		"a1 05 00 00 00 00 00 00 00": 0,
	} {
		if got, ok := mustDecode(t, Mode64, code).RIPTarget(0x1_0000_1000); got != want || ok != (want != 0) {
			t.Errorf("%s: got %#x, %v, want %#x", code, got, ok, want)
		}
	}
}

func TestPredicates(t *testing.T) {
	type answers struct{ repString, ptwrite, writesCR3 bool }
	for code, want := range map[string]answers{
		"f3 48 ab": {repString: true}, "f2 ae": {repString: true}, "f3 6c": {repString: true},
		"a4": {}, "f3 c3": {}, "f3 a8 01": {}, "f3 0f af c0": {},
		"f3 0f ae e0": {ptwrite: true}, "f3 48 0f ae 20": {ptwrite: true}, "0f ae 20": {}, "f3 0f ae c0": {},
		"0f 22 d8": {writesCR3: true}, "0f 20 d8": {}, "0f 22 e0": {},
	} {
		inst := mustDecode(t, Mode64, code)
		if got := (answers{inst.IsRepString(), inst.IsPTWrite(), inst.WritesCR3()}); got != want {
			t.Errorf("%s: got %+v, want %+v", code, got, want)
		}
	}
}

func TestErrors(t *testing.T) {
	for _, c := range []struct {
		mode Mode
		code string
		want error
	}{
		{64, "", ErrTruncated},
		{64, "66", ErrTruncated},
		{64, "0f 38", ErrTruncated},
		{64, "62 f1 7c", ErrTruncated},
		{64, "e8 00 00 00", ErrTruncated},
		{32, "c4", ErrTruncated},
		{64, "06", ErrInvalid},
		{64, "9a", ErrInvalid},
		{64, "82", ErrInvalid},
		{64, "0f 04", ErrInvalid},
		{64, "0f 38 ff", ErrInvalid},
		{64, "ff ff", ErrInvalid},
		{64, "ff d8", ErrInvalid},             // a far call needs memory
		{64, "8d c0", ErrInvalid},             // and so does lea
		{64, "f0 01 c0", ErrInvalid},          // and lock
		{64, "f0 89 00", ErrInvalid},          // mov takes no lock
		{64, "0f 22 c8", ErrInvalid},          // there is no cr1
		{64, "0f 0f c0 00", ErrInvalid},       // no such 3DNow! opcode
		{64, "66 c5 f8 77", ErrInvalid},       // a prefix before VEX
		{64, "c5 f0 10 c0", ErrInvalid},       // vvvv is in use
		{64, "c4 e0 78 10 c0", ErrInvalid},    // no map 0
		{64, "62 f1 7c 88 58 c0", ErrInvalid}, // zeroing without a mask
		{64, "62 f1 7c 68 58 c0", ErrInvalid}, // 1024 bits
		{64, "48 d5 00 90", ErrInvalid},       // REX before REX2
		{64, "d5 00 74 00", ErrInvalid},       // REX2 before a jump
		{64, "d5 00 66 90", ErrInvalid},       // a prefix after REX2
		{64, "d5 08 a1 00 00 00 00 00 00 00 00", ErrInvalid},
		{32, "62 f4 7c 08 01 c0", ErrInvalid}, // APX is for 64-bit mode
		{64, strings.Repeat("66", 14) + "90", nil},
		{64, strings.Repeat("66", 15) + "90", ErrInvalid},
		{64, strings.Repeat("66", 15), ErrInvalid},
		{64, strings.Repeat("2e", 60), ErrInvalid},
		{8, "90", ErrInvalid},
	} {
		inst := Inst{Len: 1}
		if err := Decode(unhex(t, c.code), c.mode, &inst); !errors.Is(err, c.want) || err != nil && inst != (Inst{}) {
			t.Errorf("Decode(%s, %d) = %v, %+v, want %v", c.code, c.mode, err, inst, c.want)
		}
	}
}

func TestDecodeDoesNotAllocate(t *testing.T) {
	g := newGenerator(3, Mode64)
	var code []byte
	for range 2000 {
		cell := g.next()
		code = append(code, cell[:]...)
	}
	allocations := testing.AllocsPerRun(3, func() {
		var inst Inst
		for k := range code {
			_ = Decode(code[k:], Mode64, &inst)
			_ = Decode(code[k:min(k+3, len(code))], Mode32, &inst)
		}
	})
	if allocations != 0 {
		t.Errorf("%v allocations", allocations)
	}
}

// checkInvariants holds for any bytes in any mode.
func checkInvariants(t *testing.T, code []byte, mode Mode) {
	var inst, other Inst
	err := Decode(code, mode, &inst)
	padded := slices.Concat(code, make([]byte, len(window{}))) // long enough for the fast path
	if errors.Is(err, ErrInvalid) && Decode(padded, mode, &other) == nil {
		t.Fatalf("% x in mode %d is invalid, yet starts %s", code, mode, other.Text(0, Intel))
	}
	for _, syntax := range []Syntax{Intel, ATT} {
		if text := inst.Text(0x1000, syntax); (text == badText) != (err != nil) || strings.Contains(text, "?") {
			t.Fatalf("% x in mode %d: text %q with error %v", code, mode, text, err)
		}
	}
	if err != nil {
		return
	}
	if Decode(padded, mode, &other) != nil || other != inst {
		t.Fatalf("% x in mode %d: the fast path gives %+v, not %+v", inst.Bytes(), mode, other, inst)
	}
	if Decode(inst.Bytes(), mode, &other) != nil || other != inst || !bytes.HasPrefix(code, inst.Bytes()) {
		t.Fatalf("% x in mode %d depends on what follows it", inst.Bytes(), mode)
	}
	for n := range inst.Len {
		if err := Decode(code[:n], mode, &other); !errors.Is(err, ErrTruncated) {
			t.Fatalf("% x in mode %d, cut to %d bytes: %v", inst.Bytes(), mode, n, err)
		}
	}
	end := inst.OpcodeOffset + 1 + inst.DispSize + inst.ImmSize + inst.Imm2Size
	for _, present := range []bool{inst.HasModRM, inst.HasSIB} {
		if present {
			end++
		}
	}
	if end != inst.Len {
		t.Fatalf("% x in mode %d: the fields end at %d", inst.Bytes(), mode, end)
	}
}

func TestInvariants(t *testing.T) {
	for _, mode := range modes {
		g := newGenerator(4, mode)
		for range 150_000 {
			cell := g.next()
			checkInvariants(t, cell[:], mode)
		}
	}
}

func FuzzDecode(f *testing.F) {
	for _, c := range textCases {
		f.Add(unhex(f, c.code))
	}
	f.Fuzz(func(t *testing.T, code []byte) {
		for _, mode := range modes {
			checkInvariants(t, code, mode)
		}
	})
}
