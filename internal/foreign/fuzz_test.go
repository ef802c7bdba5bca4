package foreign

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	_ "github.com/backtrail/backtrail/internal/testenv" // keeps the user's debuginfod servers out
	"github.com/backtrail/backtrail/perfdata"
	"github.com/backtrail/backtrail/pt"
)

const (
	sampleLog = "Intel PT Trace file. Version 0.5.\r\nCPU ID : 1\r\nKernel driver name: caf\xe9.sys\r\n" +
		"Base address: 0xFFFFF80012340000 - Size 0x0000B000\r\n\r\nBegin Trace Dump:\r\nBase address: junk\r\n"
	sampleSideband = "meta mtc_freq 3\n12.5 7 1a000 7f0000001000 8192 3000\t/lib/a b.so\n0.0 8 1b000 400000 00002000 12288 \t/bin/b\n" +
		"13.0 7 1a000 500000 2000 3000 /bin/hex\n14.0 7 1a000 600000 0\t/bin/old\n"
	sampleCPUID = "Supports PT\nTSC ratio:\t\t 2 284\nMax non Turbo Ratio:\t 34\nFamily:\t\t6\nModel:\t\t94\nStepping:\t3\n"
)

func TestWindowsLog(t *testing.T) {
	if got, err := ParseWindowsLog(Text([]byte(sampleLog))); err != nil || got != (WindowsModule{"café.sys", 0xfffff80012340000, 0xb000}) {
		t.Errorf("got %x, %v", got, err)
	}
	for _, text := range []string{"", "hello", strings.Replace(sampleLog, "0x0000B000", "B0O0", 1), strings.Replace(sampleLog, "Kernel", "", 1)} {
		if got, err := ParseWindowsLog(text); err == nil {
			t.Errorf("%q gives %x", text, got)
		}
	}
}

func TestSideband(t *testing.T) {
	s, err := ParseSideband(sampleSideband+"junk\n", sampleCPUID)
	if err != nil {
		t.Fatal(err)
	}
	want := []Map{
		{0, 8, 0x1b000, 0x400000, 0x2000, 0x3000, "/bin/b"}, {12.5, 7, 0x1a000, 0x7f0000001000, 0x2000, 0x3000, "/lib/a b.so"},
		{13, 7, 0x1a000, 0x500000, 0x2000, 0x3000, "/bin/hex"}, {14, 7, 0x1a000, 0x600000, 0, 0, "/bin/old"},
	}
	if !slices.Equal(s.Maps, want) || len(s.Warnings) != 1 || !strings.Contains(s.Warnings[0], "line 6") {
		t.Errorf("got %v, %q", s.Maps, s.Warnings)
	}
	if s.CPU != (pt.CPU{Family: 6, Model: 94, Stepping: 3}) || s.Clock != (pt.Clock{TSCTicks: 284, CrystalTicks: 2, MTCShift: 2, NominalRatio: 34}) {
		t.Errorf("got %+v, %+v", s.CPU, s.Clock)
	}
}

func FuzzWindowsLog(f *testing.F) {
	f.Add([]byte(sampleLog))
	f.Add([]byte("\xff\xfeI\x00n\x00"))
	f.Fuzz(func(t *testing.T, data []byte) {
		if m, _ := ParseWindowsLog(Text(data)); m.Base+m.Size < m.Base || strings.ContainsAny(m.Name, `/\`) {
			t.Fatalf("got %x", m)
		}
	})
}

func FuzzSideband(f *testing.F) {
	f.Add(sampleSideband, sampleCPUID)
	f.Fuzz(func(t *testing.T, text, cpuid string) {
		s, err := ParseSideband(text, cpuid)
		if err == nil && (s.Clock.MTCShift > 15 || slices.ContainsFunc(s.Maps, func(m Map) bool { return m.Addr+m.Size < m.Addr || m.Path == "" })) {
			t.Fatalf("got %+v", s)
		}
	})
}

func FuzzBundle(f *testing.F) {
	f.Add(`{"type": "intel-pt", "cpuInfo": {"vendor": "GenuineIntel", "family": 6}, "processes": [{"pid": 1, "threads": [{"tid": 2, "iptTrace": "t"}],
		"modules": [{"systemPath": "/a", "file": "a", "loadAddress": "0x1000", "uuid": "01020304-0506"}]}]}`)
	f.Add(`{"trace": {"type": "intel-pt"}, "cpus": [{"id": 1, "iptTrace": "t", "contextSwitchTrace": "s"}], "kernel": {"file": "k"},
		"tscPerfZeroConversion": {"timeMult": 1, "timeShift": 2, "timeZero": -3}}`)
	f.Fuzz(func(t *testing.T, text string) {
		IsBundle([]byte(text))
		b, err := ParseBundle(text, "dir")
		if err == nil && (len(b.Buffers) == 0 || slices.ContainsFunc(b.Buffers, func(b Buffer) bool { return b.Path == "" || (b.CPU < 0) == (b.TID < 0) })) {
			t.Fatalf("got %+v", b)
		}
	})
}

func FuzzSwitches(f *testing.F) {
	f.Add([]byte("\x0f\x00\x00\x00\x00\x20\x20\x00" + strings.Repeat("\x01", 24) + "\x02\x00\x00\x00\x00\x00\x08\x00"))
	f.Fuzz(func(t *testing.T, data []byte) {
		var latest uint64
		_ = ReadSwitches(bytes.NewReader(data), 3, func(r *perfdata.Switch) {
			if r.Time < latest || r.CPU != 3 {
				t.Fatalf("%+v follows time %d", r, latest)
			}
			latest = r.Time
		})
	})
}
