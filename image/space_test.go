package image

import (
	"math/rand/v2"
	"testing"
)

// A space must agree with an array of bytes, and leave its older versions alone.
func TestSpaceAgainstArray(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	spaces, memories := []*Space{nil}, [][200]byte{{}}
	for range 300 {
		start := random.Uint64N(180)
		m := &Mapping{Start: start, End: start + random.Uint64N(20)}
		memory := memories[len(memories)-1]
		for addr := m.Start; addr < m.End; addr++ {
			memory[addr] = byte(1 + random.IntN(255))
			m.Bytes = append(m.Bytes, memory[addr])
		}
		spaces, memories = append(spaces, spaces[len(spaces)-1].With(m)), append(memories, memory)
	}
	for version, space := range spaces {
		for addr, want := range memories[version] {
			var got byte
			if m := space.Find(uint64(addr)); m != nil {
				code, _ := m.Code()
				got = code[uint64(addr)-m.Start]
			}
			if got != want || space.Overlaps(uint64(addr), uint64(addr+1)) != (want != 0) {
				t.Fatalf("version %d, address %d: got %d, want %d", version, addr, got, want)
			}
		}
	}
}

func TestTimeline(t *testing.T) {
	first, beside, over := &Mapping{Start: 0, End: 10}, &Mapping{Start: 10, End: 20}, &Mapping{Start: 0, End: 10}
	var timeline Timeline
	timeline.Map(100, first)
	timeline.Map(200, beside)
	timeline.Map(250, first)
	timeline.Map(300, over)
	timeline.Reset(400, nil)
	for _, c := range []struct {
		time, addr uint64
		want       *Mapping
	}{{0, 5, first}, {150, 15, beside}, {299, 5, first}, {300, 5, over}, {399, 15, beside}, {400, 5, nil}} {
		if got := timeline.At(c.time).Find(c.addr); got != c.want {
			t.Errorf("at time %d, address %d: got %v, want %v", c.time, c.addr, got, c.want)
		}
	}
	if len(timeline.versions) != 3 {
		t.Errorf("%d versions, want 3", len(timeline.versions))
	}
}

func TestLoadRefusesToWrapAround(t *testing.T) {
	if _, err := Load(Flat("code", make([]byte, 16)), 1<<64-8); err == nil {
		t.Error("no error")
	}
}
