package profile

import (
	"slices"
	"strings"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/binary/symbolize"
	"github.com/backtrail/backtrail/unwind"
)

// Go's runtime does much of a goroutine's work on the thread's own stack, and the
// kernel copies only that one. But Go keeps frame pointers across the switch, and
// the kernel has followed them at the same moment.

// A goReturn is what is known of a return address in a chain of frame pointers.
type goReturn struct {
	// linked means that the address is in a Go function whose frame pointer leads to its caller.
	linked, outermost bool
	// callsC means that it follows the call that leads into C code, and calledByC that it is where C code has come back into Go.
	callsC, calledByC bool
	callee            uint64 // of the call before it, if that is direct
}

type goReturns map[site]goReturn

// complete adds a goroutine's frames to those that were found in the copy, if the
// sample's chain agrees with those, and leads through Go code to its start.
// If it leads only to a callback from C, it returns the frames up to there, and false.
func (known goReturns) complete(frames []unwind.Frame, chain []uint64) ([]unwind.Frame, bool) {
	last := frames[len(frames)-1]
	if !known.at(last.Mapping, last.PC).linked {
		return nil, false
	}
	// C code may keep no frame pointers, so the chain only passes through it if it leaves the register alone.
	pastC := func(chain []uint64) []uint64 {
		if i := slices.IndexFunc(chain, func(pc uint64) bool { return known.at(last.Mapping, pc).callsC }); i >= 0 {
			return chain[i:]
		}
		return nil
	}
	if goFuncName(last.Mapping, last.Site()) == goCallsC {
		chain = pastC(chain)
	} else {
		chain = beyond(frames, chain)
	}
	if len(chain) == 0 || known.at(last.Mapping, chain[0]).callee != last.Function().Start {
		return nil, false
	}
	for len(chain) > 0 {
		step := known.at(last.Mapping, chain[0])
		if !step.linked {
			break
		}
		if frames = append(frames, unwind.Frame{PC: chain[0], Mapping: last.Mapping, AfterCall: true}); step.outermost {
			return frames, true
		}
		if chain = chain[1:]; step.calledByC {
			if chain = pastC(chain); chain == nil {
				return frames, false
			}
			frames = append(frames, framesOfC)
		}
	}
	return nil, false
}

// beyond returns what follows frames in a chain, or nil if the two disagree.
func beyond(frames []unwind.Frame, chain []uint64) []uint64 {
	if slices.IndexFunc(frames, func(f unwind.Frame) bool { return f.AfterCall }) != 1 || len(chain) < len(frames) {
		return nil
	}
	inner, chain := frames[1:], chain[1:]
	if inner[0].PC != chain[0] {
		inner = inner[1:] // a function with no frame of its own hides its caller
	}
	if len(inner) == 0 || !slices.EqualFunc(inner, chain[:len(inner)], func(f unwind.Frame, pc uint64) bool { return f.PC == pc }) {
		return nil
	}
	return chain[len(inner):]
}

func (known goReturns) at(m *image.Mapping, pc uint64) goReturn {
	const maxKnown = 1 << 16
	step, ok := known[site{m, pc}]
	if ok || m == nil || pc <= m.Start || pc > m.End {
		return step
	}
	if _, err := m.Module.File(); err == nil {
		name := goFuncName(m, pc-1)
		// What a signal has interrupted may have had no frame at the time.
		step.linked = name != "" && name != "runtime.asyncPreempt" && !strings.HasPrefix(name, "runtime.sigpanic") && name != "runtime.debugCallV2"
		step.outermost, step.calledByC = name == "runtime.goexit", name == goCalledByC
		if step.callee = symbolize.DirectCallee(m, pc); step.callee != 0 {
			step.callsC = goFuncName(m, step.callee) == goCallsC
		}
	}
	if len(known) == maxKnown {
		clear(known)
	}
	known[site{m, pc}] = step
	return step
}

func goFuncName(m *image.Mapping, addr uint64) string {
	name, _ := goFunc(m, addr)
	return name
}
