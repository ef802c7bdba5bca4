package record

import (
	"bytes"
	"slices"
	"testing"
	"time"

	"github.com/backtrail/backtrail/internal/pttest"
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
