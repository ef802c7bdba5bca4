package perfdata

import (
	"bytes"
	"encoding/binary"
)

// A cursor takes fields from the front of a buffer. Past the end it gives zeros
// and sets short, so a parser checks once, when it is done.
type cursor struct {
	data  []byte
	order binary.ByteOrder
	short bool
}

func (c *cursor) bytes(n uint64) []byte {
	if n > uint64(len(c.data)) {
		c.data, c.short = nil, true
		return nil
	}
	b := c.data[:n]
	c.data = c.data[n:]
	return b
}

func (c *cursor) rest() []byte { return c.bytes(uint64(len(c.data))) }

func (c *cursor) u8() uint8 {
	if b := c.bytes(1); b != nil {
		return b[0]
	}
	return 0
}

func (c *cursor) u16() uint16 {
	if b := c.bytes(2); b != nil {
		return c.order.Uint16(b)
	}
	return 0
}

func (c *cursor) u32() uint32 {
	if b := c.bytes(4); b != nil {
		return c.order.Uint32(b)
	}
	return 0
}

func (c *cursor) i32() int32 { return int32(c.u32()) }

func (c *cursor) u64() uint64 {
	if b := c.bytes(8); b != nil {
		return c.order.Uint64(b)
	}
	return 0
}

// count checks that n items of at least size bytes can follow.
func (c *cursor) count(n uint64, size int) int {
	if n > uint64(len(c.data)/size) {
		c.data, c.short = nil, true
		return 0
	}
	return int(n)
}

func (c *cursor) u64s(n uint64) []uint64 {
	values := make([]uint64, c.count(n, 8))
	for i := range values {
		values[i] = c.u64()
	}
	return values
}

// text takes a string that is preceded by its padded length.
func (c *cursor) text() string { return cString(c.bytes(uint64(c.u32()))) }

func cString(b []byte) string {
	b, _, _ = bytes.Cut(b, []byte{0})
	return string(b)
}
