package profile

import (
	"encoding/binary"
	"slices"
	"strings"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/innards"
	"github.com/backtrail/backtrail/unwind"
)

// Go's runtime does much of a goroutine's work on the thread's own stack, and the
// kernel copies only that one. But Go keeps frame pointers across the switch, and
// the kernel has followed them at the same moment.

// A goReturn is what is known of a return address in a chain of frame pointers.
type goReturn struct {
	// linked means that the address is in a Go function whose frame pointer leads to its caller.
	linked, outermost bool
	callee            uint64 // of the call before it, if that is direct
}

type goReturns map[site]goReturn

// complete adds a goroutine's frames to those that were found in the copy, if the
// sample's chain agrees with those, and leads through Go code to its start.
func (known goReturns) complete(frames []unwind.Frame, chain []uint64) ([]unwind.Frame, bool) {
	last := frames[len(frames)-1]
	callers := slices.IndexFunc(frames, func(f unwind.Frame) bool { return f.AfterCall })
	if callers != 1 || len(chain) < len(frames) || !known.at(last.Mapping, last.PC).linked {
		return nil, false
	}
	inner, chain := frames[1:], chain[1:]
	if inner[0].PC != chain[0] {
		inner = inner[1:] // a function with no frame of its own hides its caller
	}
	if len(inner) == 0 || len(chain) == len(inner) || !slices.EqualFunc(inner, chain[:len(inner)], func(f unwind.Frame, pc uint64) bool { return f.PC == pc }) {
		return nil, false
	}
	chain = chain[len(inner):]
	if known.at(last.Mapping, chain[0]).callee != last.Function().Start {
		return nil, false
	}
	for _, pc := range chain {
		step := known.at(last.Mapping, pc)
		if !step.linked {
			break
		}
		if frames = append(frames, unwind.Frame{PC: pc, Mapping: last.Mapping, AfterCall: true}); step.outermost {
			return frames, true
		}
	}
	return nil, false
}

func (known goReturns) at(m *image.Mapping, pc uint64) goReturn {
	const maxKnown, callSize, directCall = 1 << 16, 5, 0xe8
	step, ok := known[site{m, pc}]
	if ok || m == nil || pc <= m.Start || pc > m.End {
		return step
	}
	if file, err := m.Module.File(); err == nil {
		f, isGo := innards.Of(file).GoFunc(pc - 1 - m.Bias())
		name := strings.TrimSuffix(f.Name, ".abi0")
		// What a signal has interrupted may have had no frame at the time.
		step.linked = isGo && name != "runtime.asyncPreempt" && !strings.HasPrefix(name, "runtime.sigpanic") && name != "runtime.debugCallV2"
		step.outermost = name == "runtime.goexit"
		if code, _ := file.BytesAt(pc-callSize-m.Bias(), callSize); len(code) == callSize && code[0] == directCall {
			step.callee = pc + uint64(int32(binary.LittleEndian.Uint32(code[1:])))
		}
	}
	if len(known) == maxKnown {
		clear(known)
	}
	known[site{m, pc}] = step
	return step
}
