package pt

import (
	"testing"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/x86"
)

func TestGraphIsWornByNewProcessesButNotByOldOnes(t *testing.T) {
	const processes, nodesEach = 20, minWornSize / 16
	library := image.NewModule("library", nil, nil)
	var spaces [processes]*image.Space
	for i := range spaces {
		spaces[i] = spaces[i].With(&image.Mapping{Start: uint64(i) << 20, End: uint64(i+1) << 20, Module: library})
	}
	visitAll := func(g *graph) {
		for i, space := range spaces {
			v := view{space, x86.Mode64}
			for offset := range uint64(nodesEach) {
				g.resolve(uint64(i)<<20+offset, v, g.viewID(v))
			}
		}
	}
	first := newGraph(0, 0)
	if visitAll(first); !first.worn(maxGraphSize) {
		t.Errorf("%d entries of %d processes are kept", first.size(), processes)
	}
	second := newGraph(0, 1)
	second.placed.met = first.placed.met
	if visitAll(second); second.worn(maxGraphSize) {
		t.Error("the same processes wear out the next graph too")
	}
}
