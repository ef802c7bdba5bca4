package xsave_test

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/backtrail/backtrail/xsave"
)

var le = binary.LittleEndian

func host(t *testing.T) *xsave.CPU {
	cpu, err := xsave.Host()
	if errors.Is(err, errors.ErrUnsupported) {
		t.Skip(err)
	} else if err != nil {
		t.Fatal(err)
	}
	return cpu
}

func forms(cpu *xsave.CPU) []xsave.Form {
	if cpu.XSAVEC {
		return []xsave.Form{xsave.Standard, xsave.Compacted}
	}
	return []xsave.Form{xsave.Standard}
}

func widestVector(cpu *xsave.CPU) (prefix string, width int) {
	switch {
	case cpu.Enabled.Has(xsave.ZMMHi256):
		return "zmm", 64
	case cpu.Enabled.Has(xsave.AVX):
		return "ymm", 32
	}
	return "xmm", 16
}

func parse(t *testing.T, area []byte, layout *xsave.Layout) *xsave.State {
	t.Helper()
	s, err := xsave.Parse(area, layout)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func expect(t *testing.T, s *xsave.State, name string, want []byte) {
	t.Helper()
	if got, err := s.Get(name); err != nil || !bytes.Equal(got, want) {
		t.Errorf("%s = %x (%v), want %x", name, got, err, want)
	}
}

// expectHex takes the value as a number, most significant digit first.
func expectHex(t *testing.T, s *xsave.State, name, digits string) {
	t.Helper()
	want, _ := hex.DecodeString(digits)
	slices.Reverse(want)
	expect(t, s, name, want)
}

func expectError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got error %v, want one with %q", err, want)
	}
}

// A model is a processor's CPUID leaf 0xD.
type model map[uint32][4]uint32

func (m model) cpuid(leaf, subleaf uint32) (eax, ebx, ecx, edx uint32) {
	switch leaf {
	case 0:
		return 0x20, 0, 0, 0
	case 1:
		return 0, 0, 1 << 26, 0
	}
	r := m[subleaf]
	return r[0], r[1], r[2], r[3]
}

func (m model) describe(t *testing.T) *xsave.CPU {
	t.Helper()
	cpu, err := xsave.Describe(m.cpuid)
	if err != nil {
		t.Fatal(err)
	}
	return cpu
}

var (
	skylakeServer = model{
		0: {0x2ff, 2696, 2696}, 1: {0xf, 2568, 0x100}, 2: {256, 576}, 3: {64, 960}, 4: {64, 1024},
		5: {64, 1088}, 6: {512, 1152}, 7: {1024, 1664}, 8: {128, 0, 1}, 9: {8, 2688},
	}
	sapphireRapids = model{
		0: {0x602e7, 11008, 11008}, 1: {0x1f, 10752, 0xdd00}, 2: {256, 576}, 5: {64, 1088}, 6: {512, 1152}, 7: {1024, 1664},
		8: {128, 0, 1}, 9: {8, 2688}, 10: {8, 0, 1}, 11: {16, 0, 1}, 12: {24, 0, 1}, 14: {48, 0, 1}, 15: {808, 0, 1},
		17: {64, 2752, 2}, 18: {8192, 2816, 6},
	}
	withAPX = model{
		0: {0xe02e7, 11008, 11008}, 1: {0x1f}, 2: {256, 576}, 5: {64, 1088}, 6: {512, 1152}, 7: {1024, 1664},
		9: {8, 2688}, 17: {64, 2752, 2}, 18: {8192, 2816, 6}, 19: {128, 960},
	}
	alderLake = model{0: {0x207, 2696, 2696}, 1: {0xf}, 2: {256, 576}, 9: {8, 2688}}
	haswell   = model{0: {7, 832, 832}, 1: {1}, 2: {256, 576}}
	zen3      = model{0: {0x207, 2440, 2440}, 1: {0xf, 840, 0x1800}, 2: {256, 576}, 9: {8, 2432}, 11: {16, 0, 1}, 12: {24, 0, 1}}
	zen4      = model{
		0: {0x2e7, 2440, 2440}, 1: {0xf, 2440, 0x1800}, 2: {256, 576}, 5: {64, 832}, 6: {512, 896}, 7: {1024, 1408},
		9: {8, 2432}, 11: {16, 0, 1}, 12: {24, 0, 1},
	}
	models = map[string]model{
		"Skylake": skylakeServer, "Sapphire Rapids": sapphireRapids, "APX": withAPX,
		"Alder Lake": alderLake, "Haswell": haswell, "Zen 3": zen3, "Zen 4": zen4,
	}
)

// pattern is a component's bytes: no two 16-byte runs of any components agree.
func pattern(c xsave.Component, size int) []byte {
	b := make([]byte, size)
	for i := range b {
		b[i] = [...]byte{byte(c) + 1, byte(i), byte(i >> 8), 0xa5}[i%4]
	}
	return b
}

// linuxArea builds a standard area as ptrace gives it, without the package's help.
func (m model) linuxArea() []byte {
	area := make([]byte, m[0][2])
	copy(area, pattern(xsave.X87, 416))
	le.PutUint64(area[464:], uint64(m[0][0]))
	le.PutUint64(area[512:], uint64(m[0][0]))
	for c := range xsave.Mask(m[0][0] &^ 3).All() {
		copy(area[m[uint32(c)][1]:], pattern(c, int(m[uint32(c)][0])))
	}
	return area
}

func (m model) layoutNote() (note []byte) {
	for c := range xsave.Mask(m[0][0] &^ 3).All() {
		for _, field := range []uint32{uint32(c), m[uint32(c)][0], m[uint32(c)][1], 0} {
			note = le.AppendUint32(note, field)
		}
	}
	return note
}

func values(s *xsave.State) map[string]string {
	all := map[string]string{}
	for r, value := range s.All() {
		all[r.Name] = string(value)
	}
	return all
}
