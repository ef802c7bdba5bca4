package pttest

import (
	"encoding/binary"
	"math/rand/v2"

	"github.com/backtrail/backtrail/pt/packet"
)

// Run is a random program, one execution of it, and the trace of that.
type Run struct {
	Base      uint64
	Code      []byte
	Trace     []byte
	Addresses []uint64 // as executed
}

type opKind int

const (
	plain opKind = iota
	jcc
	jump
	call
	callNext
	callIndirect
	jumpIndirect
	syscall
	ret
)

type instruction struct {
	kind   opKind
	addr   uint64
	target int // an index
}

const (
	functionCount  = 24
	functionLength = 16
)

// Random returns a run of the given number of instructions. The seed also
// chooses which of the processor's options the trace uses.
func Random(seed uint64, instructions int) *Run {
	return generate(&chooser{Rand: rand.New(rand.NewPCG(seed, 0))}, instructions, 0)
}

// Habitual is like Random for a program that, as real ones do, mostly does what it
// did before. One packet in timeEvery, unless that is 0, comes after a timing packet.
func Habitual(seed uint64, instructions, timeEvery int) *Run {
	return generate(&chooser{Rand: rand.New(rand.NewPCG(seed, 0)), habitual: true}, instructions, timeEvery)
}

// Filtered is like Habitual behind an address filter, which half of the indirect branches leave.
func Filtered(seed uint64, instructions, timeEvery int) *Run {
	return generate(&chooser{Rand: rand.New(rand.NewPCG(seed, 0)), habitual: true, filtered: true}, instructions, timeEvery)
}

func generate(random *chooser, instructions, timeEvery int) *Run {
	r := &Run{Base: []uint64{0x401000, 0x7fff12340000, 0xffffffff8100ff00}[random.IntN(3)]}
	program := r.assemble(random)
	e := &encoder{
		random: random, compress: random.IntN(3) > 0, deferTIPs: random.IntN(2) > 0,
		maxOutcomes: []uint16{packet.MaxTNT8, packet.MaxTNT8, packet.MaxTNT64}[random.IntN(3)],
		psbPeriod:   100 + random.IntN(3000), timeEvery: timeEvery,
	}
	if random.habitual {
		e.psbPeriod, e.maxOutcomes, e.deferTIPs = 3*e.psbPeriod, packet.MaxTNT8, e.deferTIPs && random.IntN(3) == 0
	}
	r.execute(program, e, instructions)
	r.Trace = e.trace
	return r
}

// assemble writes functions whose direct jumps and calls all lead forward, so
// that every loop leaves a mark in the trace.
func (r *Run) assemble(random *chooser) []instruction {
	encodings := [...][]byte{
		jcc: {0x0f, 0x84, 0, 0, 0, 0}, jump: {0xe9, 0, 0, 0, 0}, call: {0xe8, 0, 0, 0, 0}, callNext: {0xe8, 0, 0, 0, 0},
		callIndirect: {0xff, 0xd0}, jumpIndirect: {0xff, 0xe0}, syscall: {0x0f, 0x05}, ret: {0xc3},
	}
	kinds := []opKind{plain, plain, plain, plain, plain, jcc, jcc, jcc, jcc, jump, call, callNext, callIndirect, jumpIndirect, syscall, ret}
	program := make([]instruction, functionCount*functionLength)
	for i := range program {
		in, start := &program[i], i/functionLength*functionLength
		in.kind, in.addr = kinds[random.IntN(len(kinds))], r.Base+uint64(len(r.Code))
		if in.kind == syscall && random.habitual && i%8 != 0 {
			in.kind = ret
		}
		end := start + functionLength
		switch {
		case i == end-1, in.kind == call && end == len(program):
			in.kind = ret
		case in.kind == jcc:
			in.target = start + random.IntN(functionLength)
		case in.kind == jump:
			in.target = i + 1 + random.IntN(end-i-1)
		case in.kind == call:
			in.target = end + random.IntN((len(program)-end)/functionLength)*functionLength
		}
		if in.kind == plain {
			r.Code = append(r.Code, [][]byte{{0x90}, {0x48, 0x01, 0xd8}, {0xb8, 0xc3, 0xe8, 0x74, 0xff}}[random.IntN(3)]...)
		}
		r.Code = append(r.Code, encodings[in.kind]...)
	}
	for i, in := range program {
		if in.kind == jcc || in.kind == jump || in.kind == call {
			next := program[i+1].addr
			binary.LittleEndian.PutUint32(r.Code[next-r.Base-4:], uint32(program[in.target].addr-next))
		}
	}
	return program
}

func (r *Run) execute(program []instruction, e *encoder, instructions int) {
	random := e.random
	var stack []int
	at := 0
	anyFunction := func() int { return random.at(at, functionCount) * functionLength }
	e.psb(program[at].addr)
	for len(r.Addresses) < instructions {
		in := program[at]
		if len(e.trace) >= e.nextPSB {
			e.psb(in.addr)
		}
		switch random.seldom(200) {
		case 0:
			at = anyFunction()
			e.ip(packet.FUP, in.addr)
			e.ip(packet.TIP, program[at].addr)
			continue
		case 1:
			e.ip(packet.FUP, in.addr)
			e.pause(in.addr)
		}
		r.Addresses = append(r.Addresses, in.addr)
		next := at + 1
		if n := len(stack) - 1; random.filtered && at%2 == 0 && (in.kind == callIndirect || in.kind == jumpIndirect && n >= 0) {
			if in.kind == jumpIndirect {
				next, stack, e.depth = stack[n], stack[:n], max(e.depth-1, 0)
			}
			e.callOut(r.Base^1<<(13+at%30), program[next].addr)
			at = next
			continue
		}
		if in.kind == call && in.target != next || in.kind == callIndirect {
			stack = append(stack, next)
			e.depth = min(e.depth+1, 64)
		}
		switch in.kind {
		case jcc:
			taken := random.at(at, 2) == 0
			if e.outcome(taken); taken {
				next = in.target
			}
		case jump, call:
			next = in.target
		case callIndirect:
			next = anyFunction()
			e.indirect(program[next].addr)
		case jumpIndirect:
			next = at/functionLength*functionLength + random.at(at, functionLength)
			e.indirect(program[next].addr)
		case syscall:
			e.pause(program[next].addr)
		case ret:
			next = anyFunction()
			matched := len(stack) > 0 && random.seldom(50) > 0
			if matched {
				next, stack = stack[len(stack)-1], stack[:len(stack)-1]
			}
			e.ret(program[next].addr, matched)
		}
		at = next
	}
	e.ip(packet.FUP, program[at].addr)
	e.emit(packet.Packet{Kind: packet.TIPPGD})
}

// encoder writes packets as the SDM says a processor does.
type encoder struct {
	random               *chooser
	compress, deferTIPs  bool
	maxOutcomes          uint16
	psbPeriod, timeEvery int

	trace       []byte
	nextPSB     int
	lastIP, tsc uint64
	outcomes    packet.Packet
	deferred    []uint64
	depth       int // calls whose returns may be compressed
}

func (e *encoder) emit(p packet.Packet) {
	if e.flush(); e.timeEvery != 0 && e.tsc != 0 && e.random.IntN(e.timeEvery) == 0 {
		e.passTime()
	}
	e.trace = mustAppend(e.trace, p)
	if e.random.seldom(4) == 0 {
		e.trace = append(e.trace, make([]byte, e.random.IntN(12))...)
	}
}

func (e *encoder) passTime() {
	p := packet.Packet{Kind: packet.CYC, Payload: e.random.Uint64N(2 << e.random.IntN(14))}
	if e.random.IntN(10) == 0 {
		p = packet.Packet{Kind: packet.MTC, Payload: uint64(len(e.trace) % 256)}
	}
	e.trace = mustAppend(e.trace, p)
}

func (e *encoder) flush() {
	tnt, deferred := e.outcomes, e.deferred
	e.outcomes, e.deferred = packet.Packet{}, nil
	if tnt.Kind = packet.TNT8; tnt.Count > packet.MaxTNT8 {
		tnt.Kind = packet.TNT64
	}
	if tnt.Count > 0 {
		e.emit(tnt)
	}
	for _, ip := range deferred {
		e.ip(packet.TIP, ip)
	}
}

func (e *encoder) ip(kind packet.Kind, ip uint64) {
	e.flush()
	e.emit(packet.NewIP(kind, ip, e.lastIP))
	e.lastIP = ip
}

func (e *encoder) psb(ip uint64) {
	e.emit(packet.Packet{Kind: packet.PSB})
	e.lastIP, e.depth, e.nextPSB = 0, 0, len(e.trace)+e.psbPeriod
	if e.timeEvery != 0 {
		e.tsc += 1 << 20
		e.trace = mustAppend(mustAppend(e.trace, packet.Packet{Kind: packet.TSC, Payload: e.tsc}), packet.Packet{Kind: packet.TMA})
	}
	e.emit(packet.Packet{Kind: packet.Mode, Payload: packet.Exec64})
	e.ip(packet.FUP, ip)
	e.emit(packet.Packet{Kind: packet.PSBEnd})
}

func (e *encoder) pause(resume uint64) {
	e.emit(packet.Packet{Kind: packet.TIPPGD})
	e.ip(packet.TIPPGE, resume)
}

func (e *encoder) callOut(target, resume uint64) {
	e.ip(packet.TIPPGD, target)
	e.trace = append(e.trace, make([]byte, e.random.IntN(18))...)
	e.ip(packet.TIPPGE, resume)
}

func (e *encoder) outcome(taken bool) {
	if e.outcomes.Payload <<= 1; taken {
		e.outcomes.Payload++
	}
	if e.outcomes.Count++; e.outcomes.Count == e.maxOutcomes {
		e.flush()
	}
}

func (e *encoder) indirect(target uint64) {
	if e.deferTIPs && e.outcomes.Count > 0 {
		e.deferred = append(e.deferred, target)
	} else {
		e.ip(packet.TIP, target)
	}
}

func (e *encoder) ret(target uint64, matched bool) {
	if matched && e.compress && e.depth > 0 {
		e.depth--
		e.outcome(true)
		return
	}
	e.depth = 0
	e.ip(packet.TIP, target)
}
