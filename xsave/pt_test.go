package xsave_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/backtrail/backtrail/xsave"
)

var tracing = xsave.PTState{
	Ctl: 0x1_0300_e70b, OutputBase: 0x1234_5000, OutputMaskPtrs: 0x640_0000_01ff, Status: 0x321_0000_0027,
	CR3Match: 5, Addr0A: 6, Addr0B: 7, Addr1A: 8, Addr1B: 9,
}

func TestPTMovesWithEarlierComponents(t *testing.T) {
	layout := &skylakeServer.describe(t).Layout
	var alone xsave.State
	for offset, s := range map[int]*xsave.State{0x240: &alone, 0x340: parse(t, haswell.linuxArea(), nil), 0xa00: parse(t, skylakeServer.linuxArea(), nil)} {
		s.SetPT(tracing)
		area, err := s.Marshal(xsave.Compacted, layout)
		if err != nil {
			t.Fatal(err)
		}
		for i, want := range []uint64{tracing.Ctl, tracing.OutputBase, tracing.OutputMaskPtrs, tracing.Status, 5, 6, 7, 8, 9} {
			if got := le.Uint64(area[offset+8*i:]); got != want {
				t.Errorf("word %d at %#x is %#x, want %#x", i, offset, got, want)
			}
		}
		if got, ok := parse(t, area, nil).PT(); !ok || got != tracing {
			t.Errorf("read back %+v", got)
		}
		expectHex(t, s, "rtit_addr1_a", "0000000000000008")
		_, err = s.Marshal(xsave.Standard, layout)
		expectError(t, err, "no place for pt in the standard form")
	}
}

func TestPTSizeIsInferred(t *testing.T) {
	const saved = 3 | 1<<xsave.PT | 1<<xsave.PKRU
	for _, size := range []int{72, 128} {
		area := compactedArea(saved, saved, 576+size+8)
		area[576+size] = 0x55
		expectHex(t, parse(t, area, nil), "pkru", "00000055")
	}
	if _, err := xsave.Parse(compactedArea(saved, saved, 4096), nil); !errors.Is(err, xsave.ErrUnknownLayout) {
		t.Errorf("with PKRU behind PT in a padded area: %v", err)
	}
	for _, size := range []int{648, 704, 4096} {
		if _, ok := parse(t, compactedArea(0x103, 0x100, size), nil).PT(); !ok {
			t.Errorf("no PT in %d bytes", size)
		}
	}
	_, err := xsave.Parse(compactedArea(0x103, 0x100, 647), nil)
	expectError(t, err, "pt is in use at 576 to 648")
}

func TestPTFields(t *testing.T) {
	set := func(fields []xsave.Field) string {
		var parts []string
		for _, f := range fields {
			if f.Value != 0 {
				parts = append(parts, strings.TrimSpace(fmt.Sprintf("%s=%d %s", f.Name, f.Value, f.Meaning)))
			}
		}
		return strings.Join(parts, ", ")
	}
	single := xsave.PTState{Ctl: 1<<55 | 2<<19 | 1<<18, OutputBase: 0x10_0000, OutputMaskPtrs: 0x20_0000_ffff}
	for got, want := range map[string]string{
		set(tracing.CtlFields()): "TraceEn=1, CYCEn=1, User=1, ToPA=1, MTCEn=1, TSCEn=1, BranchEn=1, " +
			"MTCFreq=3 every 8 crystal clock ticks, PSBFreq=3 every 16 KiB, ADDR0_CFG=1 trace inside the range",
		set(tracing.StatusFields()):                  "FilterEn=1, ContextEn=1, TriggerEn=1, Stopped=1, PacketByteCnt=801",
		set(tracing.MaskPtrsFields()):                "LowerMask=127, MaskOrTableOffset=3, OutputOffset=1600",
		set(single.CtlFields()):                      "CycThresh=2 at least 2 cycles, DisTNT=1, Reserved=262144",
		tracing.Output().String():                    "entry 3 of the ToPA table at 0x12345000, offset 0x640",
		single.Output().String():                     "one buffer of 65536 bytes at 0x100000, offset 0x20",
		xsave.PTState{Ctl: 1 << 6}.Output().String(): "the trace transport subsystem",
	} {
		if got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}

func TestCanSavePT(t *testing.T) {
	if cpu := skylakeServer.describe(t); cpu.CanSavePT() != nil || cpu.Layout.Slots[xsave.PT].Size != 128 {
		t.Errorf("Skylake: %v, %+v", cpu.CanSavePT(), cpu.Layout.Slots[xsave.PT])
	}
	expectError(t, haswell.describe(t).CanSavePT(), "lacks XSAVES")
	expectError(t, zen4.describe(t).CanSavePT(), "bit 8 of IA32_XSS")
}
