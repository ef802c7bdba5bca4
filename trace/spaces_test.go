package trace

import (
	"testing"

	"github.com/backtrail/backtrail/image"
)

func TestSpacesOverTime(t *testing.T) {
	first, beside, over := &image.Mapping{Start: 0, End: 10}, &image.Mapping{Start: 10, End: 20}, &image.Mapping{Start: 0, End: 10}
	var timeline spaces
	timeline.Map(100, first)
	timeline.Map(200, beside)
	timeline.Map(250, first)
	timeline.Map(300, over)
	timeline.Reset(400, nil)
	for _, c := range []struct {
		time, addr uint64
		want       *image.Mapping
	}{{0, 5, first}, {150, 15, beside}, {299, 5, first}, {300, 5, over}, {399, 15, beside}, {400, 5, nil}} {
		if got := timeline.At(c.time).Find(c.addr); got != c.want {
			t.Errorf("at time %d, address %d: got %v, want %v", c.time, c.addr, got, c.want)
		}
	}
	if len(timeline.versions) != 3 {
		t.Errorf("%d versions, want 3", len(timeline.versions))
	}
}
