package perfetto

import (
	"bufio"
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/backtrail/backtrail/internal/wire"
)

func TestRanksFollowDurations(t *testing.T) {
	for r := range rankOf(1<<64 - 1) {
		if d := r.shortest(); rankOf(d) != r || rankOf((r+1).shortest()-1) != r || r >= favour {
			t.Fatalf("rank %d begins at %d", r, d)
		}
	}
}

func TestStoreKeepsTheHighestRanksInOrder(t *testing.T) {
	const budget = 100 << 10
	var out bytes.Buffer
	s := store{out: bufio.NewWriter(&out), budget: budget}
	packetOf := func(i int) wire.Message { return packet(nil, wire.Message{}.Uint(packetTime, uint64(i)), 0) }
	random, ranks := rand.New(rand.NewPCG(1, 2)), []rank{always}
	open := s.add(unranked, packetOf(0))
	for i := 1; i < 300_000; i++ {
		// Later ones rank higher, so that nearly all are held for a while.
		ranks = append(ranks, rank(i/300+random.IntN(20)))
		s.add(ranks[i], packetOf(i))
		if s.charge(ranks[i], len(packetOf(i))); s.isFull() {
			s.compact(slices.Values([]**tag{&open}))
		}
	}
	if chunks := len(s.chunks) + len(s.spare); chunks > 4 {
		t.Errorf("%d chunks", chunks)
	}
	open.set(always)
	var want []byte
	for i, r := range ranks {
		if r >= s.cutoff {
			want = append(want, packetOf(i)...)
		}
	}
	if err := s.spill(); err != nil || !bytes.Equal(out.Bytes(), want) || len(want) > budget+20 || len(want) < budget*9/10 {
		t.Errorf("%d bytes, want %d: %v", out.Len(), len(want), err)
	}
}
