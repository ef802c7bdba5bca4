package profile

import (
	"encoding/binary"
	"strings"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/innards"
	"github.com/backtrail/backtrail/unwind"
)

// Go code that C calls back runs on the stack of the goroutine that called into C,
// right below that call. The C frames between the two are on the thread's own
// stack, of which such a sample has no copy.

// The functions of Go's runtime on either side of the C frames.
const goCallsC, goCalledByC = "runtime.asmcgocall", "runtime.cgocallback"

// framesOfC stands for those frames in a call chain. No code has its address.
var framesOfC = unwind.Frame{PC: 1, AfterCall: true}

// goFunc returns the Go function around addr and the size of its frame there, or "".
func goFunc(m *image.Mapping, addr uint64) (name string, depth uint64) {
	if m == nil {
		return "", 0
	}
	file, err := m.Module.File()
	if err != nil {
		return "", 0
	}
	f, _ := innards.Of(file).GoFunc(addr - m.Bias())
	bytes, _ := f.DepthAt(addr - m.Bias())
	return strings.TrimSuffix(f.Name, ".abi0"), uint64(bytes)
}

// crossCallbacks carries on a walk that has ended at a callback, with the Go
// functions that called into C.
func crossCallbacks(unwinder *unwind.Unwinder, stack *unwind.Stack, space *image.Space, arch abi.Arch, copied *abi.Span) {
	const word = 8
	load := func(addr uint64) uint64 {
		var buf [word]byte
		if _, err := copied.ReadMemory(buf[:], addr); err != nil {
			return 0
		}
		return binary.LittleEndian.Uint64(buf[:])
	}
	for arch == abi.AMD64 && stack.End == unwind.MemoryEnds {
		last := stack.Frames[len(stack.Frames)-1]
		name, depth := goFunc(last.Mapping, last.Site())
		if name != goCalledByC {
			return
		}
		// The runtime makes the frame of the call into C look like this function's.
		// A thread that C has started has none.
		slot := last.SP + depth
		if name, depth = goFunc(last.Mapping, load(slot)); name != "runtime.systemstack_switch" {
			return
		}
		slot += word + depth
		state := abi.State{Arch: arch, PC: load(slot)}
		if state.PC == 0 {
			return
		}
		state.Set(arch.SP(), slot+word)
		var outer unwind.Stack
		unwinder.Walk(&outer, space, &state, copied)
		outer.Frames[0].AfterCall = true
		stack.Frames, stack.End = append(append(stack.Frames, framesOfC), outer.Frames...), outer.End
	}
}
