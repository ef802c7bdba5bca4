package cfi

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
)

var errCutShort = errors.New("is cut short")

// format is how a target lays out numbers.
type format struct {
	order    binary.ByteOrder
	wordSize int
}

// wrap cuts an address to the word size.
func (f format) wrap(addr uint64) uint64 {
	if f.wordSize == 4 {
		return uint64(uint32(addr))
	}
	return addr
}

// cursor reads fields. After the first error it is empty, and gives zeros.
type cursor struct {
	format
	rest []byte
	end  uint64 // the address after rest
	err  error
}

func (f format) cursor(data []byte, addr uint64) cursor {
	return cursor{format: f, rest: data, end: addr + uint64(len(data))}
}

func (c *cursor) addr() uint64 { return c.end - uint64(len(c.rest)) }

func (c *cursor) fail(err error) {
	if c.err == nil {
		c.err = err
	}
	c.rest = nil
}

func (c *cursor) take(n uint64) []byte {
	if n > uint64(len(c.rest)) {
		c.fail(errCutShort)
		return nil
	}
	field := c.rest[:n:n]
	c.rest = c.rest[n:]
	return field
}

func (c *cursor) byte() byte {
	if len(c.rest) == 0 {
		c.fail(errCutShort)
		return 0
	}
	b := c.rest[0]
	c.rest = c.rest[1:]
	return b
}

func (c *cursor) unsigned(size int) uint64 {
	switch field := c.take(uint64(size)); len(field) {
	case 1:
		return uint64(field[0])
	case 2:
		return uint64(c.order.Uint16(field))
	case 4:
		return uint64(c.order.Uint32(field))
	case 8:
		return c.order.Uint64(field)
	}
	return 0
}

func (c *cursor) signed(size int) int64 {
	shift := 64 - 8*size
	return int64(c.unsigned(size)<<shift) >> shift
}

func (c *cursor) leb() (value uint64, bits uint) {
	for {
		b := c.byte()
		value |= uint64(b&0x7f) << bits
		bits += 7
		if b < 0x80 {
			return value, bits
		}
	}
}

func (c *cursor) uleb() uint64 {
	value, _ := c.leb()
	return value
}

func (c *cursor) sleb() int64 {
	value, bits := c.leb()
	shift := 64 - min(bits, 64)
	return int64(value<<shift) >> shift
}

func (c *cursor) block() []byte { return c.take(c.uleb()) }

func (c *cursor) text() []byte {
	text, _, _ := bytes.Cut(c.rest, []byte{0})
	c.take(uint64(len(text)) + 1)
	return text
}

// Pointer encodings (DW_EH_PE_*): a form, and what the value is relative to.
const (
	peWord     = 0x00
	peULEB     = 0x01
	peUdata2   = 0x02
	peUdata4   = 0x03
	peUdata8   = 0x04
	peSigned   = 0x08
	peSLEB     = 0x09
	peSdata2   = 0x0a
	peSdata4   = 0x0b
	peSdata8   = 0x0c
	peForm     = 0x0f
	pePCRel    = 0x10
	peDataRel  = 0x30
	peAligned  = 0x50
	peBase     = 0x70
	peIndirect = 0x80
	peOmit     = 0xff
)

// number reads a value in the form of an encoding, relative to nothing.
func (c *cursor) number(encoding byte) uint64 {
	if encoding&peBase == peAligned {
		c.take(-c.addr() % uint64(c.wordSize))
	}
	switch form := encoding & peForm; form {
	case peWord, peSigned:
		return c.unsigned(c.wordSize)
	case peULEB:
		return c.uleb()
	case peSLEB:
		return uint64(c.sleb())
	case peUdata2, peUdata4, peUdata8:
		return c.unsigned(2 << (form - peUdata2))
	case peSdata2, peSdata4, peSdata8:
		return uint64(c.signed(2 << (form - peSdata2)))
	}
	c.fail(fmt.Errorf("has the unknown pointer encoding %#x", encoding))
	return 0
}

// pointer reads an address. Zero stays zero, as it does for the C++ runtime.
func (c *cursor) pointer(encoding byte) uint64 {
	at := c.addr()
	value := c.number(encoding)
	switch base := encoding & (peBase | peIndirect); {
	case value == 0 || base == 0 || base == peAligned:
	case base == pePCRel:
		value += at
	default:
		c.fail(fmt.Errorf("has the unsupported pointer encoding %#x", encoding))
	}
	return c.wrap(value)
}
