package record

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/backtrail/backtrail/internal/pttest"
	"github.com/backtrail/backtrail/perfdata"
)

func TestClockKeepsTime(t *testing.T) {
	outerStart := time.Now()
	c := must(newClock())(t)
	innerStart := time.Now()
	var last uint64
	for time.Since(innerStart) < 30*time.Millisecond {
		now := c.conversion.Time(c.ticks())
		if now <= last {
			t.Fatalf("time %d follows %d", now, last)
		}
		last = now
	}
	inner := time.Since(innerStart)
	got := time.Duration(c.conversion.Time(c.ticks()))
	if outer := time.Since(outerStart); got < inner*99/100 || got > outer*101/100 {
		t.Errorf("the clock says %v, want %v to %v", got, inner, outer)
	}
}

func TestRingKeepsTheEndFromAPSB(t *testing.T) {
	// The first packet's payload ends as a PSB begins.
	segment := append(pttest.Script("tip:82028202 psb psbend"), bytes.Repeat(pttest.Script("tnt:TN"), 30)...)
	start := pttest.Script("psb psbend")
	const size = 200
	for _, piece := range []int{1, 7, size, 3 * size} {
		for length := 1; length < 4*size; length++ {
			r := must(newRing(size))(t)
			all := bytes.Repeat(segment, 20)[:length]
			for part := range slices.Chunk(all, piece) {
				r.add(part)
			}
			older, newer, dropped := r.contents()
			kept := slices.Concat(older, newer)
			r.close()
			if !bytes.Equal(kept, all[dropped:]) || len(kept) > size || length <= size && dropped > 0 ||
				dropped > 0 && (!bytes.HasPrefix(kept, start) || len(kept) < size-2*len(segment)) {
				t.Fatalf("of %d bytes in pieces of %d, dropped %d and kept %x", length, piece, dropped, kept)
			}
		}
	}
}

// nameSink keeps the names of generated code.
type nameSink struct {
	Sink
	names []string
}

func (s *nameSink) Write(record perfdata.Record) error {
	if symbols, ok := record.(*perfdata.Symbols); ok {
		for _, symbol := range symbols.List {
			s.names = append(s.names, symbol.Name)
		}
	}
	return nil
}

func TestPerfMapIsFollowed(t *testing.T) {
	var sink nameSink
	out := must(createOutput(Options{Sink: &sink}, EngineStep))(t)
	path := writeFile(t, filepath.Join(t.TempDir(), "perf.map"), []byte("1000 10 stale\n"))
	names := newPerfMap(out, os.Getpid(), path)
	expect := func(why, contents, want string) {
		t.Helper()
		if contents != "" {
			writeFile(t, path, []byte(contents))
		}
		sink.names = nil
		names.update()
		if got := strings.Join(sink.names, ","); got != want {
			t.Errorf("%s: read %q, want %q", why, got, want)
		}
	}
	expect("left by another program", "", "")
	const first = "0x1000 0x10 a b\njunk\n2000 0 empty\nffffffffffffffff 2 wraps\n3000 8 unfin"
	expect("written", first, "a b")
	expect("appended to", first+"ished\n"+strings.Repeat("x", 2*maxPerfMapLine)+"\n4000 8 c\n", "unfinished,c")
	expect("rewritten", "5000 8 d\n", "d")

	names.owner, names.pid = names.owner+1, 0
	expect("someone else's", "5000 8 d\n6000 8 e\n", "")
	names.owner--
	remove(t, path)
	if err := os.Symlink(writeFile(t, path+".real", []byte("7000 8 f\n")), path); err != nil {
		t.Fatal(err)
	}
	expect("a link", "", "")
}

func FuzzPerfMap(f *testing.F) {
	f.Add("1000 10 name\n0x2000  0x8 two words\n")
	f.Fuzz(func(t *testing.T, text string) {
		var names perfMap
		for _, symbol := range names.readLines(strings.NewReader(text)) {
			if symbol.End <= symbol.Start || symbol.Name == "" || !strings.Contains(text[:names.offset], symbol.Name) {
				t.Errorf("read %+v", symbol)
			}
		}
	})
}
