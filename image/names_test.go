package image

import "testing"

func TestLatestNameWins(t *testing.T) {
	var names Names
	names.Add([]Symbol{{0xfff0, 0x30000, "old"}, {5, 5, "empty"}, {^uint64(0) - 1, ^uint64(0), "top"}})
	names.Add([]Symbol{{0x20000, 0x20010, "new"}, {1 << 40, 1 << 60, "huge"}})
	for addr, want := range map[uint64]string{
		5: "", 0xffef: "", 0xfff0: "old", 0x1ffff: "old", 0x20000: "new", 0x20010: "old", 0x30000: "",
		^uint64(0) - 1: "top", 1 << 40: "huge", 1<<40 + maxNamedSize: "",
	} {
		if got, _ := names.At(addr); got.Name != want {
			t.Errorf("%#x is in %q, want %q", addr, got.Name, want)
		}
	}
}
