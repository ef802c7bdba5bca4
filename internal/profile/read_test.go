package profile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/calltree"
	"github.com/backtrail/backtrail/internal/explain"
	"github.com/backtrail/backtrail/internal/perfwrite"
	"github.com/backtrail/backtrail/perfdata"
	"github.com/backtrail/backtrail/report"
	"github.com/backtrail/backtrail/trace"
)

// writeProfile writes a profile of a program whose functions a, b and c take 16
// bytes each from 0x1000 on. Ending 1 is complete, and 2 is not.
func writeProfile(tb testing.TB, samples ...*perfdata.Sample) string {
	file, err := os.Create(filepath.Join(tb.TempDir(), "profile"))
	if err != nil {
		tb.Fatal(err)
	}
	w, err := perfwrite.NewProfileWriter(file, perfdata.Attr{Name: "ticks"})
	if err != nil {
		tb.Fatal(err)
	}
	records := []perfdata.Record{
		&perfdata.Binary{ID: 1, Layout: image.Layout{Machine: image.MachineX86_64, Segments: []image.Segment{{Size: 48, Exec: true}}}},
		&perfdata.Mmap{Addr: 0x1000, Len: 48, Prot: perfdata.ProtExec, Filename: "/gone", Binary: 1},
		&perfdata.Symbols{Binary: 1, List: []image.Symbol{{End: 16, Name: "a"}, {Start: 16, End: 32, Name: "b"}, {Start: 32, End: 48}}},
		&perfdata.Ending{ID: 1, Complete: true}, &perfdata.Ending{ID: 2, Reason: "cut"},
	}
	for _, sample := range samples {
		records = append(records, sample)
	}
	for _, record := range records {
		err = errors.Join(err, w.Write(record))
	}
	if err := errors.Join(err, w.Finish(perfdata.Features{}), file.Close()); err != nil {
		tb.Fatal(err)
	}
	return file.Name()
}

func chain(ending byte, addrs ...uint64) *perfdata.Sample {
	return &perfdata.Sample{Callchain: append([]uint64{perfdata.ContextUser}, addrs...), Raw: []byte{ending, 0, 0, 0}}
}

func someSamples() []*perfdata.Sample {
	return []*perfdata.Sample{
		chain(1, 0x1010, 0x1010),                       // the call is the last instruction of a
		chain(1, 0x1020, perfdata.ContextUser, 0x1010), // a signal came at the first of b
		chain(1, 0x102f, 0x1020),
		chain(2, 0x102f, 0x1020),
		chain(1, 0x1000, 0x1028, 0x1020),
		chain(9, 0x5000),
	}
}

func open(t *testing.T, path string) *trace.Trace {
	opened, err := trace.Open(path, trace.Options{Profiles: true})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { opened.Close() })
	return opened
}

func TestChainsBecomeATree(t *testing.T) {
	tree, warnings, err := Build(open(t, writeProfile(t, someSamples()...)).Profile)
	if err != nil || warnings != nil {
		t.Fatal(err, warnings)
	}
	var out strings.Builder
	out.WriteString(explain.Sampling(tree))
	if err := report.Write(&out, tree, report.Folded, report.Options{}); err != nil {
		t.Fatal(err)
	}
	const want = `6 samples of ticks in 1 thread
4 stacks complete (66.6%)
1 stack: cut
1 stack: the file does not say how the stack ended
b;gone+0x20 2
b;gone+0x20;a 1
[incomplete];b;gone+0x20 1
[unknown]+0x5000 1
a;b 1
`
	if out.String() != want {
		t.Errorf("got\n%swant\n%s", &out, want)
	}
}

func TestFileThatShrinksWhileMapped(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("files are not mapped")
	}
	large := chain(1, make([]uint64, 4000)...)
	path := writeProfile(t, large, large, large, large, large)
	err := ReadStacks(open(t, path).Profile, func(*perfdata.Sample, *calltree.Sample) { _ = os.Truncate(path, 0) })
	if err == nil || !strings.Contains(err.Error(), "cut short") {
		t.Errorf("got %v", err)
	}
}

func TestRegisterNumbers(t *testing.T) {
	for arch, want := range map[abi.Arch]map[string]uint64{
		abi.AMD64: {"rbx": 1, "rdx": 3, "rsi": 4, "rbp": 6, "rsp": 7, "r8": 16, "r15": 23},
		abi.I386:  {"ebx": 1, "ecx": 2, "edi": 5, "ebp": 6, "esp": 7},
		abi.S390X: {"r15": 15, "f1": 17, "f2": 18, "f9": 25, "f14": 30},
	} {
		var values []uint64
		for i := range uint64(34) {
			values = append(values, i)
		}
		var state abi.State
		if !loadState(&state, arch, 1<<34-1, values) || loadState(new(abi.State), arch, 1<<7-1, values[:7]) {
			t.Errorf("%v: wrong about having a program counter", arch)
		}
		for reg := range abi.Reg(abi.NumRegs) {
			if number, listed := want[arch.RegName(reg)]; listed && state.Regs[reg] != number {
				t.Errorf("%s is perf's register %d, not %d", arch.RegName(reg), number, state.Regs[reg])
			}
		}
	}
}

func FuzzBuild(f *testing.F) {
	data, err := os.ReadFile(writeProfile(f, someSamples()...))
	if err != nil {
		f.Fatal(err)
	}
	f.Add(data)

	// The same bytes, taken for the registers and stacks that perf records.
	const attrAt, userRegs, userStack = 112, 1 << 12, 1 << 13
	data, _ = os.ReadFile(writeProfile(f, &perfdata.Sample{Callchain: []uint64{0x7000, 0x1004, 16, 0x1020, 0x1010, 16}}))
	binary.LittleEndian.PutUint64(data[attrAt+24:], 0x10107|userRegs|userStack)
	binary.LittleEndian.PutUint64(data[attrAt+80:], 0b11<<7)
	f.Add(data)

	data, _ = os.ReadFile(writeProfile(f, chain(1, contextUserDeferred, 7), chain(1, 0x1000)))
	f.Add(data)

	f.Fuzz(func(t *testing.T, data []byte) {
		opened, err := trace.New(bytes.NewReader(data), int64(len(data)), trace.Options{Profiles: true})
		if err != nil || opened.Profile == nil {
			return
		}
		tree, _, err := Build(opened.Profile)
		if err != nil {
			return
		}
		counted := tree.Sampling.Complete
		for _, end := range tree.Sampling.Ends {
			counted += end.Count
		}
		if counted != tree.Root.Total {
			t.Errorf("%d samples, but %d endings", tree.Root.Total, counted)
		}
	})
}
