package abi_test

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"github.com/backtrail/backtrail/abi"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

var generalSizes = map[abi.Arch]int{abi.AMD64: 216, abi.I386: 68, abi.ARM64: 272, abi.S390X: 216, abi.S390: 144}

// general returns a general set of layout's shape, with the named values and zeros.
func general(layout abi.Arch, values map[string]uint64) []byte {
	data := make([]byte, generalSizes[layout])
	blank := must(abi.FromRegsets(layout, abi.Regsets{abi.General: data}))
	for name, value := range values {
		offset, size, err := blank.Offset(name)
		word := binary.LittleEndian.AppendUint64(nil, value)[:must(size, err)]
		if layout.ByteOrder() == binary.BigEndian {
			word = binary.BigEndian.AppendUint64(nil, value)[8-size:]
		}
		copy(data[offset:], word)
	}
	return data
}

func registers(layout abi.Arch, values map[string]uint64) *abi.Registers {
	return must(abi.FromRegsets(layout, abi.Regsets{abi.General: general(layout, values)}))
}

func TestContextAndWordSizes(t *testing.T) {
	for _, c := range []struct {
		layout  abi.Arch
		name    string
		value   uint64
		arch    abi.Arch
		context abi.Context
		kernel  int
	}{
		{abi.AMD64, "cs", 0x33, abi.AMD64, abi.User, 8},
		{abi.AMD64, "cs", 0x23, abi.I386, abi.User, 8},
		{abi.AMD64, "cs", 0x10, abi.AMD64, abi.Kernel, 8},
		{abi.I386, "cs", 0x23, abi.I386, abi.User, 8},
		{abi.I386, "cs", 0x73, abi.I386, abi.User, 4},
		{abi.I386, "cs", 0x60, abi.I386, abi.Kernel, 4},
		{abi.I386, "cs", 0x0f, abi.I386, abi.User, 0},
		{abi.ARM64, "pstate", 0x60001000, abi.ARM64, abi.User, 8},
		{abi.ARM64, "pstate", 0x600003c5, abi.ARM64, abi.Kernel, 8},
		{abi.S390X, "psw.mask", 0x0705000180000000, abi.S390X, abi.User, 8},
		{abi.S390X, "psw.mask", 0x0705000080000000, abi.S390, abi.User, 8},
		{abi.S390X, "psw.mask", 0x0704c00180000000, abi.S390X, abi.Kernel, 8},
		{abi.S390, "psw.mask", 0x070d0000, abi.S390, abi.User, 8},
	} {
		r := registers(c.layout, map[string]uint64{c.name: c.value})
		if r.Arch() != c.arch || r.Context() != c.context || r.KernelWordSize() != c.kernel {
			t.Errorf("%+v: got %v, %v, %d", c, r.Arch(), r.Context(), r.KernelWordSize())
		}
	}
}

func TestSignedAndUnsigned(t *testing.T) {
	const value = 0x12345678_fffffffe
	ptRegs := make([]byte, 168)
	copy(ptRegs[160:], []byte{0x80, 0x04, 0xff, 0xfe})
	compat := registers(abi.S390X, map[string]uint64{"psw.mask": 0x0705000080000000, "psw.addr": 0x400100, "r2": value})
	for _, c := range []struct {
		regs     *abi.Registers
		name     string
		signed   int64
		unsigned uint64
	}{
		{registers(abi.AMD64, map[string]uint64{"rax": value}), "RAX", value, value},
		{registers(abi.AMD64, map[string]uint64{"rax": value}), "eax", -2, 0xfffffffe},
		{registers(abi.AMD64, map[string]uint64{"rax": value, "cs": 0x23}), "ax", -2, 0xfffffffe},
		{registers(abi.ARM64, map[string]uint64{"x3": value}), "w3", -2, 0xfffffffe},
		{compat, "r2", -2, 0xfffffffe},
		{compat, "r2h", 0x12345678, 0x12345678},
		{compat, "psw.addr", 0x400100 - 1<<31, 0x80400100},
		{compat, "pc", 0x400100, 0x400100},
		{must(abi.FromPtRegs(abi.S390X, ptRegs)), "ilc", 0x8004, 0x8004},
		{must(abi.FromPtRegs(abi.S390X, ptRegs)), "trap", 0xfffe, 0xfffe},
		{must(abi.FromPerf(abi.AMD64, 1|1<<10|1<<16, []uint64{value, 0x23, 5})), "eax", -2, 0xfffffffe},
	} {
		if signed, unsigned := must(c.regs.Int(c.name)), must(c.regs.Uint(c.name)); signed != c.signed || unsigned != c.unsigned {
			t.Errorf("%v %s: got %d and %#x, want %d and %#x", c.regs.Arch(), c.name, signed, unsigned, c.signed, c.unsigned)
		}
	}
}

func TestRegisterErrors(t *testing.T) {
	s390x := registers(abi.S390X, map[string]uint64{"r0": 7})
	if got := must(s390x.At(16)); got != 7 {
		t.Errorf("offset 16 holds %d", got)
	}
	sample := must(abi.FromPerf(abi.AMD64, 1<<8, []uint64{0x1000}))
	if state := sample.State(); state.PC != 0x1000 || state.Known != 0 || sample.Context() != abi.UnknownContext {
		t.Errorf("a sample of the PC alone gave %+v in %v context", state, sample.Context())
	}
	var none *abi.Registers
	for _, c := range []struct {
		err, kind error
		text      string
	}{
		{errorOf(s390x.Uint("rax")), abi.ErrUnknownRegister, `"rax" on s390x`},
		{errorOf(s390x.Int("args")), abi.ErrAbsent, "args is absent"},
		{errorOf(s390x.Uint("f0")), abi.ErrAbsent, "f0"},
		{errorOf(sample.Uint("rsp")), abi.ErrAbsent, "rsp"},
		{errorOf(none.Uint("r2")), abi.ErrAbsent, "none"},
		{errorOf(none.Arg(abi.Native, 1, abi.Int, nil)), abi.ErrAbsent, "none"},
		{errorOf(sample.At(0)), abi.ErrAbsent, "offset 0"},
		{errorOf(s390x.At(216)), abi.ErrOffset, "216"},
		{errorOf(s390x.At(-8)), abi.ErrOffset, "-8"},
		{errorOf(s390x.At(17)), abi.ErrOffset, "17"},
		{errorOf(s390x.Arg(abi.Native, 0, abi.Int, nil)), abi.ErrOffset, "from 1"},
		{errorOf(abi.FromRegsets(abi.AMD64, nil)), abi.ErrAbsent, "general"},
		{errorOf(abi.FromRegsets(abi.ARM64, abi.Regsets{abi.General: make([]byte, 216)})), nil, "216 bytes"},
		{errorOf(abi.FromPtRegs(abi.S390X, make([]byte, 163))), nil, "163 bytes"},
		{errorOf(abi.FromPerf(abi.AMD64, 7, []uint64{1})), nil, "has 1 registers"},
		{s390x.Add(abi.Float, make([]byte, 8)), nil, "needs 136"},
	} {
		if c.err == nil || c.kind != nil && !errors.Is(c.err, c.kind) || !strings.Contains(c.err.Error(), c.text) {
			t.Errorf("got %v, want %v with %q", c.err, c.kind, c.text)
		}
	}
}

func errorOf[T any](_ T, err error) error { return err }

func TestStateUsesDWARFNumbers(t *testing.T) {
	for arch := range generalSizes {
		values := map[string]uint64{"pc": 0x1234}
		for reg := abi.Reg(0); arch.RegName(reg) != "" && arch.RegName(reg)[0] != 'f'; reg++ {
			values[arch.RegName(reg)] = 100 + uint64(reg)
		}
		state := registers(arch, values).State()
		for reg := range abi.Reg(abi.NumRegs) {
			want, wantKnown := values[arch.RegName(reg)]
			if got, known := state.Get(reg); got != want || known != wantKnown || state.PC != 0x1234 {
				t.Errorf("%v: register %d is %d (%v) at %#x", arch, reg, got, known, state.PC)
			}
		}
	}
}

func FuzzRegisters(f *testing.F) {
	for arch, size := range generalSizes {
		f.Add(uint8(arch), uint8(0), make([]byte, size), uint32(abi.Float), make([]byte, 528), uint64(3), []byte{1, 17, 19, 5, 5, 5, 17})
	}
	f.Fuzz(func(t *testing.T, target, convention uint8, data []byte, set uint32, extra []byte, mask uint64, typeNumbers []byte) {
		arch := abi.Arch(target)
		fromSets, _ := abi.FromRegsets(arch, abi.Regsets{abi.Regset(set): extra, abi.General: data})
		fromKernel, _ := abi.FromPtRegs(arch, data)
		fromPerf, _ := abi.FromPerf(arch, mask, make([]uint64, len(extra)%65))
		var types []abi.Type
		for _, n := range typeNumbers {
			types = append(types, abi.Type(n%21))
		}
		for _, regs := range []*abi.Registers{fromSets, fromKernel, fromPerf} {
			if regs == nil {
				continue
			}
			for _, reg := range regs.All() {
				if got := must(regs.Uint(reg.Name)); got != reg.Value {
					t.Errorf("%+v reads as %#x", reg, got)
				}
			}
			memory := &abi.Span{Addr: regs.SP(), Bytes: extra}
			_, _ = regs.Arg(abi.Convention(convention), int(mask), abi.Type(set), memory)
			if plan, err := abi.NewPlan(regs.Arch(), abi.Convention(convention), types, types[:min(len(types), 1)]); err == nil {
				for _, v := range plan.ReadResults(plan.ReadArgs(nil, regs, memory), regs, memory, abi.AfterReturn) {
					if !json.Valid(v.AppendJSON(nil)) {
						t.Errorf("%+v gives %s", v, v.AppendJSON(nil))
					}
				}
			}
		}
	})
}
