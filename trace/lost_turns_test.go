package trace

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/backtrail/backtrail/internal/pttest"
	"github.com/backtrail/backtrail/pt"
)

// turnTime is when the turn of that number starts. Each takes 90 ns.
func turnTime(turn int) uint64 { return 1000 + 100*uint64(turn) }

// takingTurns has thread 10 on CPU 0 in turns 1, 3 and 5, and on CPU 1 in turn 2.
// Thread 11 has turns 0, 4 and 6 on CPU 1. Turn N runs one instruction, at 0x1000+2N.
func takingTurns(t *testing.T, f *perfFile) {
	f.mmap(where{10, 10, 100, 0}, 0x1000, 0, writeFile(t, "code", pttest.Hex(strings.Repeat("0f05", 7))))
	f.fork(where{10, 10, 101, 0}, 10, 11)
	for turn, tid := range []int32{11, 10, 10, 10, 11, 10, 11} {
		f.enter(where{10, tid, turnTime(turn), uint64(1 - turn%2)})
		f.leave(where{10, tid, turnTime(turn) + 90, uint64(1 - turn%2)})
	}
	f.trace(0, turnsScript("1 3 5"))
}

// turnsScript gives the packets of the turns whose numbers are among the words. "N+" has no PSB.
func turnsScript(words string) []byte {
	var script string
	for word := range strings.FieldsSeq(words) {
		var turn int
		if _, err := fmt.Sscanf(word, "%d", &turn); err != nil {
			script += " " + word
			continue
		}
		if !strings.HasSuffix(word, "+") {
			script += fmt.Sprintf(" psb tsc:%x exec:64 psbend", 2*(turnTime(turn)+10))
		}
		script += visit(turnTime(turn)+20, 0x1000+2*uint64(turn))
	}
	return pttest.Script(script)
}

var lostTurnCases = []struct {
	name      string
	snapshots bool
	cpu1      func(*perfFile)
	cut       int
	want      string
}{
	{name: "nothing lost", want: "11:0 10:2 10:4 10:6 11:8 10:a 11:c",
		cpu1: func(f *perfFile) { f.trace(1, turnsScript("0 2 4 6")) }},
	{name: "a turn spent in the kernel", want: "11:0 10:2 10:6 11:8 10:a",
		cpu1: func(f *perfFile) { f.trace(1, turnsScript("0 4")) }},
	{name: "a whole snapshot", snapshots: true, want: "11:0 10:2 10:4 10:6 11:8 10:a 11:c",
		cpu1: func(f *perfFile) { f.trace(1, turnsScript("0 2 4 6")) }},
	{name: "truncated", want: "11:0 lost 10:2 lost 10:6 11:8 10:a 11:c",
		cpu1: func(f *perfFile) {
			f.trace(1, turnsScript("0"))
			f.truncated(where{10, 11, turnTime(0) + 80, 1})
			f.trace(1, turnsScript("4 6"))
		}},
	{name: "a loss in the turns of others", want: "11:0 10:2 10:4 10:6 11:8 lost 10:a 11:c",
		cpu1: func(f *perfFile) {
			f.trace(1, turnsScript("0 2 4"))
			f.offsets[1] += 100
			f.trace(1, turnsScript("6"))
		}},
	{name: "the start of a turn", want: "11:0 lost 10:2 lost 10:4 10:6 11:8 10:a 11:c",
		cpu1: func(f *perfFile) {
			f.trace(1, turnsScript("0"))
			f.offsets[1] += 100
			f.trace(1, turnsScript("2 4 6"))
		}},
	{name: "truncated for good", want: "11:0 lost 10:2 lost 10:6 10:a",
		cpu1: func(f *perfFile) {
			f.trace(1, turnsScript("0"))
			f.truncated(where{10, 11, turnTime(0) + 80, 1})
		}},
	{name: "a snapshot that starts late", snapshots: true, want: "10:2 lost 10:6 11:8 10:a 11:c",
		cpu1: func(f *perfFile) { f.trace(1, turnsScript("4 6")) }},
	{name: "a snapshot that ends early", snapshots: true, want: "11:0 10:2 lost 10:6 10:a",
		cpu1: func(f *perfFile) { f.trace(1, turnsScript("0")) }},
	{name: "no snapshot", snapshots: true, want: "10:2 lost 10:6 10:a", cpu1: func(*perfFile) {}},
	{name: "a file that is cut", cut: len(turnsScript("0")) + 20, want: "10:2 lost 10:6 10:a",
		cpu1: func(f *perfFile) { f.trace(1, turnsScript("0")) }},
	{name: "a wrapped buffer", want: "no-sync 10:2 lost 10:6 11:8 10:a 11:c",
		cpu1: func(f *perfFile) { f.trace(1, turnsScript("2+ 4 6")) }},
	{name: "an overflow", want: "11:0 overflow 10:2 lost 10:6 11:8 10:a 11:c",
		cpu1: func(f *perfFile) { f.trace(1, turnsScript("0 ovf 4+ 6+")) }},
	{name: "damage", want: "11:0 bad-packet 10:2 lost 10:6 11:8 10:a 11:c",
		cpu1: func(f *perfFile) { f.trace(1, turnsScript("0 raw:c9 2+ 4 6")) }},
	{name: "damage within a turn", want: "11:0 bad-packet 10:2 10:4 10:6 11:8 10:a 11:c",
		cpu1: func(f *perfFile) {
			f.trace(1, turnsScript(fmt.Sprintf("0 raw:c9 psb tsc:%x psbend 2+ 4 6", 2*(turnTime(0)+50))))
		}},
	{name: "missing code hides no turn", want: "11:0 no-code 10:2 10:4 10:6 11:8 10:a 11:c",
		cpu1: func(f *perfFile) { f.trace(1, turnsScript("0 tip_pge:9000 tnt:T tip_pgd 2+ 4+ 6+")) }},
}

func TestLostTurnsAreGaps(t *testing.T) {
	for _, c := range lostTurnCases {
		t.Run(c.name, func(t *testing.T) {
			f := &perfFile{snapshots: c.snapshots}
			takingTurns(t, f)
			c.cpu1(f)
			data := f.bytes()
			tr := open(t, data[:len(data)-c.cut], Options{})
			if got, _ := flowOf(t, tr); strings.ReplaceAll(got, ":100", ":") != c.want {
				t.Errorf("got  %s\nwant %s", strings.ReplaceAll(got, ":100", ":"), c.want)
			}
		})
	}
}

// While the decoder waits for an address that it can trust, the traced kernel switches threads.
func TestTurnsInAGapOfTheKernel(t *testing.T) {
	f := &perfFile{wide: true, kernel: true}
	f.enter(where{10, 10, 100, 0})
	for i, tid := range []int32{20, 30, 10, 20, 30} {
		f.handOver(where{0, 0, 200 + 100*uint64(i), 0}, tid, tid)
	}
	f.trace(0, pttest.Script(strings.NewReplacer("K", "ffffffff8100000").Replace(
		"psb tsc:100 fup:K0 psbend tnt:T tsc:1a0 tnt:T tsc:270 tnt:T tsc:330 tnt:N tip:9000 tnt:T "+
			"tsc:400 tip:K0 tsc:4c0 tip:K0 psb tsc:4d0 fup:K2 psbend tip_pgd")))
	kernel := Image{Path: writeFile(t, "kernel", pttest.Hex("74fe ffe0")), Addr: 0xffffffff81000000}
	got, _ := flowOf(t, open(t, f.bytes(), Options{Images: []Image{kernel}}))
	if got = strings.ReplaceAll(got, "ffffffff8100000", ""); got != "10:0 20:0 30:0 10:0 10:2 no-code lost lost 30:2" {
		t.Errorf("got %s", got)
	}
}

func TestLostTurnsInPartsAndSelections(t *testing.T) {
	f := &perfFile{snapshots: true}
	takingTurns(t, f)
	f.trace(1, turnsScript("4 6"))
	if got, _ := flowOf(t, open(t, f.bytes(), Options{Selection: Selection{TIDs: []int32{10}}})); got != "10:1002 lost 10:1006 10:100a" {
		t.Errorf("thread 10 alone: %s", got)
	}

	tr := open(t, f.bytes(), Options{})
	var start Position
	var gaps []pt.Event
	note := func(s *Stretch) error {
		if position, ok := s.Position(); ok && s.Buffer.CPU == 0 {
			start = position
		}
		gaps = append(gaps, slices.DeleteFunc(slices.Clone(s.Events), func(e pt.Event) bool { return e.Kind != pt.Gap })...)
		return nil
	}
	if _, err := tr.Read(pt.Flow, note); err != nil {
		t.Fatal(err)
	}
	if _, err := tr.ReadPart(start, Position{}, pt.Flow, note); err != nil || len(gaps) != 2 || gaps[0] != gaps[1] {
		t.Errorf("the whole and then CPU 0 have the gaps %+v, %v", gaps, err)
	}
}
