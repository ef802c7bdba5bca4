package trace

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/backtrail/backtrail/internal/pttest"
	"github.com/backtrail/backtrail/internal/testenv"
	"github.com/backtrail/backtrail/perfdata"
)

// span is a part of a whole trace.
type span struct{ from, to int }

// snapshotsOf returns what perf saves of a ring when the trace has reached each
// of the heads: what is new until the ring is full, and then all of it.
func snapshotsOf(ring int, heads []int) (spans []span) {
	last := 0
	for _, head := range heads {
		if head >= ring {
			last = head - ring
		}
		spans, last = append(spans, span{last, head}), head
	}
	return spans
}

// snapshotFile saves spans of a trace. With a ring of 0 their offsets say nothing.
func snapshotFile(f perfFile, whole []byte, spans []span, ring int) []byte {
	f.snapshots = true
	for _, s := range spans {
		if f.offsets[0] = 0; ring > 0 {
			f.offsets[0] = uint64(s.from % ring)
		}
		f.trace(0, whole[s.from:s.to])
	}
	return f.bytes()
}

// expectJoined checks that the streams are the spans, with no byte twice.
func expectJoined(t *testing.T, tr *Trace, whole []byte, spans []span) {
	t.Helper()
	var want []span
	for _, s := range spans {
		if n := len(want); n > 0 && s.from <= want[n-1].to {
			want[n-1].to = s.to
		} else {
			want = append(want, s)
		}
	}
	streams := tr.Buffers[0].streams
	if len(streams) != len(want) {
		t.Fatalf("%v became %d streams, want %v", spans, len(streams), want)
	}
	for i, stream := range streams {
		got, err := io.ReadAll(io.NewSectionReader(stream.Data, 0, stream.Size))
		if err != nil || !bytes.Equal(bytes.TrimRight(got, "\x00"), bytes.TrimRight(whole[want[i].from:want[i].to], "\x00")) || stream.Lost != (i > 0) {
			t.Fatalf("of %v, stream %d has %d bytes (%v), want %v", spans, i, len(got), err, want[i])
		}
	}
}

// checkRandomSnapshots takes snapshots at random places, which overlap by at least least bytes or not at all.
func checkRandomSnapshots(t *testing.T, whole []byte, ring, least, rounds int) {
	random := rand.New(rand.NewPCG(uint64(len(whole)), 0))
	for round := range rounds {
		var heads []int
		for head := ring/4 + random.IntN(ring); head < len(whole) && len(heads) < 12; {
			heads = append(heads, head)
			head += []int{0, 1 + random.IntN(9), random.IntN(ring - least), random.IntN(ring - least), ring + 8 + random.IntN(ring-16)}[random.IntN(5)]
		}
		spans := snapshotsOf(ring, heads)
		if round%2 == 0 {
			expectJoined(t, open(t, snapshotFile(perfFile{}, whole, spans, ring), Options{}), whole, spans)
		} else if spans = slices.DeleteFunc(spans, func(s span) bool { return s.to < ring }); len(spans) > 0 {
			expectJoined(t, open(t, snapshotFile(perfFile{}, whole, spans, 0), Options{}), whole, spans)
		}
	}
}

// timedLoop is the trace of a loop at 0x1000, in segments that differ only in their times.
func timedLoop(segments int) (whole []byte) {
	for i := range segments {
		whole = append(whole, pttest.Script(fmt.Sprintf("psb tsc:%x exec:64 fup:1000 psbend", 1000+i)+strings.Repeat(" tnt:TTTTTT", 200))...)
	}
	return whole
}

func TestSnapshotsAreJoined(t *testing.T) {
	checkRandomSnapshots(t, timedLoop(400), 4096, 600, 200)
	checkRandomSnapshots(t, pttest.Random(1, 300_000).Trace, 8192, 7000, 100) // it has no times
}

func TestSnapshotsOfAHardwareTrace(t *testing.T) {
	whole, err := os.ReadFile(testenv.Traces(t, "mruby", "trace.pt"))
	if err != nil {
		t.Fatal(err)
	}
	checkRandomSnapshots(t, whole, 64<<10, 40<<10, 10)
}

func TestShortOverlapIsFoundByPosition(t *testing.T) {
	whole, spans := pttest.Random(1, 300_000).Trace, snapshotsOf(4096, []int{5000, 5000 + 4096 - 50})
	expectJoined(t, open(t, snapshotFile(perfFile{}, whole, spans, 4096), Options{}), whole, spans)
}

func TestOlderSnapshotIsLeftOut(t *testing.T) {
	whole := timedLoop(40)
	data := snapshotFile(perfFile{}, whole, []span{{0, 5000}, {1000, 3000}, {4000, 7000}}, 0)
	expectJoined(t, open(t, data, Options{}), whole, []span{{0, 7000}})
}

func TestPerfJoinsSnapshotsTheSameWay(t *testing.T) {
	var f perfFile
	f.mmap(where{10, 10, 100, 0}, 0x1000, 0, writeFile(t, "code", append(pttest.Hex("74fe 0f05"), make([]byte, 4096)...)))
	f.enter(where{10, 10, 101, 0})
	whole := append(timedLoop(60), pttest.Script("tnt:N tip_pgd")...)
	data := snapshotFile(f, whole, snapshotsOf(4096, []int{4096, 6001, 6001, 9003, 12000, len(whole)}), 4096)
	flow, summary := flowOf(t, open(t, data, Options{}))
	if gaps, _ := summary.Count(); gaps != 0 || strings.Count(flow, ":") != 60*200*6+2 {
		t.Errorf("%d instructions and %d gaps", strings.Count(flow, ":"), gaps)
	}
	if theirs := perfFlow(t, writeFile(t, "perf.data", data)); theirs != flow {
		t.Errorf("perf has %d instructions, and we have %d", strings.Count(theirs, ":"), strings.Count(flow, ":"))
	}
}

func FuzzSnapshots(f *testing.F) {
	whole := timedLoop(3)
	f.Add(whole[:500], whole[200:], whole[300:], uint64(200))
	f.Fuzz(func(t *testing.T, a, b, c []byte, offset uint64) {
		var pieces []*perfdata.Auxtrace
		var file []byte
		for i, data := range [][]byte{a, b, c} {
			pieces = append(pieces, &perfdata.Auxtrace{AuxOffset: uint64(i) * offset, DataOffset: int64(len(file)), DataSize: int64(len(data))})
			file = append(file, data...)
		}
		buffers, err := assemble(bytes.NewReader(file), pieces, nil, true, false)
		if err != nil || buffers[0].Size() > uint64(len(file)) {
			t.Fatalf("got %v, %v", buffers, err)
		}
		for _, stream := range buffers[0].streams {
			if n, err := io.Copy(io.Discard, io.NewSectionReader(stream.Data, 0, stream.Size)); n != stream.Size {
				t.Errorf("read %d of %d bytes: %v", n, stream.Size, err)
			}
		}
	})
}
