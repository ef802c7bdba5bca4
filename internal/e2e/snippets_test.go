//go:build linux && amd64

package e2e

import "fmt"

// A snippet is a few instructions that a translator could get wrong. Each leaves
// the stack and the red zone's live slots as it found them.

func (g *generator) snippets(count int) {
	for range count {
		if g.depth < 2 && g.IntN(3) == 0 {
			g.depth++
			g.pickDo(g.branch, g.branch, g.branch, g.countedLoop, g.jumpOnCount, g.jump, g.indirectJump, g.jumpTable, g.call, g.call, g.redZone)
			g.depth--
			continue
		}
		plain := func() { g.arithmetic() }
		g.pickDo(plain, plain, g.readFlags, g.readFlags, g.indexed, g.relativeInteger, g.relativeInteger, g.relativeImplicit, g.relativeVector, g.rare)
	}
}

func (g *generator) few() { g.snippets(g.IntN(4)) }

func (g *generator) rare() {
	g.pickDo(g.repeatedString, g.systemCall, g.ownAddress, g.stackPointer, func() { g.emit("%s", g.pick("std", "cld", "cld")) })
}

func (g *generator) reversible() string { return g.pick("add", "sub", "xor", "adc", "sbb") }

func (g *generator) arithmetic(except ...register) {
	a := g.register(except...)
	b := g.register(append(except, a)...)
	g.pickDo(
		func() { g.emit("%s %v, %v", g.reversible(), a, b) },
		func() { g.emit("%s %s, %s", g.reversible(), a.b, b.b) },
		func() { g.emit("%s $%d, %v", g.reversible(), int32(g.Uint32()), a) },
		func() { g.emit("%s $%d, %v", g.pick("rol", "ror", "rcl"), 1+g.IntN(63), a) },
		func() { g.emit("imul $%d, %v, %[2]v", g.Int32()|1, a) },
		func() { g.emit("%s %v", g.pick("not", "neg", "inc", "dec", "bswap"), a) },
		func() { g.emit("%s %v, %v", g.pick("xchg", "cmp", "test"), a, b) },
	)
}

func (g *generator) readFlags() {
	r := g.register()
	defer g.borrow(r)()
	g.pickDo(
		func() { g.emit("set%s %s", g.condition(), r.b) },
		func() { g.emit("cmov%s %s, %v", g.condition(), g.relative(1), r) },
		func() {
			defer g.useStack()()
			g.emit("pushf; pop %v", r)
		},
	)
	g.keep(r)
}

func (g *generator) indexed() {
	base := g.register()
	index := g.register(base)
	value := g.register(base, index)
	defer g.borrow(base, index)()
	g.emit("lea memory(%%rip), %v; movzbl %s, %s", base, index.b, index.d)
	operand := fmt.Sprintf("%s(%v,%v,%d)", g.pick("", "8", "1000"), base, index, 1<<g.IntN(4))
	g.pickDo(
		func() { g.emit("%s %v, %s", g.reversible(), value, operand) },
		func() { g.emit("%s %s, %v", g.reversible(), operand, value) },
		func() { g.emit("mov %s, %v", operand, base); g.keep(base, index) },
	)
}

func (g *generator) relativeInteger() {
	r, m := g.register(), g.relative(1)
	g.pickDo(
		func() { g.emit("%s %s, %v", g.reversible(), m, r) },
		func() { g.emit("%s %s, %s", g.reversible(), g.pick(r.q, r.d, r.w, r.b, "%ah", "%ch", "%dh", "%bh"), m) },
		func() { g.emit("%s%s $%d, %s", g.reversible(), g.pick("b", "w", "l", "q"), g.IntN(128), m) },
		func() { g.emit("%s%s $%d, %s", g.pick("add", "xor", "cmp", "test"), g.pick("l", "q"), g.Int32(), m) },
		func() { g.emit("addw $%d, %s", 256+g.IntN(30000), m) },
		func() { g.emit("%s $%d, %s", g.pick("rolq", "btcq"), 1+g.IntN(63), m) },
		func() { g.emit("%s %v, %s", g.pick("xchg", "lock xadd"), r, g.relative(8)) },
		func() { g.emit("rex.B xor %s, %v", m, rdx) }, // the CPU ignores that bit here
		func() { g.emit("%s %s", g.pick("prefetcht0", "nopl"), m) },
		func() {
			defer g.borrow(r)()
			g.emit("imul $%d, %s, %v", g.Int32(), m, r)
			g.keep(r)
		},
		func() {
			defer g.useStack()()
			other := g.relative(1)
			g.emit("push %s; push %s; pop %[1]s; pop %[2]s", m, other)
		},
	)
}

// relativeImplicit uses registers that the operand bytes do not name.
func (g *generator) relativeImplicit() {
	m, a := g.relative(16), g.register(rax, rcx, rdx)
	b := g.register(rax, rcx, rdx, a)
	defer g.borrow(rax, rcx, rdx, a)()
	choices := []func(){
		func() { g.emit("%s %s", g.pick("mulq", "imulq"), m) },
		func() { g.emit("rolq %%cl, %s", m) },
		func() { g.emit("shld %%cl, %v, %s", b, m) },
		func() { g.emit("mov %s, %%rax; lock cmpxchg %v, %[1]s", m, b) },
		func() { g.emit("mov %s, %%rax; mov 8+%[1]s, %%rdx; lock cmpxchg16b %[1]s", m) },
		func() { g.emit("pcmpestri $%d, %s, %%xmm%d", g.IntN(64), m, g.IntN(16)) },
		func() { g.emit("crc32q %s, %v", m, a) },
		func() { g.emit("fildq %s; fchs; fistpq %[1]s", m) },
	}
	if g.vex {
		choices = append(choices,
			func() { g.emit("mulx %s, %v, %v", m, a, rcx) },
			func() { g.emit("andn %s, %v, %v", m, b, a) },
			func() { g.emit("%s %v, %s, %v", g.pick("shlx", "sarx", "bzhi"), b, m, a) },
			func() { g.emit("blsr %s, %v", m, a) },
			func() { g.emit("rorx $%d, %s, %v", g.IntN(64), m, a) },
		)
	}
	g.pickDo(choices...)
	for _, r := range []register{rax, rcx, rdx, a} {
		g.keep(r, rax, rcx, rdx, a)
	}
}

func (g *generator) relativeVector() {
	m, r, n, other, imm := g.relative(16), g.register(), g.IntN(16), g.IntN(16), g.IntN(256)
	choices := []func(){
		func() { g.emit("%s %s, %%xmm%d", g.pick("paddq", "pxor", "psubb"), m, n) },
		func() { g.emit("pshufd $%d, %s, %%xmm0; paddd %%xmm0, %%xmm%d", imm, m, n) },
		func() { g.emit("pextrb $%d, %%xmm%d, %s", imm%16, n, m) },
		func() { g.emit("pinsrq $1, %v, %%xmm0; paddq %%xmm0, %%xmm%d", r, n) },
	}
	if g.vex {
		choices = append(choices,
			func() { g.emit("%svpaddq %s, %%ymm%d, %%ymm%[3]d", g.pick("", "{vex3} "), m, n) },
			func() {
				g.emit("vpalignr $%d, %s, %%ymm%d, %%ymm0; vpaddb %%ymm0, %%ymm%d, %%ymm%[4]d", imm%16, m, other, n)
			},
			func() {
				g.emit("vpblendvb %%ymm%d, %s, %%ymm%d, %%ymm0; vpaddw %%ymm0, %%ymm%[3]d, %%ymm%[3]d", other, m, n)
			},
			func() { g.emit("vpxor %s, %%ymm%d, %%ymm0; vextracti128 $1, %%ymm0, %[1]s", m, n) },
		)
	}
	if g.evex {
		n, mask := g.IntN(32), 1+g.IntN(7)
		choices = append(choices,
			func() { g.emit("vpternlogq $0x96, %s, %%zmm%d, %%zmm%d", m, other, n) },
			func() { g.emit("kmovq %v, %%k%d; vpaddd %s{1to16}, %%zmm%d, %%zmm%[4]d{%%k%[2]d}", r, mask, m, n) },
			func() { g.emit("vprolq $%d, %s, %%zmm%d; vmovdqu64 %%zmm%[3]d, %[2]s", imm, m, n) },
			func() { g.emit("vpcmpub $1, %s, %%ymm%d, %%k%d; kmovd %%k%[3]d, %[1]s", m, n, mask) },
		)
	}
	g.pickDo(choices...)
}

// repeatedString stays within memory in either direction.
func (g *generator) repeatedString() {
	defer g.borrow(rsi, rdi, rcx)()
	g.emit("lea memory+%d(%%rip), %%rsi; lea memory+%d(%%rip), %%rdi", 512+g.IntN(3000), 512+g.IntN(3000))
	g.emit("and $31, %%ecx; %s", g.pick("rep movsb", "rep movsq", "rep stosb", "repe cmpsb", "repne scasb", "movsl"))
	g.emit("adc $0, %%rcx")
	g.keep(rcx, rsi, rdi)
	g.keepAddress(rsi, rdi, rcx)
	g.keepAddress(rdi, rsi, rcx)
}

// systemCall runs in few rounds, or most signals would arrive in the kernel.
func (g *generator) systemCall() {
	const getuid, unknown = "102", "1023"
	skip := g.newLabel()
	g.emit("testb $63, rounds_done(%%rip); jnz %s", skip)
	restore := g.borrow(rax, rcx, r11)
	g.arithmetic()
	g.emit("mov $%s, %%eax; syscall", g.pick(getuid, unknown))
	g.emit("adc $0, %%rax")
	g.keep(rax, rcx, r11)
	g.keep(r11, rax, rcx)
	g.keepAddress(rcx, rax, r11)
	restore()
	g.mark(skip)
}

func (g *generator) ownAddress() {
	r, next := g.register(), g.newLabel()
	defer g.borrow(r)()
	if g.IntN(2) == 0 {
		g.emit("lea %s(%%rip), %v", next, r)
		g.mark(next)
	} else {
		done := g.useStack()
		g.emit("call %s", next)
		g.mark(next)
		g.emit("pop %v", r)
		done()
	}
	g.keepAddress(r)
}

func (g *generator) stackPointer() {
	r := g.register()
	if !g.alternateStack {
		defer g.borrow(r)()
		g.emit("mov %%rsp, pointer(%%rip); mov pointer(%%rip), %v; mov pointer(%%rip), %%rsp", r)
		g.keepAddress(r)
		return
	}
	skip := g.newLabel()
	g.emit("xchg %v, %%rsp; %s %s, %%rsp; j%s %s", r, g.reversible(), g.relative(1), g.condition(), skip)
	g.emit("add %%rsp, %v", g.register(r))
	g.mark(skip)
	g.emit("xchg %v, %%rsp", r)
}

func (g *generator) redZone() {
	slot, release := g.save(g.register())
	g.few()
	r := g.register()
	g.emit("lea (%v,%[1]v,2), %[1]v; add %s, %[1]v", r, slot)
	release()
}

func (g *generator) branch() {
	skip := g.newLabel()
	g.emit("%sj%s %s", g.pick("", "", "{disp32} ", "bnd "), g.condition(), skip)
	g.few()
	g.mark(skip)
}

func (g *generator) countedLoop() {
	again := g.newLabel()
	defer g.borrow(rcx)()
	g.emit("mov $%d, %%ecx", 1+g.IntN(9))
	g.mark(again)
	g.arithmetic(rcx)
	g.emit("%s%s %s", g.pick("", "addr32 "), g.pick("loop", "loope", "loopne"), again)
	g.keep(rcx)
}

func (g *generator) jumpOnCount() {
	skip := g.newLabel()
	defer g.borrow(rcx)()
	g.emit("movabs $%s, %%rcx; set%s %%cl", g.pick("0", "0x100000000"), g.condition())
	g.emit("%s %s", g.pick("jrcxz", "jecxz"), skip)
	g.arithmetic(rcx)
	g.mark(skip)
}

// junk is bytes that never run: no instruction, a use of GS, or half of one.
func (g *generator) junk() { g.directive(".byte %s", g.pick("0x06, 0x06", "0x65, 0x8b", "0x48, 0xb8")) }

func (g *generator) jump() {
	over := g.newLabel()
	g.emit("jmp %s", over)
	g.junk()
	g.mark(over)
}

// throughPointer branches to label by way of some operand. Register r may be
// left holding an address.
func (g *generator) throughPointer(op, label string, r register) {
	g.emit("lea %s(%%rip), %v", label, r)
	g.pickDo(
		func() { g.emit("%s%s *%v", g.pick("", "notrack ", "bnd "), op, r) },
		func() { g.emit("mov %v, pointer(%%rip); %s *pointer(%%rip)", r, op) },
		func() { g.emit("mov %v, pointer(%%rip); lea pointer-8(%%rip), %[1]v; %s *8(%[1]v)", r, op) },
		func() { g.emit("mov %v, pointer(%%rip); lea pointer(%%rip), %[1]v; %s *(,%[1]v,1)", r, op) },
		func() {
			slot, release := g.save(r)
			g.emit("%s *%s", op, slot)
			release()
		},
	)
}

func (g *generator) indirectJump() {
	r, target := g.register(), g.newLabel()
	defer g.borrow(r)()
	if g.IntN(4) == 0 { // a return that no call matches
		defer g.useStack()()
		g.emit("lea %s(%%rip), %v; push %[2]v; ret", target, r)
	} else {
		g.throughPointer("jmp", target, r)
	}
	g.junk()
	g.mark(target)
}

func (g *generator) jumpTable() {
	base, table, end := g.register(), g.newLabel(), g.newLabel()
	index := g.register(base)
	cases := []string{g.newLabel(), g.newLabel()}
	restore := g.borrow(base, index)
	g.emit("set%s %s; movzbl %[2]s, %s", g.condition(), index.b, index.d)
	g.emit("lea %s(%%rip), %v; movslq (%[2]v,%v,4), %[3]v; lea (%[2]v,%[3]v), %[3]v; jmp *%[3]v", table, base, index)
	g.directive("%s: .long %s - %[1]s, %[3]s - %[1]s", table, cases[0], cases[1])
	for _, label := range cases {
		g.mark(label)
		g.arithmetic(base, index)
		g.emit("jmp %s", end)
	}
	g.mark(end)
	restore()
}

// function may call those before it.
func (g *generator) function() {
	f := function{label: g.newLabel(), arguments: g.IntN(3), restores: g.register(), skips: g.IntN(4) == 0}
	g.mark(f.label)
	g.emit("%s", g.pick("endbr64", "nop"))
	g.emit("mov %d(%%rsp), %v", 8+8*f.arguments, f.restores)
	g.depth++
	g.snippets(1 + g.IntN(6))
	g.depth--
	if f.skips {
		g.emit("addq $2, (%%rsp)")
	}
	if f.arguments > 0 {
		g.emit("ret $%d", 8*f.arguments)
	} else {
		g.emit("%s", g.pick("ret", "rep ret", "bnd ret"))
	}
	g.functions = append(g.functions, f)
}

func (g *generator) call() {
	if len(g.functions) == 0 {
		return
	}
	f := g.functions[g.IntN(len(g.functions))]
	defer g.useStack()()
	g.emit("push %v", f.restores)
	for range f.arguments {
		g.emit("push %v", g.register())
	}
	if g.IntN(2) == 0 {
		g.emit("call %s", f.label)
	} else {
		g.throughPointer("call", f.label, f.restores)
	}
	if f.skips {
		g.junk()
	}
	g.emit("lea 8(%%rsp), %%rsp")
}
