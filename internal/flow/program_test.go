package flow

import (
	"slices"
	"testing"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/testenv"
)

func TestTablesSpareTheScan(t *testing.T) {
	testenv.LinuxAMD64(t)
	file, err := image.Open(testenv.File(t, "/usr/lib/x86_64-linux-gnu/libstdc++.so.6"))
	if err != nil {
		t.Fatal(err)
	}
	p := Of(file)
	if left, all := total(p.uncovered()), total(p.code()); left > all/100 {
		t.Errorf("%d of %d bytes are left to scan", left, all)
	}
	p.whole = func() (*Analysis, error) { t.Fatal("the code was scanned"); return nil, nil }
	p.rest = p.whole
	entries := p.tables.Entries()
	entry := entries[len(entries)/2]
	if part, ok := p.Declared(entry.Start); !ok || part.Start != entry.Start {
		t.Errorf("found %#x for %#x", part, entry.Start)
	}
	if a, err := p.Around(entry.Start); err != nil || len(a.pieces) > 2 {
		t.Errorf("analysed more than a function and its cold part (%v)", err)
	}
}

func TestSubtract(t *testing.T) {
	got := Subtract([]Part{{0, 10, 7}, {10, 20, 0}, {30, 40, 0}}, []Part{{2, 4, 0}, {8, 12, 0}, {25, 45, 0}})
	if want := []Part{{0, 2, 7}, {4, 8, 7}, {12, 20, 0}}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

// The hardware trace's code is the first segment of a library, without the dynamic section.
func TestDumpedSegmentHasNoFunctionsInItsData(t *testing.T) {
	file, err := image.Open(testenv.Traces(t, "libxml2", "7ffff7819000.bin"))
	if err != nil {
		t.Fatal(err)
	}
	if got, want := Of(file).code(), []Part{{Start: 0x2d2d8, End: 0x15cf69}}; !slices.Equal(got, want) {
		t.Errorf("the code is %#x, want %#x", got, want)
	}
}
