package trace

import (
	"encoding/binary"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/backtrail/backtrail/internal/pttest"
	"github.com/backtrail/backtrail/pt"
)

// compiled has a compiler that puts a function at 0x5000, moves it, and reuses
// its place. clock turns the recording's times into those of the log.
func compiled(log string, counterTime bool, clock func(uint64) uint64) (recording, dump []byte) {
	d := pttest.NewJITDump(binary.LittleEndian, 10, counterTime)
	first := d.Load(clock(100), 0x5000, "first", pttest.Hex("90 0f05"))
	d.Move(clock(200), first, 0x5000, 0x5100, 3)
	d.Load(clock(300), 0x5000, "second", pttest.Hex("6690 0f05"))
	var f perfFile
	f.enter(where{10, 10, 90, 0})
	f.mmap(where{10, 10, 100, 0}, 0x1000, 0, log)
	f.mmap(where{10, 10, 105, 0}, 0x5000, 0x5000, "//anon") // it makes its code executable afterwards
	f.trace(0, pttest.Script("psb tsc:d0 exec:64 psbend"+visit(110, 0x5000)+visit(210, 0x5100)+visit(290, 0x5000)+visit(310, 0x5000)))
	return f.bytes(), d.Data
}

func TestGeneratedCodeOverTime(t *testing.T) {
	for _, c := range []struct {
		counterTime bool
		clock       func(uint64) uint64
		warning     string
	}{
		{true, func(time uint64) uint64 { return 2 * time }, "[]"},
		{false, func(time uint64) uint64 { return time + 1e9 }, "another clock"},
	} {
		recording, dump := compiled("/no/such/folder/jit-10.dump", c.counterTime, c.clock)
		tr := openPath(t, filepath.Join(writeFolder(t, map[string][]byte{"perf.data": recording, "jit-10.dump": dump}), "perf.data"), Options{})
		flow, _ := flowOf(t, tr)
		if names := namedFlow(t, tr); flow != "10:5000 10:5001 10:5100 10:5101 10:5000 10:5001 10:5000 10:5002" ||
			names != "first first first second" || !strings.Contains(fmt.Sprint(tr.Warnings), c.warning) {
			t.Errorf("got %s, named %s %q", flow, names, tr.Warnings)
		}
		if warnings := fmt.Sprint(open(t, recording, Options{}).Warnings); !strings.Contains(warnings, "jit-10.dump: not found") {
			t.Errorf("without the log: %s", warnings)
		}
	}
}

func TestPerfMapNamesGeneratedCode(t *testing.T) {
	var f perfFile
	f.mmap(where{10, 10, 100, 0}, 0x5000, 0x5000, "//anon")
	f.trace(0, pttest.Script("psb psbend"))
	dir := writeFolder(t, map[string][]byte{"perf.data": f.bytes(), "perf-10.map": []byte("5000 10 old\n5000 8 new one\n")})
	tr := openPath(t, filepath.Join(dir, "perf.data"), Options{})
	space := tr.Buffers[0].streams[0].Context(pt.Moment{}).Space
	if name, offset := space.Find(0x5004).Describe(0x5004); name != "new one" || offset != 4 {
		t.Errorf("got %s+%d", name, offset)
	}
}
