package unwind

import (
	"encoding/binary"

	"github.com/backtrail/backtrail/abi"
)

const (
	blockSize = 8 << 10
	// blockLead is how much a block holds before the address that was asked for:
	// saved registers lie below the return address.
	blockLead = 256
)

// window is the part of memory that is at hand: all of a span, or else the block
// that was used last.
type window struct {
	base      uint64
	bytes     []byte
	wordSize  int
	bigEndian bool
	source    abi.Memory // nil for a span
	// The block before it is kept too, so that a stray read doesn't cost the place in the stack.
	other   abi.Span
	buffers [2][]byte // of bytes and of other
}

func (w *window) open(memory abi.Memory, arch abi.Arch) {
	w.wordSize, w.bigEndian = arch.WordSize(), arch == abi.S390X || arch == abi.S390
	if span, ok := memory.(*abi.Span); !ok {
		w.source = memory
	} else if span != nil {
		w.base, w.bytes = span.Addr, span.Bytes
	}
}

func (w *window) close() { w.bytes, w.other.Bytes, w.source = nil, nil, nil }

func (w *window) holds(addr, size uint64) bool {
	at, length := addr-w.base, uint64(len(w.bytes))
	return at < length && size <= length-at
}

// number returns the number at an offset in the window.
func (w *window) number(at uint64, size int) (value uint64) {
	switch field := w.bytes[at:][:size]; {
	case size == 8 && !w.bigEndian:
		return binary.LittleEndian.Uint64(field)
	case size == 4 && !w.bigEndian:
		return uint64(binary.LittleEndian.Uint32(field))
	case w.bigEndian:
		for _, b := range field {
			value = value<<8 | uint64(b)
		}
	default:
		for i, b := range field {
			value |= uint64(b) << (8 * i)
		}
	}
	return value
}

// Load reads a number, moving the window if it must.
func (w *window) Load(addr uint64, size int) (uint64, bool) {
	if !w.holds(addr, uint64(size)) && !w.move(addr, uint64(size)) {
		return 0, false
	}
	return w.number(addr-w.base, size), true
}

func (w *window) move(addr, size uint64) bool {
	if w.source == nil {
		return false
	}
	w.base, w.other.Addr = w.other.Addr, w.base
	w.bytes, w.other.Bytes = w.other.Bytes, w.bytes
	w.buffers[0], w.buffers[1] = w.buffers[1], w.buffers[0]
	if w.holds(addr, size) {
		return true
	}
	if w.buffers[0] == nil {
		w.buffers[0] = make([]byte, blockSize)
	}
	block := w.buffers[0]
	// Memory may start just before addr, and may refuse a block that passes its end.
	for _, try := range [...]struct{ addr, size uint64 }{{addr - min(addr, blockLead), blockSize}, {addr, blockSize}, {addr, size}} {
		n, _ := w.source.ReadMemory(block[:try.size], try.addr)
		if w.base, w.bytes = try.addr, block[:n]; w.holds(addr, size) {
			return true
		}
	}
	return false
}

// peek fills as much of buf as it can, and leaves the window where it is.
func (w *window) peek(buf []byte, addr uint64) []byte {
	n := 0
	if w.source != nil {
		n, _ = w.source.ReadMemory(buf, addr)
	} else if w.holds(addr, 1) {
		n = copy(buf, w.bytes[addr-w.base:])
	}
	return buf[:n]
}
