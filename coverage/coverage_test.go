package coverage

import (
	"bytes"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/pttest"
	"github.com/backtrail/backtrail/internal/testenv"
	"github.com/backtrail/backtrail/pt"
	"github.com/backtrail/backtrail/x86"
)

const bitmapSize = 1 << 16

func load(t testing.TB, code []byte, base uint64) *image.Space {
	mappings, err := image.Load(image.Flat("target", code), base)
	if err != nil {
		t.Fatal(err)
	}
	return (*image.Space)(nil).With(mappings[0])
}

func filled(d *Decoder, packets []byte, space *image.Space) ([]byte, Gaps) {
	bitmap := make([]byte, bitmapSize)
	return bitmap, d.Fill(bitmap, packets, space)
}

// plainBitmap makes the bitmap from a list of executed addresses, one at a time.
// interrupted has, by position in that list, where an interrupt found the thread.
func plainBitmap(t *testing.T, addresses []uint64, interrupted map[int]uint64, code []byte, base uint64) []byte {
	bitmap, toPlace := make([]byte, bitmapSize), moduleSeed("target")-base
	var inst x86.Inst
	for i, from := range addresses {
		to, ok := interrupted[i+1]
		if !ok && i+1 == len(addresses) {
			break
		} else if !ok {
			to = addresses[i+1]
		}
		if err := x86.Decode(code[from-base:], x86.Mode64, &inst); err != nil {
			t.Fatal(err)
		}
		if inst.Branch == x86.BranchNone || inst.Branch == x86.BranchUnconditional || inst.Far {
			continue
		}
		if cell := &bitmap[edgeHash(from+toPlace, to+toPlace)>>16]; *cell < 255 {
			*cell++
		}
	}
	return bitmap
}

func interrupts(packets []byte, space *image.Space) map[int]uint64 {
	found, executed := map[int]uint64{}, 0
	pt.NewSerialDecoder(pt.Config{Detail: pt.Flow}, func(b *pt.Batch) {
		for runs, event := range b.All() {
			for _, run := range runs {
				for _, id := range b.Graph.Path(run) {
					executed += int(b.Graph.Block(id).Count)
				}
			}
			if event != nil && event.Kind == pt.Interrupt && found[executed] == 0 {
				found[executed] = event.IP
			}
		}
	}).Decode(packets, space)
	return found
}

func differences(a, b []byte) (n int) {
	for i := range a {
		if a[i] != b[i] {
			n++
		}
	}
	return n
}

// One decoder serves all the programs, though they lie at the same address.
func TestRandomPrograms(t *testing.T) {
	d := NewDecoder(Options{})
	for seed := range uint64(60) {
		run := pttest.Random(seed, 50<<(seed%12))
		space := load(t, run.Code, run.Base)
		want := plainBitmap(t, run.Addresses, interrupts(run.Trace, space), run.Code, run.Base)
		for _, state := range []string{"cold", "warm"} {
			if got, gaps := filled(d, run.Trace, space); !bytes.Equal(got, want) {
				t.Errorf("seed %d, %s: %d bytes differ; gaps: %v", seed, state, differences(got, want), gaps)
			}
		}
	}
}

func hardwareTrace(t testing.TB, name string) (packets, code []byte, codePath string, base uint64) {
	paths, _ := filepath.Glob(filepath.Join(testenv.Traces(t, name), "*.bin"))
	base, err := strconv.ParseUint(strings.TrimSuffix(filepath.Base(paths[0]), ".bin"), 16, 64)
	if err == nil {
		code, err = os.ReadFile(paths[0])
	}
	if err == nil {
		packets, err = os.ReadFile(testenv.Traces(t, name, "trace.pt"))
	}
	if err != nil {
		t.Fatal(err)
	}
	return packets, code, paths[0], base
}

func TestHardwareTracesAgainstLibipt(t *testing.T) {
	testenv.Header(t, "intel-pt.h", "libipt-dev")
	libipt := testenv.Compile(t, "gcc", "libipt", "../internal/pttest/testdata/libipt.c", "-lipt")
	names := []string{"libxml2", "unzip"}
	if testenv.Thorough() {
		names = append(names, "mruby")
	}
	for _, name := range names {
		packets, code, codePath, base := hardwareTrace(t, name)
		var addresses []uint64
		for line := range bytes.FieldsSeq(testenv.Output(t, libipt, "list", testenv.Traces(t, name, "trace.pt"), codePath, strconv.FormatUint(base, 16))) {
			addr, _ := strconv.ParseUint(string(line), 16, 64)
			addresses = append(addresses, addr)
		}
		want := plainBitmap(t, addresses, nil, code, base)
		got, gaps := filled(NewDecoder(Options{}), packets, load(t, code, base))
		// The listing doesn't show gaps, so it may have an edge too many and one too few at each.
		if n := differences(got, want); n > 2*gaps.Count || gaps.Count > 2 || differences(want, make([]byte, bitmapSize)) < 100 {
			t.Errorf("%s: %d bytes differ; gaps: %v", name, n, gaps)
		}
	}
}

// loop is "dec edi; jne loop; call rax; syscall".
var loop = pttest.Hex("ffcf 75fc ffd0 0f05")

func TestBitmapDependsOnlyOnThePath(t *testing.T) {
	d := NewDecoder(Options{})
	want, _ := filled(d, pttest.Script("psb psbend tip_pge:1000 tnt:TTN tip_pgd:7000 tip_pge:1006 tip_pgd"), load(t, loop, 0x1000))
	if hits := slices.Sorted(slices.Values(want))[bitmapSize-4:]; !bytes.Equal(hits, []byte{0, 1, 1, 2}) {
		t.Fatalf("the highest counts are %v", hits)
	}
	for name, script := range map[string]string{
		"moved":       "psb psbend tip_pge:5000 tnt:TTN tip_pgd:9000 tip_pge:5006 tip_pgd",
		"interrupted": "psb psbend tip_pge:5000 tnt:T fup:5000 tip_pgd tip_pge:5000 tnt:T fup:5002 tip_pgd tip_pge:5002 tnt:N tip_pgd tip_pge:5006 tip_pgd",
		"with PSBs":   "psb psbend tip_pge:5000 tnt:T start:5002 tnt:T start:5000 tnt:N tip_pgd psb psbend tip_pge:5006 tip_pgd",
	} {
		if got, gaps := filled(d, pttest.Script(script), load(t, loop, 0x5000)); !bytes.Equal(got, want) || gaps != (Gaps{}) {
			t.Errorf("%s: %d bytes differ; gaps: %v", name, differences(got, want), gaps)
		}
	}
}

func TestGapsAndOddSizes(t *testing.T) {
	d, space := NewDecoder(Options{}), load(t, loop, 0x1000)
	for script, want := range map[string]Gaps{
		"":        {},
		"tnt:TTN": {1, pt.NoSync},
		"psb psbend tip_pge:1000 tnt:TT ovf fup:1000 tnt:T": {2, pt.Overflow},
		"psb psbend tip_pge:8000 tnt:TT tip_pgd":            {1, pt.NoCode},
	} {
		for _, size := range []int{0, 1, 1000} {
			if got := d.Fill(make([]byte, size), pttest.Script(script), space); got != want {
				t.Errorf("%q: gaps %v, want %v", script, got, want)
			}
		}
	}
	cell := []byte{250}
	if d.Fill(cell, pttest.Script("psb psbend tip_pge:1000 tnt:TTTTTT tnt:TTN tip_pgd"), space); cell[0] != 255 {
		t.Errorf("250 and 8 make %d", cell[0])
	}
}

func TestWarmDecoderAllocatesNothing(t *testing.T) {
	if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		t.Skip("the race detector empties pools")
	}
	d, bitmap := NewDecoder(Options{}), make([]byte, bitmapSize)
	for seed := range uint64(8) {
		run := pttest.Random(seed, 20000)
		space := load(t, run.Code, run.Base)
		for range 30 { // what comes often is memoised in longer pieces
			d.Fill(bitmap, run.Trace, space)
		}
		if n := testing.AllocsPerRun(5, func() { d.Fill(bitmap, run.Trace, space) }); n != 0 {
			t.Errorf("seed %d: %v allocations for each trace", seed, n)
		}
	}
}

// FuzzFill checks that no trace leaves anything behind that changes the next bitmap.
func FuzzFill(f *testing.F) {
	run := pttest.Random(1, 2000)
	space, warm, random := load(f, run.Code, run.Base), NewDecoder(Options{}), rand.New(rand.NewPCG(1, 2))
	for range 20 {
		damaged := slices.Clone(run.Trace)
		damaged[random.IntN(len(damaged))] = byte(random.Uint32())
		f.Add(damaged)
	}
	f.Fuzz(func(t *testing.T, packets []byte) {
		want, wantGaps := filled(NewDecoder(Options{}), packets, space)
		if got, gaps := filled(warm, packets, space); !bytes.Equal(got, want) || gaps != wantGaps {
			t.Errorf("warm, %d bytes differ; gaps: %v, want %v", differences(got, want), gaps, wantGaps)
		}
	})
}

func TestCodeNeedsNoModule(t *testing.T) {
	run := pttest.Random(1, 1000)
	space := (*image.Space)(nil).With(&image.Mapping{Start: run.Base, End: run.Base + uint64(len(run.Code)), Bytes: run.Code})
	bitmap := make([]byte, 1<<10)
	if gaps := NewDecoder(Options{}).Fill(bitmap, run.Trace, space); gaps.Count > 0 || slices.Max(bitmap) == 0 {
		t.Errorf("%+v, and the highest count is %d", gaps, slices.Max(bitmap))
	}
}
