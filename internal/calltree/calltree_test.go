package calltree

import (
	"math/rand/v2"
	"testing"

	"github.com/backtrail/backtrail/calls"
	"github.com/backtrail/backtrail/image"
)

// chain returns a tree in which each function calls the next.
func chain(functions ...*calls.Function) *calls.Tree {
	b := newBuilder()
	at := b.root
	for _, f := range functions {
		at = b.child(at, f)
		at.Calls, at.Self = 1, 3
	}
	return &calls.Tree{Root: b.finish()}
}

func TestShallowKeepsEachFunctionsCosts(t *testing.T) {
	const depth, distinct = 100_000, 20
	random, all := rand.New(rand.NewPCG(1, 2)), [distinct]calls.Function{}
	var functions []*calls.Function
	for i := range depth {
		functions = append(functions, &all[random.IntN(1+i*distinct/depth)]) // most first appear beyond the limit
	}
	tree := chain(functions...)
	want := map[calls.Cost]bool{}
	for _, cost := range tree.Costs() {
		want[cost] = true
	}
	shallow, nodes, deepest := Shallow(tree), 0, 0
	shallow.Walk(func(chain []*calls.Node) bool {
		nodes, deepest = nodes+1, max(deepest, len(chain))
		return true
	})
	if deepest > MaxDepth+distinct || nodes > MaxDepth+distinct*distinct || len(shallow.Costs()) != distinct {
		t.Errorf("%d nodes, %d deep", nodes, deepest)
	}
	for _, cost := range shallow.Costs() {
		if !want[cost] {
			t.Errorf("%+v has changed", cost)
		}
	}
}

func TestBinariesAreOneByBuildIDOrElseByPath(t *testing.T) {
	var sum Sum
	for _, m := range []*image.Module{
		{Path: "/a", BuildID: []byte{1}}, {Path: "/b", BuildID: []byte{1}}, {Path: "/b", BuildID: []byte{1}},
		{Path: "/c"}, {Path: "/c"},
		{Path: "/a", BuildID: []byte{2}},
	} {
		if err := sum.Add(chain(&calls.Function{Module: m, Addr: 16})); err != nil {
			t.Fatal(err)
		}
	}
	if got := sum.Tree().Costs(); len(got) != 3 || got[0].Calls != 3 || got[1].Calls != 2 || got[2].Calls != 1 {
		t.Errorf("%+v", got)
	}
}

func TestOnlyLikeSamplesAddUp(t *testing.T) {
	for events, fit := range map[[2]string]bool{
		{"cpu-clock:u", "cpu_core/cycles/"}:          true,
		{"cache-misses:upp", "cache-misses"}:         true,
		{"cycles", "cache-misses"}:                   false,
		{"sched:sched_switch", "sched:sched_wakeup"}: false,
	} {
		if err := addSampling(&calls.Sampling{Event: events[0]}, &calls.Sampling{Event: events[1]}); (err == nil) != fit {
			t.Errorf("%q: %v", events, err)
		}
	}
}
