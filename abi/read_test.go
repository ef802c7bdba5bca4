package abi_test

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/backtrail/backtrail/abi"
)

func plan(arch abi.Arch, c abi.Convention, args, results string) *abi.Plan {
	return must(abi.NewPlan(arch, c, must(abi.ParseTypes(args)), must(abi.ParseTypes(results))))
}

func TestPlanErrors(t *testing.T) {
	for _, c := range []struct {
		arch                abi.Arch
		convention          abi.Convention
		args, results, want string
	}{
		{abi.S390X, abi.Regparm2, "", "", "regparm2 convention does not exist on s390x"},
		{abi.AMD64, abi.Fastcall, "", "", "fastcall convention does not exist on x86-64"},
		{abi.I386, abi.Windows, "", "", "does not exist"},
		{abi.S390, abi.Go, "", "", "does not exist"},
		{abi.S390, abi.GoStack, "", "", "does not exist"},
		{abi.UnknownArch, abi.GoStack, "", "", "does not exist"},
		{abi.AMD64, abi.Syscall, "int,int,int,int,int,int,int", "", "argument 7: a system call"},
		{abi.ARM64, abi.Syscall, "double", "", "no register for this double"},
		{abi.I386, abi.Syscall, "", "longlong", "result 1"},
		{abi.AMD64, abi.SystemV, "", "int,int", "one result"},
	} {
		_, err := abi.NewPlan(c.arch, c.convention, must(abi.ParseTypes(c.args)), must(abi.ParseTypes(c.results)))
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}

func TestBitsAboveAValueAreIgnored(t *testing.T) {
	const junk = 0xdeadbeef_fffffe00
	regs := registers(abi.AMD64, map[string]uint64{"rdi": junk, "rsi": junk, "rdx": junk, "rcx": junk})
	got := fmt.Sprint(plan(abi.AMD64, abi.Native, "int,uint,s16,bool", "").ReadArgs(nil, regs, nil))
	if want := "[-512 4294966784 -512 false]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

// allOrNothing is a memory that makes no partial reads.
type allOrNothing struct{ abi.Span }

func (m *allOrNothing) ReadMemory(buf []byte, addr uint64) (int, error) {
	if _, err := m.Span.ReadMemory(buf, addr); err != nil {
		return 0, err
	}
	return len(buf), nil
}

func TestStackBounds(t *testing.T) {
	const kernelStack = 0x380_0000_3f00
	stack := abi.Span{Addr: kernelStack, Bytes: make([]byte, 160+16)}
	stack.Bytes[167], stack.Bytes[175] = 6, 7
	p := plan(abi.S390X, abi.Native, "int,int,int,int,int,int,int,int,double", "")
	regs := registers(abi.S390X, map[string]uint64{"psw.mask": 0x0704c00180000000, "r15": kernelStack, "r6": 5})
	check := func(memory abi.Memory, want string, index int, cause error) {
		t.Helper()
		got := p.ReadArgs(nil, regs, memory)
		if fmt.Sprint(got[4:]) != want || !errors.Is(got[index].Err, cause) {
			t.Errorf("got %v and %v, want %s and %v", got[4:], got[index].Err, want, cause)
		}
	}
	check(&stack, "[5 6 7 <unreadable> <unreadable>]", 7, abi.ErrNotSaved)
	check(&allOrNothing{stack}, "[5 6 7 <unreadable> <unreadable>]", 8, abi.ErrAbsent)
	check(nil, "[5 <unreadable> <unreadable> <unreadable> <unreadable>]", 5, abi.ErrNotSaved)
	regs.SetStack(kernelStack-0x3f00, kernelStack+168)
	check(&stack, "[5 6 <unreadable> <unreadable> <unreadable>]", 6, abi.ErrOutsideStack)

	// Addresses don't wrap around to the memory at 0.
	low := &abi.Span{Bytes: make([]byte, 4096)}
	for arch, sp := range map[abi.Arch]uint64{abi.AMD64: 1<<64 - 8, abi.I386: 1<<32 - 4, abi.S390: 1<<31 - 8} {
		for _, position := range []int{7, math.MaxInt} {
			if v := must(registers(arch, map[string]uint64{"sp": sp}).Arg(abi.Native, position, abi.Int, low)); !errors.Is(v.Err, abi.ErrOutsideStack) {
				t.Errorf("%v: argument %d is %v (%v)", arch, position, v, v.Err)
			}
		}
	}
}

func TestPositionInAnI386Kernel(t *testing.T) {
	regs := registers(abi.I386, map[string]uint64{"cs": 0x60, "edx": 2, "esp": 0xc000})
	stack := &abi.Span{Addr: 0xc008, Bytes: []byte{9, 0, 0, 0}}
	if got := fmt.Sprint(must(regs.Arg(abi.Native, 2, abi.Int, stack)), must(regs.Arg(abi.Cdecl, 2, abi.Int, stack))); got != "2 9" {
		t.Errorf("got %s, want 2 9", got)
	}
}

func TestStrings(t *testing.T) {
	const base, size = 0x10000, 3 * 4096
	memory := abi.Span{Addr: base, Bytes: bytes.Repeat([]byte{'a'}, size)}
	memory.Bytes[5000] = 0
	for _, c := range []struct {
		convention   abi.Convention
		addr, length uint64
		want         abi.Value
		wantLength   int
	}{
		{abi.Native, 0, 0, abi.Value{Null: true}, 0},
		{abi.Native, base + 5000, 0, abi.Value{}, 0},
		{abi.Native, base + 4090, 0, abi.Value{}, 910},
		{abi.Native, base + 5000 - 4096, 0, abi.Value{}, 4096},
		{abi.Native, base + 5000 - 4097, 0, abi.Value{Truncated: true}, 4096},
		{abi.Native, base + size - 3, 0, abi.Value{Truncated: true}, 3},
		{abi.Go, 0, 0, abi.Value{}, 0},
		{abi.Go, base, 300, abi.Value{}, 300},
		{abi.Go, base, 1 << 63, abi.Value{Truncated: true}, 4096},
		{abi.Go, base + size - 3, 4, abi.Value{Truncated: true}, 3},
	} {
		regs := registers(abi.AMD64, map[string]uint64{"rdi": c.addr, "rax": c.addr, "rbx": c.length})
		c.want.Type, c.want.Bits, c.want.Text = abi.Str, c.addr, strings.Repeat("a", c.wantLength)
		for _, memory := range []abi.Memory{&memory, &allOrNothing{memory}} {
			if got := must(regs.Arg(c.convention, 1, abi.Str, memory)); got != c.want {
				t.Errorf("%v string at %#x: got %d bytes, truncated %v, %v", c.convention, c.addr, len(got.Text), got.Truncated, got.Err)
			}
		}
	}
	// Bit 31 of a 31-bit pointer is no part of the address.
	regs := registers(abi.S390, map[string]uint64{"r2": 1<<31 | base + 4998, "r3": 8})
	if got := fmt.Sprint(plan(abi.S390, abi.Native, "str,str", "").ReadArgs(nil, regs, &memory)); got != `["aa" <unreadable at 0x8>]` {
		t.Errorf("got %s", got)
	}
}

func TestX87Results(t *testing.T) {
	for _, c := range []struct {
		mantissa uint64
		exponent uint16
		want     string // as float, and as double
	}{
		{0, 0x8000, "-0.0 -0.0"},
		{0xaaaaaaaaaaaaaaab, 0x3ffd, "0.33333334 0.3333333333333333"},
		{1 << 63, 0x3fff - 1074, "0.0 5e-324"},
		{1<<63 | 1<<39 | 1, 0x3fff, "1.0000001 1.0000000596046448"}, // by way of a double, the float would be 1
		{1 << 63, 0x3fff + 200, "Infinity 1.6069380442589903e+60"},
		{1 << 63, 0xffff, "-Infinity -Infinity"},
		{3 << 62, 0x7fff, "NaN NaN"},
	} {
		for set, at := range map[abi.Regset][2]int{abi.Float: {28, 108}, abi.FXSave: {32, 512}, abi.XSave: {32, 832}} {
			data := make([]byte, at[1])
			binary.LittleEndian.PutUint64(data[at[0]:], c.mantissa)
			binary.LittleEndian.PutUint16(data[at[0]+8:], c.exponent)
			regs := must(abi.FromRegsets(abi.I386, abi.Regsets{abi.General: general(abi.I386, nil), set: data}))
			as := func(t string) abi.Value {
				return plan(abi.I386, abi.Native, "", t).ReadResults(nil, regs, nil, abi.AtReturn)[0]
			}
			if got := fmt.Sprint(as("float"), as("double")); got != c.want {
				t.Errorf("%#x %#x in set %#x: got %s, want %s", c.exponent, c.mantissa, set, got, c.want)
			}
		}
	}
}

func TestGoStackResultAtEachMoment(t *testing.T) {
	stack := &abi.Span{Addr: 0x1000, Bytes: []byte{8: 42, 11: 0}}
	for when, sp := range map[abi.Moment]uint64{abi.AtReturn: 0x1000, abi.AfterReturn: 0x1004} {
		regs := registers(abi.I386, map[string]uint64{"sp": sp})
		if got := fmt.Sprint(plan(abi.I386, abi.Go, "bool", "int").ReadResults(nil, regs, stack, when)); got != "[42]" {
			t.Errorf("at moment %d: got %s", when, got)
		}
	}
}

func TestFormats(t *testing.T) {
	double := func(f float64) abi.Value { return abi.Value{Type: abi.Float64, Bits: math.Float64bits(f)} }
	for _, c := range []struct {
		value      abi.Value
		text, json string
	}{
		{abi.Value{Type: abi.S64, Bits: 1 << 63}, "-9223372036854775808", ""},
		{abi.Value{Type: abi.U64, Bits: 1<<64 - 1}, "18446744073709551615", ""},
		{abi.Value{Type: abi.Bool, Bits: 1}, "true", ""},
		{abi.Value{Type: abi.Ptr}, "0x0", `"0x0"`},
		{abi.Value{Type: abi.Float32, Bits: uint64(math.Float32bits(0.1))}, "0.1", ""},
		{double(2), "2.0", ""},
		{double(1 << 63), "9.223372036854776e+18", ""},
		{double(math.NaN()), "NaN", `"NaN"`},
		{double(math.Inf(-1)), "-Infinity", `"-Infinity"`},
		{abi.Value{Type: abi.Str, Null: true}, "NULL", "null"},
		{abi.Value{Type: abi.Str, Text: "é\xff\x1b\""}, `"é\xff\x1b\""`, `"é\ufffd\u001b\""`},
		{abi.Value{Type: abi.Str, Text: "ab", Truncated: true}, `"ab"...`, `"ab…"`},
		{abi.Value{Type: abi.Int, Err: errors.New("why")}, "<unreadable>", `{"unreadable":"why"}`},
	} {
		if c.json == "" {
			c.json = c.text
		}
		if text, encoded := c.value.String(), string(must(json.Marshal(c.value))); text != c.text || encoded != c.json {
			t.Errorf("got %s and %s, want %s and %s", text, encoded, c.text, c.json)
		}
	}
}

// hit does what a probe does at each call.
func hit() func() {
	data := general(abi.AMD64, map[string]uint64{"cs": 0x33})
	p := plan(abi.AMD64, abi.Native, "int,long,ptr,int,int,int,int,int", "")
	stack := &abi.Span{Bytes: make([]byte, 64)}
	var regs abi.Registers
	var values []abi.Value
	return func() {
		_ = regs.Load(abi.AMD64, data)
		values = p.ReadArgs(values[:0], &regs, stack)
	}
}

func TestAHitAllocatesNothing(t *testing.T) {
	if n := testing.AllocsPerRun(100, hit()); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func BenchmarkHit(b *testing.B) {
	for hit := hit(); b.Loop(); {
		hit()
	}
}
