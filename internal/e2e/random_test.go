//go:build linux && amd64

package e2e

import (
	"encoding/binary"
	"flag"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/cpu"

	"github.com/backtrail/backtrail/pt"
)

var seeds = flag.Uint64("seeds", 12, "the `number` of random programs")

func hostFeatures() features {
	return features{vex: cpu.X86.HasAVX2 && cpu.X86.HasBMI1 && cpu.X86.HasBMI2}
}

func buildRandom(t *testing.T, seed uint64, f features, flags ...string) string {
	return compile(t, "testdata/random.c", append(flags, writeFile(t, "program.s", generate(seed, f)))...)
}

// A randomRun is what random.c prints.
type randomRun struct {
	base, size, rounds uint64
	state              []word
}

type word uint64

func (w word) String() string { return fmt.Sprintf("%#x", uint64(w)) }

func runRandom(t *testing.T, c command) randomRun {
	t.Helper()
	out := []byte(c.succeed(t).stdout)
	words := make([]word, len(out)/8)
	must(binary.Decode(out, binary.LittleEndian, words))(t)
	return randomRun{uint64(words[0]), uint64(words[1]), uint64(words[2]), words[3:]}
}

type offset uint32

func (o offset) String() string { return fmt.Sprintf("code+%#x", uint32(o)) }

// flow returns the instructions that ran within the generated program.
func (r randomRun) flow(t *testing.T, path string) (flow []offset) {
	t.Helper()
	lengths := make([]uint8, r.size) // decoding each instruction once is much quicker
	eachBlock(t, path, func(b *pt.Block) {
		at := b.Addr - r.base
		if at >= r.size {
			return
		}
		for range b.Count {
			if lengths[at] == 0 {
				for addr, inst := range b.Instructions() {
					lengths[addr-r.base] = inst.Len
				}
			}
			flow = append(flow, offset(at))
			at += uint64(lengths[at])
		}
	})
	return flow
}

func testRandom(t *testing.T, seed uint64, f features) {
	layouts := []struct{ name, flags, placement string }{
		{"PIE", "-pie -fPIE", "linked"},
		{"fixed", "-no-pie", "linked"},
		{"far", "-pie -fPIE", "far"},
		{"static", "-static", "linked"},
		{"writable", "-static", "writable"},
	}
	layout := layouts[seed%uint64(len(layouts))]
	t.Run(fmt.Sprint(seed, " ", layout.name), func(t *testing.T) {
		const signals = "400"
		program, path := buildRandom(t, seed, f, strings.Fields(layout.flags)...), recordingPath(t)
		for range *repeat {
			interrupted := runRandom(t, commandOf(program, layout.placement, "0", signals).recordedTo(path))
			calm := commandOf(program, layout.placement, strconv.FormatUint(interrupted.rounds, 10), "0")
			native := runRandom(t, calm)
			calmPath := recordingPath(t)
			undisturbed := runRandom(t, calm.recordedTo(calmPath))
			expectSame(t, "words of state", undisturbed.state, native.state)
			expectSame(t, "words of state, with signals", interrupted.state, native.state)

			want := undisturbed.flow(t, calmPath)
			if uint64(len(want)) < interrupted.rounds*snippetsPerRound {
				t.Fatalf("only %d instructions in %d rounds", len(want), interrupted.rounds)
			}
			expectSame(t, "instructions, with signals", interrupted.flow(t, path), want)
		}
	})
}

func TestRandomPrograms(t *testing.T) {
	for seed := range *seeds {
		testRandom(t, seed, hostFeatures())
	}
}

func TestRandomProgramsWithAVX512(t *testing.T) {
	f := features{vex: true, evex: true}
	if !hostFeatures().vex || !cpu.X86.HasAVX512F || !cpu.X86.HasAVX512VL || !cpu.X86.HasAVX512BW {
		buildRandom(t, 0, f) // the generator must not rot unseen
		t.Skip("the CPU lacks AVX-512")
	}
	for seed := range *seeds / 2 {
		testRandom(t, seed, f)
	}
}
