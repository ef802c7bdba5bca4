package inspect

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/backtrail/backtrail/unwind"
)

func framesOf(letters string) (frames []unwind.Frame) {
	for _, letter := range letters {
		frames = append(frames, unwind.Frame{PC: uint64(letter)})
	}
	return frames
}

func TestFoldTakesTheLongestCycle(t *testing.T) {
	for letters, want := range map[string]string{
		"abc":                                 "abc",
		"aaaa":                                "aaaa",
		"x" + strings.Repeat("a", 1000) + "y": "x(a)y",
		strings.Repeat("ab", 50) + "ay":       "(ab)ay",
		strings.Repeat("aaaaaaaaaaaab", 50):   "(aaaaaaaaaaaab)",
		strings.Repeat("a", 20) + strings.Repeat("bcd", 20): "(a)(bcd)",
	} {
		got := ""
		for _, p := range fold(framesOf(letters)) {
			if p.repeats {
				got += "(" + letters[p.from:p.to] + ")"
			} else {
				got += letters[p.from:p.to]
			}
		}
		if got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestFoldAccountsForEveryFrame(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		var frames []unwind.Frame
		for size := 1 << random.IntN(13); len(frames) < size; {
			frames = append(frames, slices.Repeat(framesOf("abcdefgh"[random.IntN(8):]), 1+random.IntN(4))...)
		}
		at, listed := 0, 0
		for _, p := range fold(frames) {
			for i := p.to; p.repeats && i < p.end; i++ {
				if frames[i] != frames[i-(p.to-p.from)] || (p.end-p.from)%(p.to-p.from) != 0 {
					t.Fatalf("%+v is no cycle", p)
				}
			}
			if p.from != at || p.end <= at {
				t.Fatalf("%+v follows frame %d", p, at)
			}
			at, listed = p.end, listed+p.to-p.from
		}
		if at != len(frames) || listed > maxListed {
			t.Fatalf("of %d frames, %d are covered and %d listed", len(frames), at, listed)
		}
	}
}
