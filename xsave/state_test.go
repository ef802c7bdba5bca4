package xsave_test

import (
	"errors"
	"maps"
	"slices"
	"testing"

	"github.com/backtrail/backtrail/xsave"
)

func TestEveryWayToALayoutGivesTheSameValues(t *testing.T) {
	for name, m := range models {
		t.Run(name, func(t *testing.T) {
			cpu, area := m.describe(t), m.linuxArea()
			want := parse(t, area, &cpu.Layout)
			if want.Components() != cpu.User || cpu.Layout.Size(xsave.Standard, cpu.User|cpu.Supervisor) != cpu.UserSize {
				t.Errorf("components %v, want %v in %d bytes", want.Components(), cpu.User, cpu.UserSize)
			}
			noted, err := xsave.ParseLayoutNote(m.layoutNote())
			if err != nil {
				t.Fatal(err)
			}
			bare := slices.Clone(area)
			copy(bare[464:512], pattern(60, 48)) // a bare XSAVE leaves these bytes as they were
			states := map[string]*xsave.State{"note": parse(t, area, noted), "inferred": parse(t, area, nil), "bare": parse(t, bare, nil)}
			for _, form := range []xsave.Form{xsave.Standard, xsave.Compacted} {
				written, err := want.Marshal(form, &cpu.Layout)
				if err != nil {
					t.Fatal(err)
				}
				if form == xsave.Standard && !slices.Equal(written, area) {
					t.Error("the area changed when it was written again")
				}
				states["written "+form.String()] = parse(t, written, &cpu.Layout)
				states["written and inferred "+form.String()] = parse(t, written, nil)
			}
			for how, s := range states {
				if !maps.Equal(values(s), values(want)) {
					t.Errorf("%s: the values differ", how)
				}
			}
		})
	}
}

func TestIntelAndAMDAgree(t *testing.T) {
	legacy := pattern(xsave.X87, 416)
	for _, m := range []model{skylakeServer, sapphireRapids, withAPX, zen4} {
		s := parse(t, m.linuxArea(), nil)
		expect(t, s, "st3", legacy[80:90])
		expect(t, s, "zmm2", slices.Concat(legacy[192:208], pattern(xsave.AVX, 48)[32:], pattern(xsave.ZMMHi256, 96)[64:]))
		expect(t, s, "ymm15", slices.Concat(legacy[400:], pattern(xsave.AVX, 256)[240:]))
		expect(t, s, "zmm31", pattern(xsave.Hi16ZMM, 1024)[960:])
		expect(t, s, "xmm17", pattern(xsave.Hi16ZMM, 80)[64:])
		expect(t, s, "k7", pattern(xsave.Opmask, 64)[56:])
		expect(t, s, "pkru", pattern(xsave.PKRU, 4))
	}
}

func TestOtherComponents(t *testing.T) {
	s := parse(t, skylakeServer.linuxArea(), nil)
	expect(t, s, "bnd3", pattern(xsave.MPXBounds, 64)[48:])
	expect(t, s, "bndstatus", pattern(xsave.MPXConfig, 16)[8:])
	s = parse(t, withAPX.linuxArea(), nil)
	expect(t, s, "r31", pattern(xsave.APX, 128)[120:])
	expect(t, s, "tilecfg", pattern(xsave.TileConfig, 64))
	expect(t, s, "tmm7", pattern(xsave.TileData, 8192)[7168:])
}

func TestCompactedOffsets(t *testing.T) {
	cpu := sapphireRapids.describe(t)
	const saved = 0x602e7 | 1<<xsave.PASID | 1<<xsave.CETUser
	for c, want := range map[xsave.Component]int{
		xsave.Opmask: 832, xsave.PKRU: 2432, xsave.PASID: 2440, xsave.CETUser: 2448, xsave.TileConfig: 2496, xsave.TileData: 2560, xsave.PT: 0,
	} {
		if got := cpu.Layout.Offset(xsave.Compacted, saved, c); got != want {
			t.Errorf("%v is at %d, want %d", c, got, want)
		}
	}
	if got := cpu.Layout.Size(xsave.Compacted, saved); got != cpu.SupervisorSize {
		t.Errorf("size %d, want %d", got, cpu.SupervisorSize)
	}
	area := compactedArea(saved, 1<<xsave.CETUser, 2464)
	copy(area[2448:], pattern(xsave.CETUser, 16))
	expect(t, parse(t, area, nil), "pl3_ssp", pattern(xsave.CETUser, 16)[8:])
}

func compactedArea(saved, inUse xsave.Mask, size int) []byte {
	area := make([]byte, size)
	le.PutUint64(area[512:], uint64(inUse))
	le.PutUint64(area[520:], uint64(saved)|1<<63)
	return area
}

func TestUnusedComponentsHaveTheirInitialValues(t *testing.T) {
	area := zen4.linuxArea()
	le.PutUint64(area[512:], 1<<xsave.ZMMHi256)
	s := parse(t, area, nil)
	expectHex(t, s, "fcw", "037f")
	expect(t, s, "st0", make([]byte, 10))
	expect(t, s, "zmm0", append(make([]byte, 32), pattern(xsave.ZMMHi256, 32)...))
	expect(t, s, "mxcsr", area[24:28])

	area = compactedArea(7, 0, 832)
	copy(area, pattern(xsave.X87, 416))
	expectHex(t, parse(t, area, nil), "mxcsr", "00001f80")
}

func TestSignalFrameEndsEarly(t *testing.T) {
	area := slices.Concat(sapphireRapids.linuxArea()[:2816], []byte("the rest of the stack"))
	le.PutUint32(area[464:], 0x46505853)
	le.PutUint64(area[472:], 0x202e7)
	le.PutUint32(area[480:], 2816)
	le.PutUint64(area[512:], 0x2e7)
	s := parse(t, area, nil)
	expect(t, s, "pkru", pattern(xsave.PKRU, 4))
	_, err := s.Get("tmm0")
	expectError(t, err, "tmm0 was not saved: the XSAVE area lacks tile_data")
}

func TestFXSAVE(t *testing.T) {
	_, err := xsave.ParseFXSAVE(make([]byte, 511))
	expectError(t, err, "it has 511 of 512 bytes")
	s, _ := xsave.ParseFXSAVE(pattern(xsave.X87, 512))
	expect(t, s, "xmm15", pattern(xsave.X87, 416)[400:])
	_, err = s.Get("ymm0")
	expectError(t, err, "lacks avx")
	_, err = s.Get("rax")
	expectError(t, err, `no XSAVE component has a register "rax"`)
}

func TestNoCutAreaIsRead(t *testing.T) {
	for name, m := range models {
		cpu, area := m.describe(t), m.linuxArea()
		packed, _ := parse(t, area, nil).Marshal(xsave.Compacted, &cpu.Layout)
		for _, whole := range [][]byte{area, packed} {
			for size := range len(whole) {
				if size > 3000 && size%97 != 0 {
					continue
				}
				if _, err := xsave.Parse(whole[:size], &cpu.Layout); err == nil {
					t.Fatalf("%s: read %d of %d bytes", name, size, len(whole))
				}
				// Only a cut to just the other vendor's size cannot be seen.
				if _, err := xsave.Parse(whole[:size], nil); err == nil && size != 2440 {
					t.Fatalf("%s: inferred and read %d of %d bytes", name, size, len(whole))
				}
			}
		}
	}
}

func TestBadAreas(t *testing.T) {
	changed := func(m model, offset int, value uint64) []byte {
		area := m.linuxArea()
		le.PutUint64(area[offset:], value)
		return area
	}
	for _, c := range []struct {
		area   []byte
		layout *xsave.Layout
		want   string
	}{
		{nil, nil, "cut short: it has 0 bytes"},
		{haswell.linuxArea()[:700], nil, "cut short: it has 700 bytes, and avx is in use at 576 to 832"},
		{zen4.linuxArea()[:1000], nil, "cut short: it has 1000 bytes"},
		{append(zen4.linuxArea(), 0), nil, "cannot tell the XSAVE layout: the area has 2441 bytes"},
		{changed(haswell, 512, 0x27), nil, "has opmask in use, which XCR0 0x7 lacks"},
		{changed(haswell, 512, 0x107), nil, "pt exists only in the compacted one"},
		{changed(haswell, 512, 1<<63), nil, "reserved bit 63"},
		{changed(haswell, 520, 7), nil, "without bit 63"},
		{changed(haswell, 520, 1<<63|3), nil, "has avx in use, which XCOMP_BV 0x3 lacks"},
		{changed(haswell, 528, 1), nil, "reserved bytes"},
		{changed(skylakeServer, 464, 0x802ff), nil, "no known processor"},
		{compactedArea(1<<40, 1<<40, 4096), nil, "component40 is newer"},
		{zen4.linuxArea(), &haswell.describe(t).Layout, "opmask zmm_hi256 hi16_zmm pkru, for which the layout has no place"},
		{compactedArea(0x307, 0x207, 4096), &alderLake.describe(t).Layout, "it holds pt, for which"},
	} {
		_, err := xsave.Parse(c.area, c.layout)
		expectError(t, err, c.want)
	}
}

func TestBadLayoutNotes(t *testing.T) {
	note := func(fields ...uint32) (b []byte) {
		for _, field := range fields {
			b = le.AppendUint32(b, field)
		}
		return b
	}
	for want, b := range map[string][]byte{
		"no multiple of 16":      note(2, 256, 576),
		"names component 258":    note(258, 256, 576, 0),
		"names avx twice":        note(2, 256, 576, 0, 2, 256, 576, 0),
		"gives avx no size":      note(2, 0, 576, 0),
		"its registers take 256": note(2, 255, 576, 0),
		"inside the first 576":   note(2, 256, 512, 0),
		"avx and opmask overlap": note(2, 256, 576, 0, 5, 64, 831, 0),
		"beyond any real area":   note(2, 256, 0xffffff80, 0),
	} {
		_, err := xsave.ParseLayoutNote(b)
		expectError(t, err, want)
	}
}

func TestSet(t *testing.T) {
	var s xsave.State
	value := pattern(9, 32)
	if err := s.Set("ymm3", value); err != nil {
		t.Fatal(err)
	}
	before := s
	_ = s.Set("ymm3", make([]byte, 32))
	expect(t, &before, "ymm3", value)
	expectHex(t, &s, "mxcsr", "00001f80")
	expectError(t, s.Set("xmm0", value), "has 16 bytes, not 32")
	_ = s.Set("r16", value[:8])
	_, err := s.Marshal(xsave.Standard, xsave.AMDLayout())
	expectError(t, err, "no place for apx in the standard form")
}

func TestDescribeWithoutXSAVE(t *testing.T) {
	_, err := xsave.Describe(func(_, _ uint32) (a, b, c, d uint32) { return 0x20, 0, 0, 0 })
	if !errors.Is(err, xsave.ErrNoXSAVE) {
		t.Error(err)
	}
}

func FuzzParse(f *testing.F) {
	for _, m := range []model{haswell, zen4, skylakeServer} {
		f.Add(m.linuxArea(), m.layoutNote())
	}
	f.Add(compactedArea(0x307, 0x307, 968), []byte{0})
	f.Fuzz(func(t *testing.T, area, note []byte) {
		layout, _ := xsave.ParseLayoutNote(note)
		s, err := xsave.Parse(area, layout)
		if err != nil {
			return
		}
		if layout == nil {
			h, _ := xsave.ParseHeader(area)
			layout, _ = xsave.InferLayout(h)
		}
		written, err := s.Marshal(xsave.Compacted, layout)
		if err != nil {
			t.Fatal(err)
		}
		if !maps.Equal(values(parse(t, written, layout)), values(s)) {
			t.Error("the values changed when they were written and read again")
		}
	})
}
