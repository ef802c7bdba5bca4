package image

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestCandidatesSortAsByComparison(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 100 {
		list, spread := make([]candidate, random.IntN(1500)), random.IntN(64)
		for i := range list {
			list[i] = candidate{Symbol: Symbol{Start: random.Uint64() >> spread, Name: "abc"[random.IntN(3):]}, rank: uint16(random.IntN(3))}
		}
		want := slices.SortedFunc(slices.Values(list), compareCandidates)
		if sortCandidates(list); !slices.Equal(list, want) {
			t.Fatalf("%d symbols of %d bits are out of order", len(list), 64-spread)
		}
	}
}
