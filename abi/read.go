package abi

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"math/big"
	"sync"
)

// ErrOutsideStack means that an argument would lie beyond the thread's stack.
var ErrOutsideStack = errors.New("it is outside the stack")

// Moment says where a thread stands when its results are read. It matters only to
// results on the stack, which only Go has.
type Moment uint8

// The moments.
const (
	AtReturn    Moment = iota // at the function's return instruction
	AfterReturn               // at the return address, in the caller
)

// ReadArgs appends the arguments to dst. The registers must be those of the
// function's first instruction. A value that can't be read has its Err set, and
// doesn't affect the others. memory may be nil.
func (p *Plan) ReadArgs(dst []Value, regs *Registers, memory Memory) []Value {
	return p.read(dst, p.Args, regs, memory, 0)
}

// ReadResults appends the results to dst, as [Plan.ReadArgs] does the arguments.
func (p *Plan) ReadResults(dst []Value, regs *Registers, memory Memory, when Moment) []Value {
	popped := 0
	if when == AfterReturn && (p.Arch == AMD64 || p.Arch == I386) {
		popped = p.Arch.WordSize()
	}
	return p.read(dst, p.Results, regs, memory, int64(popped))
}

// Value makes a number or a pointer from the bits that were copied from l, ignoring
// what lay above them. For a string it gives the address alone.
func (l *Location) Value(bits uint64) Value {
	size := l.Place.Size + l.High.Size
	if bits = truncate(bits, size); l.Type.facts().signed {
		bits = signExtend(bits, size)
	}
	return Value{Type: l.Type, Bits: bits}
}

// A reader serves one call of read. Its buffers pass through an interface, so they
// would otherwise be allocated each time.
type reader struct {
	regs   *Registers
	memory Memory
	popped int64
	// stack holds the bytes from the offset start on, fetched in one read.
	stack      []byte
	start, end int64
	stackBuf   [256]byte
	textBuf    [256]byte
}

var readers = sync.Pool{New: func() any { return new(reader) }}

func (p *Plan) read(dst []Value, locations []Location, regs *Registers, memory Memory, popped int64) []Value {
	if regs == nil || regs.arch != p.Arch {
		err := fmt.Errorf("the registers of %v are %w", p.Arch, ErrAbsent)
		for i := range locations {
			dst = append(dst, Value{Type: locations[i].Type, Err: err})
		}
		return dst
	}
	r := readers.Get().(*reader)
	r.regs, r.memory, r.popped, r.stack, r.end = regs, memory, popped, nil, 0
	for i := range locations {
		if l := &locations[i]; l.Place.Register == "" {
			r.end = l.Place.Offset + int64(l.Place.Size+l.Length.Size)
		}
	}
	for i := range locations {
		dst = append(dst, r.value(&locations[i], p.MaxString))
	}
	r.regs, r.memory = nil, nil
	readers.Put(r)
	return dst
}

func (r *reader) value(l *Location, maxString int) Value {
	var second uint64
	bits, err := r.bits(&l.Place)
	switch {
	case err != nil:
	case l.High.Size != 0:
		second, err = r.bits(&l.High)
		bits |= second << 32
	case l.Length.Size != 0:
		second, err = r.bits(&l.Length)
	}
	if err != nil {
		return Value{Type: l.Type, Err: err}
	}
	v := l.Value(bits)
	switch addr := r.regs.arch.Address(v.Bits); {
	case l.Type != Str:
	case l.Length.Size != 0:
		limit := min(second, uint64(max(maxString, 0)))
		v.Text, _, v.Err = r.text(addr, int(limit), false)
		v.Truncated = v.Err == nil && uint64(len(v.Text)) < second
	case addr == 0:
		v.Null = true
	default:
		// One byte more tells a string that just fits from one that doesn't.
		limit := min(max(maxString, 0), math.MaxInt-1)
		var ended bool
		v.Text, ended, v.Err = r.text(addr, limit+1, true)
		v.Text, v.Truncated = v.Text[:min(len(v.Text), limit)], v.Err == nil && !ended
	}
	return v
}

func (r *reader) bits(p *Place) (uint64, error) {
	if p.Register == "" {
		return r.stackBits(p)
	}
	regs := r.regs
	if !regs.has(p.slot) {
		return 0, fmt.Errorf("%v is %w", p, ErrAbsent)
	}
	bits := regs.values[p.slot]
	switch {
	case p.float && regs.arch == I386:
		return fromX87(bits, uint16(regs.values[p.slot+1]), p.Size), nil
	case p.float && regs.arch.bigEndian() && p.Size == 4:
		return bits >> 32, nil
	}
	return truncate(bits, p.Size), nil
}

func (r *reader) stackBits(p *Place) (uint64, error) {
	regs := r.regs
	if !regs.has(slot(regs.arch.SP())) {
		return 0, fmt.Errorf("the stack pointer is %w", ErrAbsent)
	}
	addr := regs.SP() + uint64(p.Offset-r.popped)
	last := addr + uint64(p.Size) - 1
	if last < regs.SP() || regs.arch.Address(last) != last ||
		regs.stackHigh != 0 && (addr < regs.stackLow || last >= regs.stackHigh) {
		return 0, unreadable(addr, ErrOutsideStack)
	}
	if p.Offset < r.start || p.Offset+int64(p.Size) > r.start+int64(len(r.stack)) {
		buf := r.stackBuf[:min(max(r.end-p.Offset, int64(p.Size)), int64(len(r.stackBuf)))]
		n, err := r.fetch(buf, addr)
		if n < p.Size && len(buf) > p.Size {
			// Some memories give nothing if they can't give all.
			n, err = r.fetch(buf[:p.Size], addr)
		}
		if r.stack, r.start = buf[:n], p.Offset; n < p.Size {
			return 0, unreadable(addr, err)
		}
	}
	return uintOf(r.stack[p.Offset-r.start:][:p.Size], regs.arch.bigEndian()), nil
}

func (r *reader) fetch(buf []byte, addr uint64) (int, error) {
	if r.memory == nil {
		return 0, ErrNotSaved
	}
	n, err := r.memory.ReadMemory(buf, addr)
	if n < len(buf) && err == nil {
		err = ErrNotSaved
	}
	return max(n, 0), err
}

func unreadable(addr uint64, err error) error { return fmt.Errorf("reading %#x: %w", addr, err) }

// text reads up to limit bytes, or up to a NUL if terminated. It fails only if it
// can read nothing. No read crosses a page, since the next may be unmapped.
func (r *reader) text(addr uint64, limit int, terminated bool) (s string, ended bool, err error) {
	const page = 4096
	var all []byte
	buf := r.textBuf[:]
	for len(all) < limit {
		at := addr + uint64(len(all))
		n, err := r.fetch(buf[:min(len(buf), limit-len(all), int(page-at%page))], at)
		if n == 0 && len(all) == 0 {
			return "", false, unreadable(at, err)
		}
		chunk := buf[:n]
		if terminated {
			chunk, _, ended = bytes.Cut(chunk, []byte{0})
		}
		if len(all) == 0 && (ended || n == limit) {
			return string(chunk), ended, nil
		}
		if all = append(all, chunk...); ended || err != nil {
			break
		}
		if len(buf) < page && len(all) >= len(buf) {
			buf = make([]byte, page)
		}
	}
	return string(all), ended, nil
}

// fromX87 rounds an 80-bit number to a float or a double, as storing it would.
func fromX87(mantissa uint64, signAndExponent uint16, size int) uint64 {
	const bias, special = 16383, 0x7fff
	exponent := int(signAndExponent & special)
	x := new(big.Float).SetUint64(mantissa)
	switch {
	case exponent != special:
		x.SetMantExp(x, max(exponent, 1)-bias-63)
	case mantissa<<1 == 0:
		x.SetInf(false)
	case size == 4:
		return uint64(signAndExponent>>15)<<31 | 0x7fc00000 | mantissa<<1>>41
	default:
		return uint64(signAndExponent>>15)<<63 | 0x7ff8<<48 | mantissa<<1>>12
	}
	if signAndExponent>>15 != 0 {
		x.Neg(x)
	}
	if size == 4 {
		f, _ := x.Float32()
		return uint64(math.Float32bits(f))
	}
	f, _ := x.Float64()
	return math.Float64bits(f)
}
