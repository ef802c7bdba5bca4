package diff

import (
	"bytes"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/pttest"
	_ "github.com/backtrail/backtrail/internal/testenv" // keeps the user's debuginfod servers out
	"github.com/backtrail/backtrail/pt"
	"github.com/backtrail/backtrail/trace"
)

func open(t *testing.T, name string, packets, code []byte, base uint64) *trace.Trace {
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, code, 0o600); err != nil {
		t.Fatal(err)
	}
	opened, err := trace.New(bytes.NewReader(packets), int64(len(packets)), trace.Options{Images: []trace.Image{{Path: path, Addr: base}}})
	if err != nil {
		t.Fatal(err)
	}
	return opened
}

func compare(t *testing.T, a, b *trace.Trace) *Result {
	r, err := Compare(a, b, Options{Exact: true})
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func listing(t *testing.T, opened *trace.Trace, base uint64) (offsets []address) {
	if _, err := opened.Read(pt.Flow, func(s *trace.Stretch) error {
		for _, run := range s.Runs {
			for _, id := range s.Graph.Path(run) {
				for addr := range s.Graph.Block(id).Instructions() {
					offsets = append(offsets, address(addr-base))
				}
			}
		}
		return nil
	}); err != nil {
		t.Fatal(err)
	}
	return offsets
}

// The second run is the first with one bit changed, or ends sooner, also right at a milestone.
func TestPartingAgainstListings(t *testing.T) {
	for seed := range uint64(10) {
		random, length := rand.New(rand.NewPCG(seed, 1)), milestoneSteps+20000
		run := pttest.Random(seed, length)
		changed := slices.Clone(run.Trace)
		if seed < 3 {
			changed = pttest.Random(seed, milestoneSteps-1+int(seed)).Trace
		} else {
			changed[len(changed)-1-random.IntN(len(changed)/2)] ^= 2
		}
		a, b := open(t, "code", run.Trace, run.Code, run.Base), open(t, "code", changed, run.Code, run.Base)
		lists, shared := [2][]address{listing(t, a, run.Base), listing(t, b, run.Base)}, 0
		for shared < min(len(lists[0]), len(lists[1])) && lists[0][shared] == lists[1][shared] {
			shared++
		}
		r := compare(t, a, b)
		if r.Instructions != [2]uint64{uint64(length), uint64(len(lists[1]))} || r.Growth() != int64(len(lists[1])-length) {
			t.Errorf("seed %d: %v instructions, growth %d; want %d and %d", seed, r.Instructions, r.Growth(), length, len(lists[1]))
		}
		if same := slices.Equal(lists[0], lists[1]); same != (r.Parting == nil) {
			t.Fatalf("seed %d: same: %v, parting: %+v", seed, same, r.Parting)
		} else if same {
			continue
		}
		if got, want := r.Parting.Stack[0].Addr, lists[0][shared-1]; got != want {
			t.Errorf("seed %d: parts after %#x, want %#x", seed, got, want)
		}
		for side, next := range r.Parting.Next {
			if (next == nil) != (shared == len(lists[side])) || next != nil && next.Addr != lists[side][shared] {
				t.Errorf("seed %d: run %d goes to %+v", seed, side, next)
			}
		}
	}
}

// diamond is "loop: jz skip; nop; skip: jnz loop; syscall".
var diamond = pttest.Hex("7401 90 75fb 0f05")

func TestHowATraceIsCutDoesNotMatter(t *testing.T) {
	a := open(t, "code", pttest.Script("psb psbend tip_pge:1000 tnt:TTNTNN tip_pgd"), diamond, 0x1000)
	b := open(t, "code", pttest.Script("psb psbend tip_pge:7000 tnt:TTN start:7003 tnt:T fup:7000 tip_pgd tip_pge:7000 tnt:NN tip_pgd"), diamond, 0x7000)
	if r := compare(t, a, b); !r.Same() {
		t.Errorf("%+v", r)
	}
}

// Thue and Morse's sequence and its complement have the same counts, and the same
// polynomial hash modulo 2⁶⁴.
func TestOnlyTheOrderDiffers(t *testing.T) {
	hostile := "evil\x1b[2J\n\""
	if runtime.GOOS == "windows" {
		hostile = "code"
	}
	var runs [2]*trace.Trace
	for side, outcomes := range [][2]string{{"tnt:TT ", "tnt:NT "}, {"tnt:NT ", "tnt:TT "}} {
		for range 12 {
			outcomes = [2]string{outcomes[0] + outcomes[1], outcomes[1] + outcomes[0]}
		}
		runs[side] = open(t, hostile, pttest.Script("psb psbend tip_pge:1000 "+outcomes[0]+"tnt:TN tip_pgd"), diamond, 0x1000)
	}
	r := compare(t, runs[0], runs[1])
	if r.Parting == nil || r.Parting.Instruction != "je 0x3" || len(r.Changes)+len(r.Branches) > 0 {
		t.Fatalf("%+v, parting: %+v", r, r.Parting)
	}
	var out strings.Builder
	if r.WriteText(&out, [2]string{"a\x1b", "b"}, 0) != nil || r.WriteJSON(&out, 0) != nil || strings.Contains(out.String(), "\x1b") {
		t.Errorf("%q", out.String())
	}
}

func TestNoiseHasALimit(t *testing.T) {
	for _, test := range []struct {
		second work
		noise  bool
	}{
		{work{instructions: 2300, returns: 100}, true},
		{work{instructions: 2300, returns: 101}, false},
		{work{instructions: 20000, returns: 100}, false},
		{work{instructions: 8000, returns: 100}, true},
		{work{instructions: 8800, returns: 100}, false},
		{work{instructions: 300, returns: 100}, false},
	} {
		f := function{group: &group{kind: cLibrary}, unsteady: true, work: [2]work{{instructions: 2000, returns: 100}, test.second}}
		if f.isNoise() != test.noise {
			t.Errorf("%+v: noise is %v", test.second, !test.noise)
		}
	}
}

func TestStubsAreNoPartOfThePath(t *testing.T) {
	code := pttest.Hex("ff3502000000 f2ff2502000000" + // the table's head
		"f30f1efa 6801000000 f2e9e4ffffff" + // a stub's way there
		"ff2502000000" + // a stub
		"f30f1efa 6801000000 50 e900000000 ffe0 ff20 9090909090") // no stub
	m := &image.Mapping{End: uint64(len(code)), Bytes: code}
	for addr, want := range map[uint64]bool{0: true, 6: true, 13: true, 17: true, 22: true, 28: true, 34: false, 38: false, 44: false, 49: false, 51: false, 57: false} {
		if inStub(m, addr) != want {
			t.Errorf("at %d: %v", addr, !want)
		}
	}
}
