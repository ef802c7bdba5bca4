package unwind_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/unwind"
)

// opaque hides that memory is a span.
type opaque struct{ abi.Memory }

func missing(path string, m *image.Mapping) *image.Space {
	m.Module = image.NewModule(path, nil, func() (*image.File, error) { return nil, fs.ErrNotExist })
	return (*image.Space)(nil).With(m)
}

func TestEachEndIsNamed(t *testing.T) {
	good := crash(t, "gcc -O2", "")
	whole := good.expect(t, unwind.ByTable).Frames
	slot := func(s *sample, frame int) []byte { return s.stack.Bytes[whole[frame].SP-8-s.stack.Addr:] }
	for name, c := range map[string]struct {
		change func(*sample, *unwind.Unwinder)
		end    unwind.End
		frames int
	}{
		"a short copy": {func(s *sample, _ *unwind.Unwinder) { s.stack.Bytes = s.stack.Bytes[:1000] }, unwind.MemoryEnds, 3},
		"no stack":     {func(s *sample, _ *unwind.Unwinder) { s.stack = nil }, unwind.MemoryEnds, 1},
		"the limit":    {func(_ *sample, u *unwind.Unwinder) { u.MaxFrames = 2 }, unwind.TooDeep, 2},
		"zeros":        {func(s *sample, _ *unwind.Unwinder) { clear(slot(s, 3)) }, unwind.BadReturn, 3},
		"a code pointer": {func(s *sample, _ *unwind.Unwinder) {
			binary.LittleEndian.PutUint64(slot(s, 3), s.file.Entry)
		}, unwind.BadReturn, 3},
		"no frame pointer": {func(s *sample, _ *unwind.Unwinder) { s.state.Known &^= 1 << 6 }, unwind.Unproven, len(whole)},
		"no frame pointer, and no call to find it by": {func(s *sample, _ *unwind.Unwinder) {
			s.state.Known &^= 1 << 6
			clear(slot(s, 2))
		}, unwind.LostRegister, 2},
		"a low frame pointer": {func(s *sample, _ *unwind.Unwinder) { s.state.Regs[6] = whole[1].SP - 16 }, unwind.BadStack, 2},
		"no file": {func(s *sample, _ *unwind.Unwinder) {
			s.space, s.state.Regs[6] = missing("/bin/gone", &image.Mapping{Start: s.state.PC, End: s.state.PC + 1}), 0
		}, unwind.NoFile, 1},
		"no registers": {func(s *sample, _ *unwind.Unwinder) { s.state = abi.State{} }, unwind.NoRule, 1},
	} {
		s, u := *good, new(unwind.Unwinder)
		s.stack = &abi.Span{Addr: good.stack.Addr, Bytes: bytes.Clone(good.stack.Bytes)}
		good.walk(u)
		c.change(&s, u)
		if stack := s.walk(u); stack.End != c.end || len(stack.Frames) != c.frames || stack.Complete() {
			t.Errorf("%s: got %s\nwant %d frames; %v", name, describe(stack), c.frames, c.end)
		}
	}
}

func TestCallThroughNullPointer(t *testing.T) {
	s := crash(t, "gcc -O2 -DNULL_CALL", "")
	stack := s.walk(new(unwind.Unwinder))
	if stack.Frames[0].PC != 0 || stack.Frames[1].Method != unwind.ByCall || named(stack, "at_") != "variable large start" || !stack.Complete() {
		t.Error(describe(stack))
	}
}

func TestFunctionsWithoutSymbolsAreNamedByTheirStart(t *testing.T) {
	s := crash(t, "gcc -O2", "")
	stripped, err := image.Open(bare(t, s.file.Path, t.TempDir()))
	check(t, err)
	mappings, err := image.Load(stripped, stripped.Base())
	check(t, err)
	for _, f := range s.expect(t, unwind.ByTable).Frames[:4] {
		code := mappings[slices.IndexFunc(mappings, func(m *image.Mapping) bool { return m.End > f.PC })]
		want := fmt.Sprintf("program+%#x", s.file.Symbols().Lookup(f.Function().Symbol)[0].Start-s.file.Base())
		if got := unwind.FunctionAt(code, f.Site()).Name(); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestWarmWalksDoNotAllocate(t *testing.T) {
	s := crash(t, "gcc -O2", "")
	for _, memory := range []abi.Memory{s.stack, opaque{s.stack}} {
		var unwinder unwind.Unwinder
		var stack unwind.Stack
		if n := testing.AllocsPerRun(10, func() { unwinder.Walk(&stack, s.space, &s.state, memory) }); n != 0 || !stack.Complete() {
			t.Errorf("%T: %v allocations; %s", memory, n, describe(&stack))
		}
	}
}

// Stacks of real return addresses and stack addresses, shuffled, get furthest.
func TestCachesNeverChangeAStack(t *testing.T) {
	s := crash(t, "gcc -O2", "")
	frames := s.expect(t, unwind.ByTable).Frames
	random := rand.New(rand.NewPCG(1, 2))
	var warm unwind.Unwinder
	longest := 0
	for range 300 {
		for at := 0; at+8 <= len(s.stack.Bytes); at += 8 {
			f := frames[random.IntN(len(frames)-1)]
			binary.LittleEndian.PutUint64(s.stack.Bytes[at:], [...]uint64{f.PC, f.PC, f.PC, f.SP}[random.IntN(4)])
		}
		var cold unwind.Stack
		new(unwind.Unwinder).Walk(&cold, s.space, &s.state, opaque{s.stack})
		if got := s.walk(&warm); got.End != cold.End || !slices.Equal(got.Frames, cold.Frames) {
			t.Fatalf("warm %s\ncold %s", describe(got), describe(&cold))
		}
		longest = max(longest, len(cold.Frames))
	}
	if longest < 6 {
		t.Errorf("the longest stack has only %d frames", longest)
	}
}

func TestSignalFramesInACircleEnd(t *testing.T) {
	const code, sp = 0x1000, 0x8000
	space := missing("//anon", &image.Mapping{Start: code, End: code + 7, Bytes: []byte("\xb8\x0f\x00\x00\x00\x0f\x05")})
	memory := &abi.Span{Addr: sp, Bytes: binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(make([]byte, 160), sp), code)}
	state := abi.State{Arch: abi.AMD64, PC: code}
	state.Set(state.Arch.SP(), sp)
	var stack unwind.Stack
	if new(unwind.Unwinder).Walk(&stack, space, &state, memory); stack.End != unwind.BadStack || len(stack.Frames) != 2 {
		t.Error(describe(&stack))
	}
}

func FuzzWalk(f *testing.F) {
	const code, sp = 0x1000, 0x2000
	for arch := range uint8(abi.S390 + 1) {
		f.Add(arch, []byte("\x55\x48\x89\xe5\xff\xd0\x74\x01\xc9\xc3\x0a\xad"), []byte("\x10\x20\x00\x00\x00\x00\x00\x00\x06\x10\x00\x00\x00\x00\x00\x00"))
	}
	var unwinder unwind.Unwinder
	f.Fuzz(func(t *testing.T, arch uint8, text, words []byte) {
		state := abi.State{Arch: abi.Arch(arch), PC: code}
		for r := range abi.Reg(abi.NumRegs) {
			state.Set(r, sp)
		}
		var stack unwind.Stack
		space := missing("//anon", &image.Mapping{Start: code, End: sp, Bytes: text})
		if unwinder.Walk(&stack, space, &state, &abi.Span{Addr: sp, Bytes: words}); stack.End == unwind.TooDeep {
			t.Errorf("%d bytes gave %d frames", len(words), len(stack.Frames))
		}
	})
}
