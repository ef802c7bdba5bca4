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

func TestLoadRefusesToWrapAround(t *testing.T) {
	if _, err := Load(Flat("code", make([]byte, 16)), 1<<64-8); err == nil {
		t.Error("no error")
	}
}
