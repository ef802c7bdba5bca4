package pt

import (
	"testing"

	"github.com/backtrail/backtrail/internal/pttest"
)

func TestTime(t *testing.T) {
	// The crystal ticks every 4 TSC ticks, and an MTC comes every 8 crystal ticks.
	crystal := Clock{TSCTicks: 8, CrystalTicks: 2, MTCShift: 3}
	for _, c := range []struct {
		name      string
		clock     Clock
		reference uint64
		packets   string
		want      uint64
	}{
		{"TSC", Clock{}, 0, "tsc:1000", 0x1000},
		{"no time before a TSC", crystal, 0, "mtc:1 cyc:5 mtc:2", 0},
		{"MTC", crystal, 0, "tsc:1000 tma:10 mtc:3", 0x1000 + 8*4},
		{"MTC needs the ratio", Clock{}, 0, "tsc:1000 tma:10 mtc:3", 0x1000},
		{"MTC needs a TMA", crystal, 0, "tsc:1000 mtc:3", 0x1000},
		{"the fast counter lies before the TSC", crystal, 0, "tsc:1000 raw:02731200000300 mtc:3", 0x1000 - 3 + 6*4},
		{"MTC wraps", crystal, 0, "tsc:1000 tma:17f8 mtc:0 mtc:2", 0x1000 + 24*4},
		{"MTC above TMA's bits", Clock{TSCTicks: 1, CrystalTicks: 1, MTCShift: 12}, 0, "tsc:1000 tma:f800 mtc:30 mtc:31", 0x1000 + 0x1800},
		{"CYC by CBR", Clock{NominalRatio: 20}, 0, "tsc:1000 cbr:28 cyc:64", 0x1000 + 50},
		{"CBR changes", Clock{NominalRatio: 20}, 0, "tsc:1000 cbr:28 cyc:64 cbr:a cyc:64", 0x1000 + 250},
		{"CYC by MTC", crystal, 0, "tsc:1000 tma:0 cyc:40 mtc:1 cyc:20", 0x1000 + 32 + 16},
		{"CYC spans MTCs", crystal, 0, "tsc:1000 tma:0 cyc:40 mtc:1 mtc:2 cyc:50", 0x1000 + 32 + 40},
		{"CYC by TSC", Clock{}, 0, "tsc:1000 cyc:100 psb tsc:1200 psbend cyc:10", 0x1220},
		{"an overflow can't calibrate", crystal, 0, "tsc:1000 tma:0 cyc:40 mtc:1 ovf cyc:8 mtc:2 cyc:20", 0x1000 + 64 + 16},
		{"SKL168: nor can a PSB", crystal, 0, "tsc:1000 tma:0 cyc:40 mtc:1 psb psbend cyc:8 mtc:2 cyc:20", 0x1000 + 64 + 16},
		{"high bits", Clock{}, 3<<56 | 5, "tsc:1000", 3<<56 | 0x1000},
		{"high bits before a wrap", Clock{}, 3<<56 | 5, "tsc:fffffffffffff0", 3<<56 - 0x10},
		{"high bits after a wrap", Clock{}, 3<<56 - 5, "tsc:10", 3<<56 | 0x10},
	} {
		stream := streamOf(pttest.Script("psb psbend "+c.packets+" stop"), nil)
		stream.Reference = c.reference
		events := decode(t, NewDecoder(Config{Detail: Flow, Clock: c.clock}), stream).events
		if got := events[len(events)-1].TSC; got != c.want {
			t.Errorf("%s: got %#x, want %#x", c.name, got, c.want)
		}
	}
}

func TestTicks(t *testing.T) {
	trace := pttest.Script("psb tsc:64 cbr:1 fup:10 psbend cyc:1 cyc:2 tnt:T cyc:4 tnt:N tip_pgd cyc:8")
	expectFlow(t, Config{Detail: Timed, Clock: Clock{NominalRatio: 1}}, streamOf(trace, withCode(nil, 0x10, pttest.Hex("75fe 0f05"))),
		"[enable 10] [tick 103] 10 [tick 107] 10 12 [disable 0]")
}
