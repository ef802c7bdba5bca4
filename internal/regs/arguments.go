package regs

import (
	"bytes"
	"fmt"
	"maps"
	"slices"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/internal/inspect"
	"github.com/backtrail/backtrail/unwind"
)

// arguments are those of the function that a thread is in.
type arguments struct {
	values    []abi.Value
	locations []abi.Location
	atEntry   bool
	// doubt says why the values may not be those that were passed.
	doubt string
}

func readArguments(target *inspect.Target, source *inspect.Thread, at place, unwinder *unwind.Unwinder, opts Options) (*arguments, error) {
	plan, err := abi.NewPlan(source.State.Arch, opts.Convention, opts.Args, nil)
	if err != nil {
		return nil, err
	}
	a := &arguments{locations: plan.Args, atEntry: at.atEntry}
	registers, err := abi.FromRegsets(plan.Arch, source.Regsets)
	if err != nil {
		a.values = plan.ReadArgs(nil, nil, nil) // each says that it is absent
		return a, nil
	}
	if !at.atEntry && opts.Convention != abi.Syscall {
		a.doubt = "the function has begun to run, and may have changed them"
		if !at.bounded {
			a.doubt = "the function is unknown, perhaps for lack of its binary, and may have changed them"
		}
		if slices.ContainsFunc(plan.Args, func(l abi.Location) bool { return l.Place.Register == "" }) {
			if sp, ok := entrySP(target, &source.State, unwinder); ok {
				registers = withSP(registers, source.Regsets, sp)
			} else {
				a.doubt += "; its frame could not be found, so the stack is read as if it had none"
			}
		}
	}
	if end, ok := target.StackEnd(registers.SP()); ok {
		registers.SetStack(registers.SP(), end)
	}
	a.values = plan.ReadArgs(nil, registers, target.Memory)
	return a, nil
}

// entrySP returns what the stack pointer was at the function's first instruction.
func entrySP(target *inspect.Target, state *abi.State, unwinder *unwind.Unwinder) (uint64, bool) {
	var stack unwind.Stack
	unwinder.MaxFrames = 2
	unwinder.Walk(&stack, target.Space, state, target.Memory)
	// A frame pointer may still be the caller's, and a signal is no call.
	if len(stack.Frames) < 2 || stack.Frames[1].Method == unwind.ByFramePointer || stack.Frames[1].Method == unwind.BySignal {
		return 0, false
	}
	sp := stack.Frames[1].SP
	if state.Arch == abi.AMD64 || state.Arch == abi.I386 {
		sp -= uint64(state.Arch.WordSize()) // the return address
	}
	return sp, true
}

// withSP returns the registers that sets would give with another stack pointer.
func withSP(registers *abi.Registers, sets abi.Regsets, sp uint64) *abi.Registers {
	offset, size, _ := registers.Offset("sp")
	general, order := slices.Clone(sets[abi.General]), registers.Arch().ByteOrder()
	if size == 4 {
		order.PutUint32(general[offset:], uint32(sp))
	} else {
		order.PutUint64(general[offset:], sp)
	}
	sets = maps.Clone(sets)
	sets[abi.General] = general
	changed, _ := abi.FromRegsets(registers.Arch(), sets) // it has just taken the same layout
	return changed
}

func (a *arguments) writeText(out *bytes.Buffer) {
	fmt.Fprintf(out, "arguments%s:\n", optional(" (%s)", a.doubt))
	for i, value := range a.values {
		fmt.Fprintf(out, "  %-2d %-9v %-12v %v\n", i+1, value.Type, a.locations[i], value)
	}
}
