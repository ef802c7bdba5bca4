package timeline

import (
	"bytes"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/internal/pttest"
	"github.com/backtrail/backtrail/internal/testenv"
	"github.com/backtrail/backtrail/record"
	"github.com/backtrail/backtrail/trace"
)

func open(t *testing.T, path string, options trace.Options) *trace.Trace {
	tr := must(trace.Open(path, options))(t)
	t.Cleanup(func() { tr.Close() })
	return tr
}

func recorded(t *testing.T, options record.Options) *trace.Trace {
	options.Output, options.Engine = filepath.Join(t.TempDir(), "recording"), record.EngineSoft
	must(record.Run(options))(t)
	return open(t, options.Output, trace.Options{})
}

func (x *Index) slowest(t *testing.T, name string, axis Axis) *Call {
	for i, f := range x.Functions {
		if f.Name() == name {
			hit := must(x.Slowest(t.Context(), Search{i, axis, 1}, func([]Hit, int, int) {}))(t)[0]
			return must(x.CallAt(hit.Thread, hit.Start, hit.Depth))(t)
		}
	}
	t.Fatalf("%s did not run", name)
	return nil
}

func TestRecordedProgram(t *testing.T) {
	program := testenv.Compile(t, "gcc", "work", "-O1", "-pthread", "../viewer/testdata/work.c")
	probe := must(abi.ParseSignature("step(int, str) long"))(t)
	x := checkIndex(t, recorded(t, record.Options{Command: []string{program, "mix"}, Probes: []*abi.Signature{probe}}))
	if len(x.Threads) != 4 || x.Unit != Nanoseconds {
		t.Errorf("%d threads, and time in %q", len(x.Threads), x.Unit)
	}
	if call := x.slowest(t, "step", Instructions); !slices.Equal(call.Arguments, []string{"3000", `"odd"`}) || !slices.Equal(call.Results, []string{"3003"}) {
		t.Errorf("the slowest step is %+v", call)
	}
	if call := x.slowest(t, "generate", Instructions); call.Ended != Switched {
		t.Errorf("the coroutine is %+v", call)
	}
	// The sleep must fall inside the function, though the last timestamp before it does not.
	if from, to := x.slowest(t, "nap", Time).Extent(Time); to-from < 45e6 {
		t.Errorf("a sleep of 50 ms takes %.0f ns", to-from)
	}

	t.Run("only its end", func(t *testing.T) {
		x := checkIndex(t, recorded(t, record.Options{Command: []string{program, "crash"}, Last: 300 << 10}))
		thread := x.Threads[0]
		call := must(x.CallAt(thread, thread.Instructions, Innermost))(t)
		if name := x.Functions[call.Function].Name(); name != "follow" || call.Ended != Unseen || len(x.Crashes) != 1 || len(thread.Gaps) != 1 {
			t.Errorf("it ends in %s, %+v, with %d crashes and the gaps %v", name, call, len(x.Crashes), thread.Gaps)
		}
	})
}

func TestRandomFlow(t *testing.T) {
	for seed := range uint64(4) {
		run := pttest.Random(seed, []int{30_000, 700_000}[seed/3])
		if random := rand.New(rand.NewPCG(seed, 0)); seed%2 == 1 {
			for range 20 {
				run.Trace[random.IntN(len(run.Trace))] ^= 0x55
			}
		}
		code := filepath.Join(t.TempDir(), "code")
		must(0, os.WriteFile(code, run.Code, 0o600))(t)
		options := trace.Options{Images: []trace.Image{{Path: code, Addr: run.Base}}}
		x := checkIndex(t, must(trace.New(bytes.NewReader(run.Trace), int64(len(run.Trace)), options))(t))
		if hasGaps := len(x.Threads[0].Gaps) > 0; x.Unit != NoTime || hasGaps != (seed%2 == 1) {
			t.Errorf("seed %d: time in %q, and the gaps %v", seed, x.Unit, x.Threads[0].Gaps)
		}
	}
}

func TestHardwareTraces(t *testing.T) {
	names := []string{"cycles", "icelake-kernel"}
	if testenv.Thorough() {
		names = append(names, "libxml2", "mruby", "unzip")
	}
	for _, name := range names {
		var options trace.Options
		for _, path := range must(filepath.Glob(filepath.Join(testenv.Traces(t, name), "*.bin")))(t) {
			addr := must(strconv.ParseUint(strings.TrimSuffix(filepath.Base(path), ".bin"), 16, 64))(t)
			options.Images = append(options.Images, trace.Image{Path: path, Addr: addr})
		}
		checkIndex(t, open(t, testenv.Traces(t, name, "trace.pt"), options))
	}
	if x := checkIndex(t, open(t, testenv.Traces(t, "perf-4.14", "perf.data"), trace.Options{})); x.Unit != Nanoseconds || len(x.Threads) == 0 {
		t.Errorf("%d threads, and time in %q", len(x.Threads), x.Unit)
	}
}

// TestAnyRecording checks those that BACKTRAIL_RECORDINGS lists, which must be small enough to hold in memory.
func TestAnyRecording(t *testing.T) {
	paths := filepath.SplitList(os.Getenv("BACKTRAIL_RECORDINGS"))
	if len(paths) == 0 {
		t.Skip("set BACKTRAIL_RECORDINGS")
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) { checkIndex(t, open(t, path, trace.Options{})) })
	}
}

func TestThinnedClockKeepsItsTolerance(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	full := clock{{}}
	for at, time := uint64(0), uint64(0); len(full) < 5000; {
		at, time = at+random.Uint64N(4), time+1<<random.IntN(12)
		full.add(at, time)
	}
	const tolerance = 4000
	thin := slices.Clone(full).thin(tolerance)
	exact, rough := ruler{clock: full}, ruler{clock: thin}
	for at := range full[len(full)-1].at {
		if off := math.Abs(exact.after(at) - rough.after(at)); off > tolerance || uint64(full.place(exact.after(at))) != at {
			t.Fatalf("place %d is off by %v, and its time leads to %v", at, off, full.place(exact.after(at)))
		}
	}
	if len(thin) > len(full)/4 {
		t.Errorf("%d of %d knots are left", len(thin), len(full))
	}
}
