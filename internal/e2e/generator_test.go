//go:build linux && amd64

package e2e

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
)

// The generator writes programs for random.c. Most of their operations can be
// undone, so that one wrong bit at any time shows in the final state. No address
// stays in that state, so it is the same wherever a program is loaded.

const (
	snippetsPerRound = 250
	memorySize       = 4096
	redZoneSlots     = 16
)

// features says which instruction encodings a program may use.
type features struct{ vex, evex bool }

// A register is a general one other than rsp, by its names at each size.
type register struct{ q, d, w, b string }

func (r register) String() string { return r.q }

var (
	rax, rcx = register{"%rax", "%eax", "%ax", "%al"}, register{"%rcx", "%ecx", "%cx", "%cl"}
	rdx, rbx = register{"%rdx", "%edx", "%dx", "%dl"}, register{"%rbx", "%ebx", "%bx", "%bl"}
	rsi, rdi = register{"%rsi", "%esi", "%si", "%sil"}, register{"%rdi", "%edi", "%di", "%dil"}
	rbp, r11 = register{"%rbp", "%ebp", "%bp", "%bpl"}, numbered(11)

	registers = []register{
		rax, rcx, rdx, rbx, rbp, rsi, rdi,
		numbered(8), numbered(9), numbered(10), r11, numbered(12), numbered(13), numbered(14), numbered(15),
	}
)

func numbered(n int) register {
	name := fmt.Sprint("%r", n)
	return register{name, name + "d", name + "w", name + "b"}
}

type generator struct {
	*rand.Rand
	features
	text strings.Builder

	// alternateStack says that signals leave the stack alone, so rsp may hold anything.
	alternateStack bool
	labels         int
	depth          int
	live           []int // the red zone's slots that are in use
	functions      []function
}

type function struct {
	label     string
	arguments int      // words that its return pops
	restores  register // reloaded from the stack, so that a caller may branch through it
	skips     bool     // it returns two bytes late
}

func generate(seed uint64, f features) string {
	g := &generator{Rand: rand.New(rand.NewPCG(seed, 0)), features: f, alternateStack: seed%2 == 1}
	g.directive(".section .rodata.starts, \"a\"; .balign 4; .globl instruction_starts; instruction_starts:")
	g.directive(".text; .balign 4096; .globl code, code_end; code:")
	g.emit("jmp begin")
	for range 8 {
		g.function()
	}
	g.mark("begin")
	g.enter()
	g.mark("round")
	g.snippets(snippetsPerRound)
	g.emit("pushf; pop flags(%%rip); incq rounds_done(%%rip); decq rounds_left(%%rip); jle finish")
	g.emit("push flags(%%rip); popf; jmp round")
	g.mark("finish")
	g.leave()
	g.mark("code_end")
	g.data()
	return g.text.String()
}

func (g *generator) directive(format string, args ...any) { fmt.Fprintf(&g.text, format+"\n", args...) }

// emit writes instructions, which semicolons separate, and lists where each starts.
func (g *generator) emit(format string, args ...any) {
	for instruction := range strings.SplitSeq(fmt.Sprintf(format, args...), "; ") {
		g.directive("9:\t%s\n\t.pushsection .rodata.starts; .long 9b - code; .popsection", instruction)
	}
}

func (g *generator) newLabel() string {
	g.labels++
	return fmt.Sprint(".L", g.labels)
}

func (g *generator) mark(label string) { g.directive("%s:", label) }

func (g *generator) pick(choices ...string) string { return choices[g.IntN(len(choices))] }

func (g *generator) pickDo(choices ...func()) { choices[g.IntN(len(choices))]() }

// register picks one, with a liking for those that a translator tends to take.
func (g *generator) register(except ...register) register {
	choices := slices.Concat(registers, []register{rax, rcx, r11, r11})
	choices = slices.DeleteFunc(choices, func(r register) bool { return slices.Contains(except, r) })
	return choices[g.IntN(len(choices))]
}

func (g *generator) condition() string {
	return g.pick("o", "no", "b", "ae", "e", "ne", "be", "a", "s", "ns", "p", "np", "l", "ge", "le", "g")
}

// relative picks a RIP-relative operand with room for 64 bytes.
func (g *generator) relative(alignment int) string {
	return fmt.Sprintf("memory+%d(%%rip)", g.IntN(memorySize-64)&-alignment)
}

// save keeps a register in a free slot of the red zone.
func (g *generator) save(r register) (slot string, release func()) {
	n := 1 + g.IntN(redZoneSlots)
	for slices.Contains(g.live, n) {
		n = 1 + n%redZoneSlots
	}
	g.live = append(g.live, n)
	slot = fmt.Sprintf("-%d(%%rsp)", 8*n)
	g.emit("mov %v, %s", r, slot)
	return slot, func() { g.live = g.live[:len(g.live)-1] }
}

// borrow frees registers until the result is called. Neither changes the flags.
func (g *generator) borrow(borrowed ...register) (restore func()) {
	if len(borrowed) == 0 {
		return func() {}
	}
	slot, release := g.save(borrowed[0])
	restoreRest := g.borrow(borrowed[1:]...)
	return func() {
		restoreRest()
		g.emit("mov %s, %v", slot, borrowed[0])
		release()
	}
}

// useStack steps over the red zone, if that is in use, until the result is called.
func (g *generator) useStack() (done func()) {
	live := g.live
	if len(live) == 0 {
		return func() {}
	}
	g.live = nil
	g.emit("lea -128(%%rsp), %%rsp")
	return func() {
		g.emit("lea 128(%%rsp), %%rsp")
		g.live = live
	}
}

// keep mixes a borrowed register into another, and leaves the flags alone.
func (g *generator) keep(r register, borrowed ...register) {
	into := g.register(append(borrowed, r)...)
	g.emit("lea (%v,%v), %[1]v", into, r)
}

// keepAddress is keep for an address within the program.
func (g *generator) keepAddress(r register, borrowed ...register) {
	g.emit("sub base(%%rip), %v", r)
	g.keep(r, borrowed...)
}

func (g *generator) maskAlarm(how int) {
	g.emit("mov $14, %%eax; mov $%d, %%edi; lea alarm(%%rip), %%rsi; mov $0, %%edx; mov $8, %%r10d; syscall", how)
}

// moveVectors loads or stores all vector registers, as format says.
func (g *generator) moveVectors(format string) {
	move, kind, count := "movdqu", "x", 16
	if g.evex {
		move, kind, count = "vmovdqu64", "z", 32
	} else if g.vex {
		move, kind = "vmovdqu", "y"
	}
	for i := range count {
		g.emit(format, move, fmt.Sprintf("%%%smm%d", kind, i), fmt.Sprintf("vectors+%d(%%rip)", 64*i))
	}
}

func (g *generator) enter() {
	const unblock = 1
	g.emit("push %%rbx; push %%rbp; push %%r12; push %%r13; push %%r14; push %%r15")
	g.emit("mov %%rsp, caller_stack(%%rip); lea data_end(%%rip), %%rsp")
	g.maskAlarm(unblock)
	g.moveVectors("%[1]s %[3]s, %[2]s")
	for i, r := range registers {
		g.emit("mov state+%d(%%rip), %v", 8*i, r)
	}
	g.emit("cmp %%rax, %%rbx")
}

func (g *generator) leave() {
	const block = 0
	for i, r := range registers {
		g.emit("mov %v, state+%d(%%rip)", r, 8*i)
	}
	g.moveVectors("%s %s, %s")
	g.maskAlarm(block)
	g.emit("cld; mov caller_stack(%%rip), %%rsp")
	g.emit("pop %%r15; pop %%r14; pop %%r13; pop %%r12; pop %%rbp; pop %%rbx; ret")
}

func (g *generator) randomWords(label string, count int) {
	g.mark(label)
	for range count {
		g.directive(".quad %#x", g.Uint64())
	}
}

func (g *generator) data() {
	const sigalrm = 14
	g.directive(".data; .balign 4096; .globl data, control, state, state_end, data_end; data:")
	g.directive("control: rounds_left: .quad 0; rounds_done: .quad 0; base: .quad 0")
	g.directive("caller_stack: .quad 0; pointer: .quad 0; alarm: .quad %d; .balign 64", 1<<(sigalrm-1))
	g.randomWords("state", len(registers))
	g.randomWords("flags", 1)
	g.randomWords("vectors", 32*8)
	g.randomWords("memory", memorySize/8)
	g.directive("state_end: .balign 4096; .space 65536; data_end:")
	g.directive(".section .rodata.starts; .globl instruction_starts_end, needs_alternate_stack; instruction_starts_end:")
	g.directive("needs_alternate_stack: .long %d", map[bool]int{true: 1}[g.alternateStack])
	g.directive(".section .note.GNU-stack")
}
