// Package inflate unpacks zlib data of a known size, only as far as it is needed.
//
// Unpacking debug information is most of what naming a source line costs. With
// input and output each in one slice, there is no window to copy from and no call
// for each byte, as there is in a streaming decoder. The checksum is not checked.
package inflate

import (
	"encoding/binary"
	"errors"
	"math/bits"
)

// ErrDamaged means that the data is no valid zlib stream of the stated size.
var ErrDamaged = errors.New("the compressed data is damaged")

// Decoder unpacks a stream block by block.
type Decoder struct {
	in     []byte
	at     int    // the next byte of in, which may be past its end
	bits   uint64 // what lies above the lowest count bits is from the bytes at at
	count  uint
	out    []byte
	done   int
	ended  bool
	length code
	dist   code
}

// New returns a decoder that fills out from the zlib stream in.
func New(out, in []byte) (*Decoder, error) {
	const deflate, hasDictionary = 8, 0x20
	if len(in) < 2 || in[0]&15 != deflate || in[1]&hasDictionary != 0 || binary.BigEndian.Uint16(in)%31 != 0 {
		return nil, ErrDamaged
	}
	return &Decoder{in: in, at: 2, out: out}, nil
}

// Next unpacks one more block, and returns how many bytes of the output are ready.
func (d *Decoder) Next() (ready int, err error) {
	const stored, fixed, dynamic = 0, 1, 2
	if d.ended {
		return d.done, ErrDamaged
	}
	ok, before := false, d.done
	d.ended = d.take(1) == 1
	switch d.take(2) {
	case stored:
		ok = d.copyStored()
	case fixed:
		ok = d.useFixedCodes() && d.expand()
	case dynamic:
		ok = d.readCodes() && d.expand()
	}
	if !ok || d.at-int(d.count/8) > len(d.in) {
		d.ended, d.done = true, before
		return before, ErrDamaged
	}
	return d.done, nil
}

// refill makes at least 56 bits ready. Past the end they are zeros.
func (d *Decoder) refill() {
	var next [8]byte
	copy(next[:], d.in[min(d.at, len(d.in)):])
	d.bits |= binary.LittleEndian.Uint64(next[:]) << d.count
	d.at += int(63-d.count) >> 3
	d.count |= 56
}

func (d *Decoder) take(n uint) int {
	if d.count < n {
		d.refill()
	}
	value := d.bits & (1<<n - 1)
	d.bits, d.count = d.bits>>n, d.count-n
	return int(value)
}

func (d *Decoder) copyStored() bool {
	d.take(d.count % 8)
	size, check := d.take(16), d.take(16)
	d.at, d.bits, d.count = d.at-int(d.count/8), 0, 0
	if size^check != 0xffff || size > len(d.in)-d.at || size > len(d.out)-d.done {
		return false
	}
	d.done += copy(d.out[d.done:], d.in[d.at:][:size])
	d.at += size
	return true
}

// An entry of a table says what a code stands for.
const (
	entrySizeMask  = 63     // the bits of the code and of its extra value together
	entryCodeShift = 8      // the bits of the code alone
	entryLiteral   = 1 << 7 // the value is a byte of output
	entryRare      = 1 << 6 // the value is one of those below
	entryValue     = 16     // the shift of the value

	longCode   = entryRare
	endOfBlock = entryRare | 1<<entryValue
	invalid    = entryRare | 2<<entryValue
)

const (
	tableBits = 11
	maxBits   = 15
)

// A code is a Huffman code: a table for the short codes, and the canonical form for the rest.
type code struct {
	table   [1 << tableBits]uint32
	counts  [maxBits + 1]uint16
	entries [288]uint32 // in the order of their codes
}

// build makes the code in which symbol N has lengths[N] bits and stands for meaning(N).
func (c *code) build(lengths []uint8, meaning func(symbol int) uint32) bool {
	c.counts = [maxBits + 1]uint16{}
	for _, n := range lengths {
		c.counts[n]++
	}
	var index [maxBits + 2]uint16
	for n, free := 1, 1; n <= maxBits; n++ {
		if free = 2*free - int(c.counts[n]); free < 0 {
			return false
		}
		index[n+1] = index[n] + c.counts[n]
	}
	for symbol, n := range lengths {
		if n > 0 {
			c.entries[index[n]] = meaning(symbol) + uint32(n)<<entryCodeShift + uint32(n)
			index[n]++
		}
	}
	// The table for one more bit is two copies of the last, plus the new codes.
	c.table[0] = longCode
	next, entries := uint16(0), c.entries[:]
	for n := 1; n <= tableBits; n++ {
		copy(c.table[1<<(n-1):], c.table[:1<<(n-1)])
		for _, entry := range entries[:c.counts[n]] {
			c.table[bits.Reverse16(next)>>(16-n)] = entry
			next++
		}
		next, entries = next<<1, entries[c.counts[n]:]
	}
	return true
}

// long decodes what the table is too short for.
func (c *code) long(input uint64) uint32 {
	prefix, first, index := int(bits.Reverse16(uint16(input))), 0, 0
	for n := 1; n <= maxBits; n++ {
		count := int(c.counts[n])
		if rank := prefix>>(16-n) - first; rank < count {
			return c.entries[index+rank]
		}
		first, index = (first+count)<<1, index+count
	}
	return invalid
}

func lengthMeaning(symbol int) uint32 {
	switch n := uint32(symbol - 257); {
	case symbol < 256:
		return entryLiteral | uint32(symbol)<<entryValue
	case symbol == 256:
		return endOfBlock
	case n < 8:
		return (n + 3) << entryValue
	case n < 28:
		return ((4+n%4)<<(n/4-1)+3)<<entryValue | (n/4 - 1)
	case n == 28:
		return 258 << entryValue
	}
	return invalid
}

func distanceMeaning(symbol int) uint32 {
	switch n := uint32(symbol); {
	case n < 4:
		return (n + 1) << entryValue
	case n < 30:
		return ((2+n%2)<<(n/2-1)+1)<<entryValue | (n/2 - 1)
	}
	return invalid
}

func (d *Decoder) useFixedCodes() bool {
	var lengths [288 + 32]uint8
	symbol := 0
	for _, run := range [][2]int{{144, 8}, {256, 9}, {280, 7}, {288, 8}, {len(lengths), 5}} {
		for ; symbol < run[0]; symbol++ {
			lengths[symbol] = uint8(run[1])
		}
	}
	return d.length.build(lengths[:288], lengthMeaning) && d.dist.build(lengths[288:], distanceMeaning)
}

func (d *Decoder) readCodes() bool {
	literals, distances, given := d.take(5)+257, d.take(5)+1, d.take(4)+4
	var lengths [288 + 32]uint8
	for _, symbol := range []int{16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15}[:given] {
		lengths[symbol] = uint8(d.take(3))
	}
	if !d.dist.build(lengths[:19], func(symbol int) uint32 { return uint32(symbol) << entryValue }) {
		return false
	}
	for i := 0; i < literals+distances; {
		d.refill()
		entry := d.dist.table[d.bits%(1<<tableBits)]
		d.take(uint(entry & entrySizeMask))
		value, repeat := uint8(entry>>entryValue), 1
		switch {
		case entry&entryRare != 0 || value == 16 && i == 0:
			return false
		case value == 16:
			value, repeat = lengths[i-1], 3+d.take(2)
		case value == 17:
			value, repeat = 0, 3+d.take(3)
		case value == 18:
			value, repeat = 0, 11+d.take(7)
		}
		if i+repeat > literals+distances {
			return false
		}
		for ; repeat > 0; repeat, i = repeat-1, i+1 {
			lengths[i] = value
		}
	}
	return d.length.build(lengths[:literals], lengthMeaning) && d.dist.build(lengths[literals:][:distances], distanceMeaning)
}

// valueOf adds the extra bits that follow a code to its entry's value.
func valueOf(entry uint32, input uint64) int {
	return int(entry>>entryValue) + int(input&(1<<(entry&entrySizeMask)-1)>>(entry>>entryCodeShift&63))
}

// expand decodes the rest of a block.
func (d *Decoder) expand() bool {
	for {
		d.sprint()
		d.refill()
		entry := d.length.lookUp(d.bits)
		size := valueOf(entry, d.bits)
		d.take(uint(entry & entrySizeMask))
		switch {
		case entry&entryRare != 0:
			return entry>>entryValue == endOfBlock>>entryValue
		case d.done == len(d.out):
			return false
		case entry&entryLiteral != 0:
			d.out[d.done] = byte(entry >> entryValue)
			d.done++
			continue
		}
		entry = d.dist.lookUp(d.bits)
		distance := valueOf(entry, d.bits)
		d.take(uint(entry & entrySizeMask))
		if entry&entryRare != 0 || distance > d.done || size > len(d.out)-d.done {
			return false
		}
		for end := d.done + size; d.done < end; d.done++ {
			d.out[d.done] = d.out[d.done-distance]
		}
	}
}

func (c *code) lookUp(input uint64) uint32 {
	if entry := c.table[input%(1<<tableBits)]; entry != longCode {
		return entry
	}
	return c.long(input)
}

// sprint decodes common symbols, far from the ends. It stops before any other.
// It makes no call, which keeps its state in registers.
func (d *Decoder) sprint() {
	const room = 258 + 16
	input, count, at, done := d.bits, d.count, d.at, d.done
	for at+8 <= len(d.in) && done+room <= len(d.out) {
		input |= binary.LittleEndian.Uint64(d.in[at:at+8]) << (count & 63)
		at += int(63-count) >> 3
		count |= 56
		entry := d.length.table[input%(1<<tableBits)]
		if entry&entryLiteral != 0 {
			to := (*[3]byte)(d.out[done : done+3])
			to[0], input, count, done = byte(entry>>entryValue), input>>(entry&63), count-uint(entry&63), done+1
			if entry = d.length.table[input%(1<<tableBits)]; entry&entryLiteral != 0 {
				to[1], input, count, done = byte(entry>>entryValue), input>>(entry&63), count-uint(entry&63), done+1
				if entry = d.length.table[input%(1<<tableBits)]; entry&entryLiteral != 0 {
					to[2], input, count, done = byte(entry>>entryValue), input>>(entry&63), count-uint(entry&63), done+1
					continue
				}
			}
			if count < 2*tableBits+5+13 {
				continue
			}
		}
		rest := input >> (entry & 63)
		second := d.dist.table[rest%(1<<tableBits)]
		size, distance := valueOf(entry, input), valueOf(second, rest)
		if (entry|second)&entryRare != 0 || distance > done || done+room > len(d.out) {
			break
		}
		input, count = rest>>(second&63), count-uint(entry&63)-uint(second&63)
		out, end := d.out, done+size
		switch {
		case distance >= 16:
			for ; done < end; done += 16 {
				*(*[16]byte)(out[done : done+16]) = [16]byte(out[done-distance : done-distance+16])
			}
		case distance >= 8:
			for ; done < end; done += 8 {
				*(*[8]byte)(out[done : done+8]) = [8]byte(out[done-distance : done-distance+8])
			}
		default:
			for ; done < end; done++ {
				out[done] = out[done-distance]
			}
		}
		done = end
	}
	d.bits, d.count, d.at, d.done = input, count, at, done
}
