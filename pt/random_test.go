package pt

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/backtrail/backtrail/internal/pttest"
	"github.com/backtrail/backtrail/internal/testenv"
)

// split returns a decoder that cuts traces into small chunks.
func split(detail Detail, workers int, chunkSize int64, graphLimit int) *Decoder {
	d := NewDecoder(Config{Detail: detail, Workers: workers})
	d.chunkSize, d.graphLimit = chunkSize, graphLimit
	return d
}

func TestRandomPrograms(t *testing.T) {
	for seed := range uint64(60) {
		run := pttest.Random(seed, 30000)
		stream := streamOf(run.Trace, withCode(nil, run.Base, run.Code))
		whole := decode(t, NewDecoder(Config{Detail: Flow}), stream)
		if !slices.Equal(whole.addresses, run.Addresses) || len(whole.gaps()) > 0 {
			t.Fatalf("seed %d: %d instructions and gaps %v, want %d", seed, len(whole.addresses), whole.gaps(), len(run.Addresses))
		}
		for _, d := range []*Decoder{split(Flow, 1, 333, maxGraphSize), split(Flow, 4, 1000, maxGraphSize), split(Flow, 3, 4000, 300)} {
			if got := decode(t, d, stream); !reflect.DeepEqual(got, whole) {
				t.Fatalf("seed %d: chunks of %d bytes give another flow", seed, d.chunkSize)
			}
		}
		counts := decode(t, split(Counts, 2, 2000, maxGraphSize), stream)
		if want := countKinds(run); counts.totals != want || counts.bytes != stream.Size {
			t.Fatalf("seed %d: counted %+v in %d bytes, want %+v in %d", seed, counts.totals, counts.bytes, want, stream.Size)
		}
	}
}

func countKinds(run *pttest.Run) (totals Totals) {
	for _, addr := range run.Addresses {
		totals.Instructions++
		switch code := string(run.Code[addr-run.Base:]); {
		case strings.HasPrefix(code, "\x0f\x84"):
			totals.Conditionals++
		case strings.HasPrefix(code, "\xe8"), strings.HasPrefix(code, "\xff\xd0"):
			totals.Calls++
		case strings.HasPrefix(code, "\xc3"):
			totals.Returns++
		}
	}
	return totals
}

// The generator is ours too, so libipt must read its traces the same way.
func TestRandomProgramsAgainstLibipt(t *testing.T) {
	testenv.Header(t, "intel-pt.h", "libipt-dev")
	libipt := testenv.Compile(t, "gcc", "libipt", "-O1", "../internal/pttest/testdata/libipt.c", "-lipt")
	dir := t.TempDir()
	for seed := range uint64(30) {
		run := pttest.Random(seed, 10000)
		trace, code := filepath.Join(dir, "trace"), filepath.Join(dir, "code")
		if err := errors.Join(os.WriteFile(trace, run.Trace, 0o600), os.WriteFile(code, run.Code, 0o600)); err != nil {
			t.Fatal(err)
		}
		var ours []byte
		for _, addr := range decode(t, NewDecoder(Config{Detail: Flow}), streamOf(run.Trace, withCode(nil, run.Base, run.Code))).addresses {
			ours = fmt.Appendf(ours, "%x\n", addr)
		}
		if theirs := testenv.Output(t, libipt, "list", trace, code, fmt.Sprintf("%x", run.Base)); !bytes.Equal(ours, theirs) {
			t.Fatalf("seed %d: %d bytes of addresses, but libipt has %d", seed, len(ours), len(theirs))
		}
	}
}

// One segment that is longer than any window, and yields more batches than may wait.
func TestTraceWithOnePSB(t *testing.T) {
	const repeats = 600_000
	trace := pttest.Script("start:10")
	trace = append(trace, bytes.Repeat(pttest.Script("tnt:T tip:10"), repeats)...)
	trace = append(trace, pttest.Script("fup:10 tip_pgd")...)
	stream := streamOf(trace, withCode(nil, 0x10, pttest.Hex("7400 ffe0")))
	out := decode(t, NewDecoder(Config{Detail: Flow, Workers: 1}), stream)
	if len(out.addresses) != 2*repeats || len(out.gaps()) != 0 || out.bytes != stream.Size {
		t.Errorf("%d instructions in %d bytes, gaps %v", len(out.addresses), out.bytes, out.gaps())
	}
	packets := 0
	if err := Packets(stream, CPU{}, func(*Located) error { packets++; return nil }); err != nil || packets != 2*repeats+6 {
		t.Errorf("%d packets, %v", packets, err)
	}

	// Closing must release a worker that waits for the consumer.
	r := NewDecoder(Config{Detail: Flow, Workers: 1}).NewReader(stream)
	if _, err := r.Next(); err != nil {
		t.Fatal(err)
	}
	r.Close()
}

func TestCutTraceGivesAPrefix(t *testing.T) {
	run := pttest.Random(7, 2000)
	space := withCode(nil, run.Base, run.Code)
	d := NewDecoder(Config{Detail: Flow})
	longest := 0
	for n := range run.Trace {
		out := decode(t, d, streamOf(run.Trace[:n], space))
		if len(out.addresses) < longest || !slices.Equal(out.addresses, run.Addresses[:len(out.addresses)]) || len(out.gaps()) > 1 {
			t.Fatalf("cut at %d: %d instructions after %d, gaps %v", n, len(out.addresses), longest, out.gaps())
		}
		longest = len(out.addresses)
	}
}

func TestDamageIsContainedAndRepeatable(t *testing.T) {
	for seed := range uint64(150) {
		random := rand.New(rand.NewPCG(seed, 1))
		run := pttest.Random(seed, 20000)
		victim := run.Trace[:len(run.Trace)/3]
		if seed%3 == 0 {
			victim = run.Code
		}
		for range 1 + random.IntN(20) {
			victim[random.IntN(len(victim))] = byte(random.Uint32())
		}
		stream := streamOf(run.Trace, withCode(nil, run.Base, run.Code))
		one := decode(t, split(Flow, 1, 700, maxGraphSize), stream)
		if many := decode(t, split(Flow, 4, 700, 200), stream); !reflect.DeepEqual(one, many) {
			t.Fatalf("seed %d: four workers give another flow than one", seed)
		}
		const lastFew = 2000
		if seed%3 != 0 && !slices.Equal(one.addresses[len(one.addresses)-lastFew:], run.Addresses[len(run.Addresses)-lastFew:]) {
			t.Fatalf("seed %d: decoding did not recover", seed)
		}
	}
}

func TestFlowAroundMissingCodeRan(t *testing.T) {
	resumed := 0
	for seed := range uint64(60) {
		run := pttest.Random(seed, 10000)
		hole := run.Addresses[len(run.Addresses)/4] - run.Base
		space := withCode(withCode(nil, run.Base, run.Code[:hole]), run.Base+hole+1, run.Code[hole+1:])
		out := decode(t, split(Flow, 2, 1000, maxGraphSize), streamOf(run.Trace, space))
		// What lies between two gaps must have run just so, and after what is listed before it.
		rest, start := run.Addresses, uint32(0)
		for _, gap := range append(out.gaps(), Event{Index: uint32(len(out.addresses))}) {
			piece := out.addresses[start:gap.Index]
			for len(rest) >= len(piece) && !slices.Equal(rest[:len(piece)], piece) {
				rest = rest[1:]
			}
			if len(rest) < len(piece) {
				t.Fatalf("seed %d: the %d instructions before offset %#x never ran", seed, len(piece), gap.Offset)
			}
			if start > 0 && len(piece) > 0 {
				resumed++
			}
			rest, start = rest[len(piece):], gap.Index
		}
	}
	if resumed < 100 {
		t.Errorf("the flow resumed only %d times", resumed)
	}
}

type failingReader struct{}

func (failingReader) ReadAt([]byte, int64) (int, error) { return 0, io.ErrClosedPipe }

func TestReadErrorIsReturned(t *testing.T) {
	r := NewDecoder(Config{}).NewReader(Stream{Data: failingReader{}, Size: 100})
	defer r.Close()
	var err error
	for err == nil {
		_, err = r.Next()
	}
	if !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("got %v", err)
	}
}

func FuzzFlow(f *testing.F) {
	for _, c := range flowCases {
		f.Add(append(pttest.Script(c.packets), tail...), pttest.Hex(c.code))
	}
	f.Fuzz(func(t *testing.T, trace, code []byte) {
		half := len(code) / 2
		stream := streamOf(trace, withCode(withCode(nil, 0x10, code[:half]), 0x10+uint64(half), code[half:]))
		d := split(Timed, 1, 64, maxGraphSize)
		d.config.Clock = Clock{TSCTicks: 3, CrystalTicks: 2, MTCShift: 9}
		cold, warm := decode(t, d, stream), decode(t, d, stream)
		if !reflect.DeepEqual(cold, warm) {
			t.Errorf("cold: %s\nwarm: %s", cold, warm)
		}
		if err := Packets(stream, CPU{}, func(*Located) error { return nil }); err != nil {
			t.Error(err)
		}
	})
}
