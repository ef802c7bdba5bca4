// Package explain writes what goes with a report: how threads crashed, what a trace
// lacks, and how good a profile's stacks are.
package explain

import (
	"fmt"
	"slices"
	"strings"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/calls"
	"github.com/backtrail/backtrail/core"
	"github.com/backtrail/backtrail/internal/binary/symbolize"
	"github.com/backtrail/backtrail/internal/text"
	"github.com/backtrail/backtrail/x86"
)

// How much of a crash is shown.
const (
	maxCrashes  = 3
	innerFrames = 20
	outerFrames = 6
	maxCalls    = 12
	maxBranches = 10
)

const sigsegv = 11

// Crashes says how each crashed thread got there. width, unless 0, is that of the terminal.
func Crashes(crashes []calls.Crash, width int) string {
	w := &strings.Builder{}
	for i, crash := range crashes {
		if i == maxCrashes {
			fmt.Fprintf(w, "%s crashed.\n\n", text.Counted(uint64(len(crashes)-i), "more thread"))
			break
		}
		crashWriter{w, crash, width}.write()
	}
	return w.String()
}

type crashWriter struct {
	*strings.Builder
	calls.Crash
	width int
}

func (c crashWriter) printf(format string, args ...any) { fmt.Fprintf(c, format, args...) }

func (c crashWriter) write() {
	signal := core.Signal{Number: int(c.Signal), Code: int(c.Code)}
	c.printf("Process %d (%s) was killed by %s", c.PID, text.Printable(c.Name), signal)
	if c.TID == 0 { // the pt engine can't tell which of several it was
		c.printf("\n\n")
		return
	}
	c.printf(" in thread %d", c.TID)
	if c.HasAddr {
		c.printf(", fault address %#x", c.Addr)
	}
	c.printf("\n")
	regs, err := abi.FromRegsets(abi.AMD64, c.Regsets)
	detailed := signal.DumpsCore() && err == nil
	if detailed {
		c.writeInstruction(regs)
	}
	c.writeStack()
	if detailed {
		c.writeRegisters(regs)
		c.writeCalls()
		c.writeBranches()
	}
	c.printf("\n")
}

func (c crashWriter) writeInstruction(regs *abi.Registers) {
	var inst x86.Inst
	pc, what := regs.PC(), "no valid instruction"
	switch {
	case c.Space.Find(pc) == nil || c.HasAddr && c.Addr == pc && c.Signal == sigsegv: // or it has been unmapped
		what = "there is no code here"
		if n := len(c.Branches) - 1; n >= 0 && c.Branches[n].To.Addr == pc {
			what += fmt.Sprintf("; the %s at %s led to it", c.Branches[n].Op, c.describe(c.Branches[n].From))
		}
	case x86.Decode(c.Instruction, x86.Mode(8*regs.Arch().WordSize()), &inst) == nil:
		what = inst.Text(pc, x86.Intel)
	}
	c.printf("  at %#x: %s\n", pc, what)
	// A buffer that is overrun up to the stack's top faults further above.
	const below, above = 4096, 256
	if sp := regs.SP(); c.HasAddr && c.Addr != pc && c.Addr-(sp-below) < below+above && inst.Op != x86.OpRet {
		c.printf("  the fault is at the stack pointer, as in a stack overflow\n")
	}
}

// describe names a place by its function's symbol or else its module, and the distance into that.
func (c crashWriter) describe(p calls.Place) string {
	if p.Mapping == nil {
		return fmt.Sprintf("%#x", p.Addr)
	}
	place := symbolize.Mapped(p.Mapping, p.Addr)
	// A return address may lie just past its function.
	if !countsTo(p, p.Addr) && countsTo(p, p.Addr-1) {
		place = symbolize.Mapped(p.Mapping, p.Addr-1)
		place.Offset++
	}
	if place.Symbol == "" {
		return text.Printable(place.Name())
	}
	return c.name(place)
}

// countsTo reports whether an address in a place's mapping belongs to its function.
func countsTo(p calls.Place, addr uint64) bool {
	f, ok := symbolize.Function(p.Mapping.Module, addr-p.Mapping.Bias())
	return ok && p.Function != nil && p.Function.Module == p.Mapping.Module && f.Start == p.Function.Addr
}

func (c crashWriter) name(f text.Named) string {
	room := 0
	if c.width > 0 {
		room = max(c.width/2, text.MinNameWidth)
	}
	return text.Fit(f, room)
}

func (c crashWriter) writeStack() {
	c.printf("\nCall stack, from the trace")
	if c.Damage != "" {
		c.printf(" (in memory, %s)", text.Printable(c.Damage))
	}
	c.printf(":\n")
	for i := 0; i < len(c.Stack); i++ {
		if skipped := len(c.Stack) - innerFrames - outerFrames; i == innerFrames && skipped > 1 {
			c.printf("  … %s\n", text.Counted(uint64(skipped), "more frame"))
			i += skipped
		}
		switch p := c.Stack[i]; {
		case p.Function.Symbol == calls.GapName:
			c.printf("  #%-2d %s\n", i, calls.GapName)
		case p.Function.Module == nil:
			c.printf("  #%-2d %#x (no code)\n", i, p.Function.Addr)
		case p.Mapping == nil:
			c.printf("  #%-2d %s (%s)\n", i, c.name(p.Function), text.Printable(p.Function.Module.Name()))
		default:
			c.printf("  #%-2d %s (%s)\n", i, c.describe(p), text.Printable(p.Function.Module.Name()))
		}
	}
}

func (c crashWriter) writeRegisters(regs *abi.Registers) {
	names := strings.Fields("rax rbx rcx rdx rsi rdi rbp rsp r8 r9 r10 r11 r12 r13 r14 r15 rip eflags")
	if regs.Arch() == abi.I386 {
		names = strings.Fields("eax ebx ecx edx esi edi ebp esp eip eflags")
	}
	c.printf("\nRegisters:\n")
	for row := range slices.Chunk(names, 3) {
		line := ""
		for _, name := range row {
			if value, err := regs.Uint(name); err == nil {
				line += fmt.Sprintf("  %-3s %-18s", name, fmt.Sprintf("%#x", value))
			}
		}
		c.printf("%s\n", strings.TrimRight(line, " "))
	}
}

// lastRuns returns the last n runs of equal items, each as its last item and a mark if it has more.
func lastRuns[T any](items []T, n int, equal func(a, b T) bool) (last []T, marks []string) {
	for i, item := range items {
		if i > 0 && equal(items[i-1], item) {
			last[len(last)-1], marks[len(last)-1] = item, " (repeated)"
		} else {
			last, marks = append(last, item), append(marks, "")
		}
	}
	from := max(len(last)-n, 0)
	return last[from:], marks[from:]
}

func (c crashWriter) writeCalls() {
	// What went on inside calls that have returned, such as lazy binding, would crowd out the rest.
	var direct []calls.PastCall
	deepest := len(c.Stack)
	for _, call := range slices.Backward(c.Calls) {
		if call.Depth <= deepest {
			direct, deepest = append(direct, call), call.Depth
		}
	}
	slices.Reverse(direct)
	last, marks := lastRuns(direct, maxCalls, func(a, b calls.PastCall) bool { return a.Function == b.Function && a.Depth == b.Depth })
	if len(last) == 0 {
		return
	}
	c.printf("\nLast calls, with the instructions that ran after each:\n")
	least := slices.MinFunc(last, func(a, b calls.PastCall) int { return a.Depth - b.Depth }).Depth
	for i, call := range last {
		c.printf("  %10s  %*s%s%s\n", text.Count(call.Before), 2*min(call.Depth-least, maxCalls), "", c.name(call.Function), marks[i])
	}
}

func (c crashWriter) writeBranches() {
	last, marks := lastRuns(c.Branches, maxBranches, func(a, b calls.Branch) bool { return a == b })
	if len(last) > 0 {
		c.printf("\nLast branches:\n")
	}
	for i, b := range last {
		c.printf("  %-7s %s -> %s%s\n", b.Op, c.describe(b.From), c.describe(b.To), marks[i])
	}
}
