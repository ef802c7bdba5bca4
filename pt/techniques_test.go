package pt

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/backtrail/backtrail/internal/pttest"
	"github.com/backtrail/backtrail/internal/testenv"
)

// blockByBlock is quicker than decode, and keeps all events.
func blockByBlock(t *testing.T, d *Decoder, stream Stream) (out decoded) {
	t.Helper()
	r := d.NewReader(stream)
	defer r.Close()
	r.ReadAhead = 0
	for b, err := r.Next(); err == nil; b, err = r.Next() {
		out.totals.Add(b.Totals)
		for runs, event := range b.All() {
			for _, run := range runs {
				for _, id := range b.Graph.Path(run) {
					out.addresses = append(out.addresses, b.Graph.Block(id).Addr)
				}
			}
			if event == nil {
				continue
			}
			e := *event
			if e.Index = uint32(len(out.addresses)); e.Kind == Switch {
				e.Target = uint64(b.Contexts[e.Target].Thread)
			}
			// Of several ticks in a row, the end of a batch may keep one more.
			if n := len(out.events) - 1; n >= 0 && e.Kind == Tick && out.events[n].Kind == Tick && out.events[n].Index == e.Index {
				out.events = out.events[:n]
			}
			out.events = append(out.events, e)
		}
	}
	return out
}

// With time, threads and damage, each way of going faster gives what the general path does.
func TestTechniquesChangeNothing(t *testing.T) {
	for seed := range uint64(36) {
		random, generate := rand.New(rand.NewPCG(seed, 2)), pttest.Habitual
		if seed >= 18 {
			generate = pttest.Filtered
		}
		run := generate(seed, 100_000, []int{0, 300, 1}[seed%3])
		for range seed % 5 * 4 {
			run.Trace[random.IntN(len(run.Trace))] = byte(random.Uint32())
		}
		// A second copy finds what the first has left in the caches.
		stream, space := streamOf(slices.Concat(run.Trace, run.Trace), nil), withCode(nil, run.Base, run.Code)
		stream.Context = func(now Moment) Context {
			const slice = 1 << 18
			return Context{Space: space, Thread: int(now.TSC / slice), Until: now.TSC/slice*slice + slice}
		}
		config := Config{Detail: Detail(seed % 4), Workers: 1, Clock: Clock{TSCTicks: 3, CrystalTicks: 2, MTCShift: 3}}
		expectSameWithoutTechniques(t, fmt.Sprint("seed ", seed), config, stream)
	}
}

func TestTechniquesChangeNothingInHardwareTraces(t *testing.T) {
	for name, base := range map[string]uint64{"mruby": 0x400000, "libxml2": 0x7ffff7819000, "unzip": 0x400000} {
		packets, err := os.ReadFile(testenv.Traces(t, name, "trace.pt"))
		code, codeErr := os.ReadFile(testenv.Traces(t, name, fmt.Sprintf("%x.bin", base)))
		if err = errors.Join(err, codeErr); err != nil {
			t.Fatal(err)
		}
		for _, detail := range []Detail{Counts, Timed} {
			expectSameWithoutTechniques(t, name, Config{Detail: detail, Workers: 1}, streamOf(packets, withCode(nil, base, code)))
		}
	}
}

// Each comes often enough to be memoised, and with room after it for the fast paths.
func TestTechniquesChangeNothingInOddCases(t *testing.T) {
	check := func(name, packets, code string) {
		trace := bytes.Repeat(append(pttest.Script(packets), make([]byte, windowSize)...), 40)
		for _, detail := range []Detail{Counts, Timed} {
			expectSameWithoutTechniques(t, name, Config{Detail: detail, Workers: 1}, streamOf(trace, withCode(nil, 0x10, pttest.Hex(code))))
		}
	}
	for _, c := range flowCases {
		check(c.name, c.packets, c.code)
	}
	check("a filter's edge inside a mapping", "start:10"+strings.Repeat(" tip:10 tip_pgd:12 tip_pge:10", 9), "eb00 ffe0")
	check("a return out of a filter", "start:10"+strings.Repeat(" tip:12 tip:10 tip:12 tip_pgd:5000 tip_pge:10", 9), "ffd0 c3")
	check("calls out of a filter, ever deeper", "start:10"+strings.Repeat(" tip_pgd:5000 tip_pge:10", 300), "e801000000 90 e801000000 90 ffd0")
}

// statesAtPSBs gives what a follower knows, which may take long to show in the flow.
func statesAtPSBs(t *testing.T, config Config, stream Stream, shunned techniques) (states []string) {
	f := newFollower(&config, chunk{stream: &stream, end: stream.Size}, newGraph(0, 0), func(*Batch) {})
	note := func() bool {
		var returns []uint64
		for i := range int(f.returns.depth) {
			returns = append(returns, f.graph.nodes[f.returns.peek(i)].addr)
		}
		states = append(states, fmt.Sprint(f.status, f.ip(), f.takeoff().highIP, f.leftNear, f.timer, returns))
		return false
	}
	f.shuns = shunned
	if err := f.run(&scanner{buffer: make([]byte, chunkSize)}, maxGraphSize, note); err != nil {
		t.Fatal(err)
	}
	note()
	return states
}

func expectSameWithoutTechniques(t *testing.T, name string, config Config, stream Stream) {
	t.Helper()
	var want decoded
	var wantStates []string
	for _, shunned := range []techniques{sprinting, assembly, leaping, hopping, 0} {
		d := NewDecoder(config)
		d.shuns = shunned
		got, states := blockByBlock(t, d, stream), statesAtPSBs(t, config, stream, shunned)
		if shunned == sprinting {
			want, wantStates = got, states
		} else if !reflect.DeepEqual(got, want) {
			t.Fatalf("%s, without techniques %b: %d blocks, %d events and %+v, want %d, %d and %+v", name, shunned,
				len(got.addresses), len(got.events), got.totals, len(want.addresses), len(want.events), want.totals)
		}
		for i, state := range states {
			if state != wantStates[i] {
				t.Fatalf("%s, without techniques %b, at PSB %d:\ngot  %s\nwant %s", name, shunned, i, state, wantStates[i])
			}
		}
	}
}

func FuzzTechniques(f *testing.F) {
	for seed := range uint64(8) {
		run := pttest.Filtered(seed, 400, int(seed%2*20))
		f.Add(run.Trace, run.Code, run.Base, uint8(seed/2))
	}
	f.Fuzz(func(t *testing.T, trace, code []byte, base uint64, detail uint8) {
		if base+uint64(len(code)) <= base {
			return
		}
		config := Config{Detail: Detail(detail % 4), Workers: 1, Clock: Clock{TSCTicks: 3, CrystalTicks: 2, MTCShift: 3}}
		expectSameWithoutTechniques(t, "the input", config, streamOf(bytes.Repeat(trace, 12), withCode(nil, base, code)))
	})
}

func TestTablesStaySmall(t *testing.T) {
	// Each of 500 sites calls the same return, through a register.
	manyCallers := pttest.Hex("c3" + strings.Repeat("ffd0", 500) + "ffe0")
	for name, c := range map[string]struct {
		code  []byte
		round string
	}{
		"a phrase that returns to many callers": {manyCallers, "tip:11" + strings.Repeat(" tip:10 tnt:T", 500)},
		"a phrase that a CYC ends":              {pttest.Hex("90 7400 ffe0"), "tip:11 tnt:T raw:0b"},
	} {
		round, start := pttest.Script(c.round), fmt.Sprintf("start:%x", 0x10+len(c.code)-2)
		trace := slices.Concat(pttest.Script(start), bytes.Repeat(round, 4<<20/len(round)))
		d := NewDecoder(Config{Workers: 1})
		out := decode(t, d, streamOf(trace, withCode(nil, 0x10, c.code)))
		g := d.idle[0].graph
		if gaps := out.gaps(); len(gaps) != 1 || gaps[0].Cause != Unfinished {
			t.Errorf("%s: gaps %v", name, gaps)
		}
		if hops, leaps := len(g.hops.all), len(g.leaps.all); hops > 4*maxProbes || leaps > 8*maxProbes {
			t.Errorf("%s: %d hops and %d leaps", name, hops, leaps)
		}
	}
}
