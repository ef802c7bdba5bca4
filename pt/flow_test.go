package pt

import (
	"strings"
	"testing"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/pttest"
)

var (
	broadwell = CPU{Family: 6, Model: 61}
	skylake   = CPU{Family: 6, Model: 94}
	goldmont  = CPU{Family: 6, Model: 92}
)

// Each case's code is at 0x10.
var flowCases = []struct {
	name, code, packets, want string
	cpu                       CPU
}{
	{name: "loop", code: "90 75fd 0f05", packets: "start:10 tnt:TN tip_pgd",
		want: "[enable 10] 10 11 10 11 13 [disable 0]"},
	{name: "long TNT", code: "75fe 0f05", packets: "start:10 tnt:TTTTTTTN tip_pgd",
		want: "[enable 10] 10 10 10 10 10 10 10 10 12 [disable 0]"},
	{name: "compressed return", code: "e802000000 0f05 c3", packets: "start:10 tnt:T tip_pgd",
		want: "[enable 10] 10 17 15 [disable 0]"},
	{name: "return in a later packet", code: "ffd0 0f05 7400 c3", packets: "start:10 tip:14 tnt:N tnt:T tip_pgd",
		want: "[enable 10] 10 14 16 12 [disable 0]"},
	{name: "call to the next instruction", code: "e802000000 0f05 e800000000 c3", packets: "start:10 tnt:T tip_pgd",
		want: "[enable 10] 10 17 1c 15 [disable 0]"},
	{name: "uncompressed return pops", code: "e802000000 0f05 ffd0 c3 c3", packets: "start:10 tip:1a tip:19 tnt:T tip_pgd",
		want: "[enable 10] 10 17 1a 19 15 [disable 0]"},
	{name: "deferred TIP", code: "7400 ffd0 0f05 c3", packets: "start:10 tnt:NT tip:16 tip_pgd",
		want: "[enable 10] 10 12 16 14 [disable 0]"},
	{name: "interrupt inside a block", code: "90 90 0f05 48cf", packets: "start:10 fup:11 tip:14 tip:11 tip_pgd",
		want: "[enable 10] 10 [interrupt 11>14] 14 11 12 [disable 0]"},
	{name: "interrupted spin", code: "90 ebfe", packets: "start:10 fup:11 tip_pgd",
		want: "[enable 10] 10 [interrupt 11>0] [disable 0]"},
	{name: "fault at an unmapped target", code: "ffd0", packets: "start:10 tip:5000 fup:5000 tip_pgd",
		want: "[enable 10] 10 [interrupt 5000>0] [disable 0]"},
	{name: "mode switch", code: "cb 48 90 cb", packets: "start:10 exec:32 tip:11 exec:64 tip:11 tip_pgd",
		want: "[enable 10] 10 11 12 13 11 13 [disable 0]"},
	{name: "16-bit", code: "b80000 cd21", packets: "psb psbend exec:16 tip_pge:10 tip_pgd",
		want: "[enable 10] 10 13 [disable 0]"},
	{name: "transaction", code: "c7f800000000 0f01d5 0f05", packets: "start:10 tsx:1 fup:10 tsx:0 fup:16 tip_pgd",
		want: "[enable 10] [begin 10] 10 [commit 16] 16 19 [disable 0]"},
	{name: "abort", code: "90 90 0f05", packets: "start:10 tsx:2 fup:11 tip:12 tip_pgd",
		want: "[enable 10] 10 [abort 11>12] 12 [disable 0]"},
	{name: "direct branch out of the filter", code: "eb00 eb00 90", packets: "start:10 tip_pgd:14",
		want: "[enable 10] 10 12 [disable 14]"},
	{name: "conditional branch out of the filter", code: "7470", packets: "start:10 tip_pgd:82",
		want: "[enable 10] 10 [disable 82]"},
	{name: "call out of the filter and back", code: "e802000000 0f05 ffd0 c3", packets: "start:10 tip_pgd:9000 tip_pge:19 tnt:T tip_pgd",
		want: "[enable 10] 10 17 [disable 9000] [enable 19] 19 15 [disable 0]"},
	{name: "mov cr3 stops tracing", code: "0f22d8 0f05", packets: "start:10 tip_pgd",
		want: "[enable 10] 10 [disable 0]"},
	{name: "mov cr3 with its PIP does not", code: "0f22d8 0f07", packets: "start:10 pip:a000 tip_pgd",
		want: "[enable 10] 10 [pip 13] 13 [disable 0]"},
	{name: "a PIP whose instruction is missing", code: "0f22d8 f4", packets: "start:10 pip:a000 pip:b000",
		want: "[enable 10] 10 [pip 13] 13 [no-code 14] [pip 0]"},
	{name: "ptwrite", code: "90 f30faee0 f30faee0 0f05", packets: "start:10 ptw:1 ptw+:2 fup:15 tip_pgd",
		want: "[enable 10] 10 11 [ptw 15] 15 [ptw 19] 19 [disable 0]"},
	{name: "power events take their FUP", code: "90 f4 0f05", packets: "start:10 mwait:1 pwre:1 exstop+ fup:11 pwrx:1 tip_pgd",
		want: "[enable 10] [mwait 10] [pwre 10] 10 [exstop 11] [pwrx 11] 11 12 [disable 0]"},
	{name: "PEBS items are no TNTs", code: "90 7400 0f05", packets: "start:10 raw:026380 raw:0401020304 bep+ fup:11 tnt:N tip_pgd",
		want: "[enable 10] [bbp 10] [bip 10] 10 [bep 11] 11 13 [disable 0]"},
	{name: "event trace", code: "90 90 0f05", packets: "start:10 exec:64 fup:11 evd:1 cfe:e fup:12 tip_pgd",
		want: "[enable 10] 10 [mode 11] [evd 11] [cfe 11] 11 [interrupt 12>0] [disable 0]"},
	{name: "PSB inside a block", code: "90 90 0f05", packets: "start:10 start:11 tip_pgd",
		want: "[enable 10] 10 11 12 [disable 0]"},

	{name: "overflow", code: "7400 90 0f05", packets: "start:10 tnt:N ovf fup:13 tip_pgd",
		want: "[enable 10] 10 [overflow 12] [enable 13] 13 [disable 0]"},
	{name: "overflow in a header", code: "90 0f05", packets: "psb exec:64 fup:10 ovf fup:11 tip_pgd",
		want: "[enable 10] [overflow 10] [enable 11] 11 [disable 0]"},
	{name: "BDM70", code: "90 0f05", packets: "start:10 cbr:1 tip_pge:11 tip_pgd",
		want: "[cbr 0] [enable 11] 11 [disable 0]"},
	{name: "SKD010", code: "90 0f05", packets: "start:10 ovf tip:11 tip_pgd",
		want: "[enable 10] [overflow 10] [enable 11] 11 [disable 0]"},
	{name: "SKD010 and a TIP that may be deferred", code: "90 0f05", packets: "start:10 ovf tnt:T tip:11 tip_pgd",
		want: "[enable 10] [overflow 10]"},
	{name: "APL11", code: "90 0f05", packets: "start:10 ovf tip_pgd tip_pge:11 tip_pgd",
		want: "[enable 10] [overflow 10] [enable 11] 11 [disable 0]"},
	{name: "APL12", code: "90 0f05", packets: "start:10 ovf fup:10 tip_pge:11 tip_pgd",
		want: "[enable 10] [overflow 10] [enable 11] 11 [disable 0]"},
	{name: "APL12 before a PSB", code: "0f22d8 90", packets: "start:10 ovf fup:10 pip:a000 psb psbend",
		want: "[enable 10] [overflow 10] [pip 0]"},
	{name: "APL12 before BDM70", code: "0f22d8 0f05", packets: "start:10 ovf fup:10 pip:a000 start:13 tip_pge:13 tip_pgd",
		want: "[enable 10] [overflow 10] [pip 0] [enable 13] 13 [disable 0]"},
	{name: "APL12 before a stop", code: "0f22d8 90", packets: "start:10 ovf fup:10 pip:a000 raw:0283",
		want: "[enable 10] [overflow 10] [pip 0] [stop 0]"},
	{name: "APL12 and a PIP", code: "90 0f22d8 0f05", packets: "start:10 ovf fup:10 pip:a000 exec:64 tip_pge:14 tip_pgd",
		want: "[enable 10] [overflow 10] [pip 0] [enable 14] 14 [disable 0]"},
	{name: "APL12 and more FUPs", code: "90 f30faee0 0f05", packets: "start:10 ovf fup:10 ptw:1 exstop+ fup:15 tsx:1 fup:15 tip_pge:15 tip_pgd",
		want: "[enable 10] [overflow 10] [ptw 0] [exstop 15] [enable 15] 15 [disable 0]"},
	{name: "APL12 or not, at the end", code: "90 0f22d8 90", packets: "start:10 ovf fup:10 pip:a000",
		want: "[enable 10] [overflow 10] [pip 0]"},
	{name: "APL12 or not, at another overflow", code: "0f22d8 0f05", packets: "start:10 ovf fup:10 pip:a000 ovf fup:13 tip_pgd",
		want: "[enable 10] [overflow 10] [pip 0] [overflow 0] [enable 13] 13 [disable 0]"},
	{name: "APL12 or not, at damage", code: "0f22d8 0f05", packets: "start:10 ovf fup:10 pip:a000 raw:c9 start:13 tip_pgd",
		want: "[enable 10] [overflow 10] [pip 0] [bad-packet 0] [enable 13] 13 [disable 0]"},
	{name: "APL12 and a long pause", code: "0f22d8 0f05", packets: "start:10 ovf fup:10" + strings.Repeat(" raw:5901", 2*maxHeld) + " pip:a000 tip_pge:13 tip_pgd",
		want: "[enable 10] [overflow 10] [pip 0] [enable 13] 13 [disable 0]"},
	{name: "no APL12, by a TNT", code: "90 0f22d8 7400 0f05", packets: "start:10 ovf fup:10 pip:a000 tnt:T tip_pgd",
		want: "[enable 10] [overflow 10] [enable 10] 10 11 [pip 14] 14 16 [disable 0]"},
	{name: "no APL12, by a PSB", code: "0f22d8 90 0f05", packets: "start:10 ovf fup:10 pip:a000 start:14 tip_pgd",
		want: "[enable 10] [overflow 10] [enable 10] 10 [pip 13] 13 14 [disable 0]"},
	{name: "no APL12, by an interrupt", code: "90 90 0f05", packets: "start:10 ovf fup:10 fup:11 tip:12 tip_pgd",
		want: "[enable 10] [overflow 10] [enable 10] 10 [interrupt 11>12] 12 [disable 0]"},
	{name: "SKD007", code: "90 0f05", packets: "start:10 raw:0702f3 fup:11 tip_pgd", cpu: skylake,
		want: "[enable 10] [overflow 10] [enable 11] 11 [disable 0]"},
	{name: "SKZ84", code: "0f05", packets: "start:10 raw:0273010101010099 tip_pgd",
		want: "[enable 10] 10 [disable 0]"},
	{name: "SKZ84 on another processor", code: "0f05", packets: "start:10 raw:0273010101010099 tip_pgd", cpu: goldmont,
		want: "[enable 10] [bad-packet 10]"},
	{name: "SKD022", code: "90 0f01c2", packets: "start:10 fup:11 tip_pgd", cpu: skylake,
		want: "[enable 10] 10 11 [disable 0]"},
	{name: "SKD022 on another processor", code: "90 0f01c2", packets: "start:10 fup:11 tip_pgd", cpu: goldmont,
		want: "[enable 10] 10 [interrupt 11>0] [disable 0]"},
	{name: "BDM64", code: "7402 ffd0 90 0f05", packets: "start:10 tnt:N tsx:2 fup:14 tip:15 tip_pgd", cpu: broadwell,
		want: "[enable 10] 10 [abort 14>15] 15 [disable 0]"},
	{name: "BDM64 needs a branch", code: "eb70 90 0f05", packets: "start:10 tsx:2 fup:12 tip:13 tip_pgd", cpu: broadwell,
		want: "[enable 10] 10 [no-code 82] [enable 12] [abort 12>13] 13 [disable 0]"},

	{name: "wrapped", code: "0f05", packets: "tnt:T raw:ffff start:10 tip_pgd",
		want: "[no-sync 0] [enable 10] 10 [disable 0]"},
	{name: "padding is no gap", code: "0f05", packets: "pad pad start:10 tip_pgd pad",
		want: "[enable 10] 10 [disable 0]"},
	{name: "cut between packets", code: "7400 90", packets: "start:10 tnt:N",
		want: "[enable 10] 10 [unfinished 12]"},
	{name: "cut inside a packet", code: "7400 90", packets: "start:10 tnt:N raw:4d00",
		want: "[enable 10] 10 [cut 12]"},
	{name: "cut inside a header", code: "90", packets: "psb raw:99",
		want: "[cut 0]"},
	{name: "damage can't swallow a PSB", code: "0f05", packets: "start:10 raw:02c388 start:10 tip_pgd",
		want: "[enable 10] [cut 10] [enable 10] 10 [disable 0]"},
	{name: "bad packet", code: "ffe0 0f05", packets: "start:10 raw:c9 tip:12 start:12 tip_pgd",
		want: "[enable 10] [bad-packet 10] [enable 12] 12 [disable 0]"},
	{name: "branch while off", code: "0f05", packets: "psb psbend tnt:T start:10 tip_pgd",
		want: "[stray-packet 0] [enable 10] 10 [disable 0]"},
	{name: "header says off", code: "90", packets: "start:10 psb psbend",
		want: "[enable 10] [stray-packet 10]"},
	{name: "header gives another mode", code: "48 cd80", packets: "start:10 psb exec:32 fup:10 psbend tip_pgd",
		want: "[enable 10] [stray-packet 10] [enable 10] 10 11 [disable 0]"},
	{name: "missing code is one gap", code: "ffd0 0f05", packets: "start:10 tip:9000 tip:9100 tip:12 tip_pgd",
		want: "[enable 10] 10 [no-code 9000] [enable 12] 12 [disable 0]"},
	{name: "deferred TIPs after a gap", code: "ffd0 7401 90 0f05", packets: "start:10 tip:9000 tnt:TNT tip:9100 raw:5901 tip:12 tnt:N start:15 tip_pgd",
		want: "[enable 10] 10 [no-code 9000] [enable 15] 15 [disable 0]"},
	{name: "a deferred TIP into missing code", code: "7400 ffd0 7401 90 0f05", packets: "start:10 tnt:NT tip:9000 tip:14 tnt:N tip_pgd",
		want: "[enable 10] 10 12 [no-code 9000]"},
	{name: "a deferred TIP after a return without a call", code: "c3 7401 90 0f05", packets: "start:10 tnt:TT tip:11 tnt:N tip_pgd",
		want: "[enable 10] 10 [bad-return 10]"},
	{name: "a TIP after the last outcome is used", code: "c3 7401 90 0f05", packets: "start:10 tnt:T tip:11 tnt:N tip_pgd",
		want: "[enable 10] 10 [bad-return 10] [enable 11] 11 13 14 [disable 0]"},
	{name: "a deferred TIP still shows missing code", code: "c3 90", packets: "start:10 tnt:TT tip:9000 tip:11 tip_pgd",
		want: "[enable 10] 10 [bad-return 10] [no-code 9000]"},
	{name: "a FUP sends out deferred TIPs", code: "ffd0 0f05", packets: "start:10 tip:9000 tnt:T tip:12 fup:9100 tip:12 tip_pgd",
		want: "[enable 10] 10 [no-code 9000] [enable 12] 12 [disable 0]"},
	{name: "a PTW sends out deferred TIPs", code: "ffd0 0f05", packets: "start:10 tip:9000 tnt:T ptw:1 tip:12 tip_pgd",
		want: "[enable 10] 10 [no-code 9000] [ptw 0] [enable 12] 12 [disable 0]"},
	{name: "code ends inside an instruction", code: "90 e800", packets: "start:10 tip_pgd",
		want: "[enable 10] 10 [no-code 11]"},
	{name: "invalid instruction", code: "90 06", packets: "start:10 tnt:T tip_pgd",
		want: "[enable 10] 10 [bad-code 11]"},
	{name: "TIP for a conditional branch", code: "7400 0f05", packets: "start:10 tip:12 tip_pgd",
		want: "[enable 10] 10 [mismatch 10] [enable 12] 12 [disable 0]"},
	{name: "TNT for an indirect branch", code: "ffe0", packets: "start:10 tnt:T tnt:T tip_pgd",
		want: "[enable 10] 10 [mismatch 10]"},
	{name: "FUP inside an instruction", code: "4801d8 0f05", packets: "start:10 fup:11 tip:13 tip_pgd",
		want: "[enable 10] 10 13 [mismatch 13] [enable 11] [interrupt 11>13] 13 [disable 0]"},
	{name: "return not taken", code: "c3", packets: "start:10 tnt:N tip_pgd",
		want: "[enable 10] 10 [mismatch 10]"},
	{name: "return without a call", code: "c3", packets: "start:10 tnt:T tip_pgd",
		want: "[enable 10] 10 [bad-return 10]"},
	{name: "jmp . and a TNT", code: "ebfe", packets: "start:10 tnt:T tip_pgd",
		want: "[enable 10] [endless-loop 10]"},
	{name: "jmp . and a TIP", code: "ebfe 0f05", packets: "start:10 tip:12 tip_pgd",
		want: "[enable 10] [endless-loop 10] [enable 12] 12 [disable 0]"},
	{name: "jmp . and a TIP.PGD", code: "ebfe", packets: "start:10 tip_pgd",
		want: "[enable 10] 10 [endless-loop 10]"},
	{name: "jmp . and a FUP elsewhere", code: "ebfe 90", packets: "start:10 fup:12 tip_pgd",
		want: "[enable 10] 10 [endless-loop 10] [enable 12] [interrupt 12>0] [disable 0]"},
	{name: "endless recursion", code: "e8fbffffff", packets: "start:10 tnt:T tip_pgd",
		want: "[enable 10] [endless-loop 10]"},
}

// tail lets the hot loop, which stops short of the end, see all of a trace.
var tail = make([]byte, 16)

func TestFlow(t *testing.T) {
	for _, c := range flowCases {
		t.Run(c.name, func(t *testing.T) {
			stream := streamOf(pttest.Script(c.packets), withCode(nil, 0x10, pttest.Hex(c.code)))
			d := NewDecoder(Config{Detail: Flow, CPU: c.cpu, Workers: 1})
			if got := decode(t, d, stream).String(); got != c.want {
				t.Errorf("got  %s\nwant %s", got, c.want)
			}
			// The same again with warm caches, unless padding would mend a cut packet.
			first := decode(t, d, stream)
			if gaps := first.gaps(); len(gaps) > 0 && gaps[len(gaps)-1].Cause == CutPacket {
				return
			}
			stream = streamOf(append(pttest.Script(c.packets), tail...), stream.Context(Moment{}).Space)
			if got := decode(t, d, stream).String(); got != c.want {
				t.Errorf("warm, got %s\nwant %s", got, c.want)
			}
		})
	}
}

func expectFlow(t *testing.T, config Config, stream Stream, want string) {
	t.Helper()
	config.Detail = max(config.Detail, Flow)
	if got := decode(t, NewDecoder(config), stream).String(); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestOwnEnginesDeferNoTIP(t *testing.T) {
	stream := streamOf(pttest.Script("start:10 tip:9000 tnt:TN tip:12 tip_pgd"), withCode(nil, 0x10, pttest.Hex("ffd0 0f05")))
	expectFlow(t, Config{Remarks: true}, stream, "[enable 10] 10 [no-code 9000] [enable 12] 12 [disable 0]")
}

func TestSKL014(t *testing.T) {
	stream := streamOf(pttest.Script("start:10 tip_pgd"), withCode(nil, 0x10, pttest.Hex("eb00 eb00 0f05")))
	traced := func(addr uint64, _ *image.Mapping) bool { return addr < 0x14 }
	expectFlow(t, Config{CPU: skylake, Traced: traced}, stream, "[enable 10] 10 12 [disable 0]")
	expectFlow(t, Config{CPU: goldmont, Traced: traced}, stream, "[enable 10] 10 12 14 [disable 0]")
}

func TestFlowCrossesMappings(t *testing.T) {
	// A call whose bytes lie in three mappings, and a return into a fourth.
	space := withCode(nil, 0x10, pttest.Hex("90 e8"))
	space = withCode(space, 0x12, pttest.Hex("0a00"))
	space = withCode(space, 0x14, pttest.Hex("0000"))
	space = withCode(space, 0x16, pttest.Hex("0f05"))
	space = withCode(space, 0x20, pttest.Hex("c3"))
	expectFlow(t, Config{}, streamOf(pttest.Script("start:10 tnt:T tip_pgd"), space), "[enable 10] 10 11 20 16 [disable 0]")
}

func TestLoopAcrossMappingsEnds(t *testing.T) {
	space := withCode(withCode(nil, 0x10, pttest.Hex("eb0e")), 0x20, pttest.Hex("ebee"))
	out := decode(t, NewDecoder(Config{Detail: Flow}), streamOf(pttest.Script("start:10 tnt:T tip_pgd"), space))
	if gaps := out.gaps(); len(gaps) != 1 || gaps[0].Cause != EndlessLoop || len(out.addresses) > 8 {
		t.Errorf("got %s", out)
	}
}

func TestAddressSpaceSwitch(t *testing.T) {
	kernel := withCode(nil, 0x10, pttest.Hex("0f22d8 0f07"))
	spaces := map[uint64]*image.Space{
		0xa000: withCode(kernel, 0x40, pttest.Hex("90 0f05")),
		0xb000: withCode(kernel, 0x40, pttest.Hex("6690 0f05")),
	}
	stream := streamOf(pttest.Script("psb pip:a000 fup:40 psbend tip:10 pip:b000 tip:40 tip_pgd"), nil)
	stream.Context = func(now Moment) Context { return Context{Space: spaces[now.CR3]} }
	expectFlow(t, Config{}, stream, "[enable 40] 40 41 10 [pip 13] 13 40 42 [disable 0]")
}

func TestCodeChangesUnderAnOpenCall(t *testing.T) {
	before := withCode(nil, 0x10, pttest.Hex("e803000000 90 0f05 0f05 c3"))
	after := withCode(before, 0x15, pttest.Hex("6690"))
	after = withCode(after, 0x17, pttest.Hex("cc"))
	stream := streamOf(pttest.Script("psb tsc:1 fup:10 psbend tip_pgd tsc:2 tip_pge:1a tnt:T tip_pgd"), nil)
	stream.Context = func(now Moment) Context { return Context{Space: []*image.Space{1: before, 2: after}[now.TSC]} }
	expectFlow(t, Config{}, stream, "[enable 10] 10 18 [disable 0] [enable 1a] 1a 15 17 [disable 0]")
}

func TestGapOffsets(t *testing.T) {
	trace := pttest.Script("start:10 pad pad raw:c9 start:10 pad tnt:N tip_pgd")
	stream := streamOf(trace, withCode(nil, 0x10, pttest.Hex("c3")))
	stream.Offset, stream.Lost = 1000, true
	gaps := decode(t, NewDecoder(Config{}), stream).gaps()
	const header = 16 + 2 + 9 + 2
	if len(gaps) != 3 || gaps[0].Cause != DataLost || gaps[0].Offset != 1000 ||
		gaps[1].Offset != 1000+header+2 || gaps[2].Offset != 1000+2*header+4 {
		t.Errorf("got %+v", gaps)
	}
}

func TestParseCPU(t *testing.T) {
	for text, want := range map[string]CPU{"6/85": {6, 85, 0}, "6/0x55/4": {6, 85, 4}, "19/01": {19, 1, 0}} {
		if got, err := ParseCPU(text); got != want || err != nil {
			t.Errorf("%s: got %v, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "6", "6/", "6/x", "6/1/2/3", "-6/1"} {
		if _, err := ParseCPU(text); err == nil {
			t.Errorf("%q is accepted", text)
		}
	}
}
