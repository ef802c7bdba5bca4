package source

import (
	"bytes"
	"encoding/binary"
	"errors"
)

var errDamaged = errors.New("is damaged")

// A cursor reads DWARF's basic types. After the end of its data it gives zeros,
// and has failed.
type cursor struct {
	data   []byte
	at     int
	big    bool // the byte order
	failed bool
}

func (c *cursor) more() bool { return c.at < len(c.data) }

func (c *cursor) fail() { c.at, c.failed = len(c.data), true }

func (c *cursor) take(n uint64) []byte {
	if n > uint64(len(c.data)-c.at) {
		c.fail()
		return nil
	}
	c.at += int(n)
	return c.data[c.at-int(n) : c.at]
}

func (c *cursor) byte() byte {
	if !c.more() {
		c.fail()
		return 0
	}
	c.at++
	return c.data[c.at-1]
}

func (c *cursor) uint(size uint64) (value uint64) {
	field := c.take(size)
	if len(field) == 4 && !c.big {
		return uint64(binary.LittleEndian.Uint32(field))
	}
	for i, b := range field {
		if c.big {
			value = value<<8 | uint64(b)
		} else {
			value |= uint64(b) << (8 * i)
		}
	}
	return value
}

func (c *cursor) uleb() (value uint64) {
	for shift := 0; ; shift += 7 {
		b := c.byte()
		if value |= uint64(b&0x7f) << shift; b < 0x80 {
			return value
		}
	}
}

func (c *cursor) sleb() int64 {
	start := c.at
	value := c.uleb()
	unused := max(0, 64-7*(c.at-start))
	return int64(value) << unused >> unused
}

func (c *cursor) string() []byte {
	n := bytes.IndexByte(c.data[c.at:], 0)
	if n < 0 {
		c.fail()
		return nil
	}
	return c.take(uint64(n) + 1)[:n]
}

// length reads the length that begins a unit, which also tells the size of its offsets.
func (c *cursor) length() (length, offsetSize uint64) {
	if length = c.uint(4); length == 0xffffffff {
		return c.uint(8), 8
	}
	return length, 4
}
