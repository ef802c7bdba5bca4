package abi

import "errors"

// Memory is a program's address space, or the part of it that was saved.
type Memory interface {
	// ReadMemory fills buf from addr on. If it reads fewer bytes, the error says why.
	ReadMemory(buf []byte, addr uint64) (int, error)
}

// ErrNotSaved means that a copy of memory lacks the address.
var ErrNotSaved = errors.New("the address is outside the saved memory")

// Span is a copy of one range of memory, such as the top of a stack.
type Span struct {
	Addr  uint64
	Bytes []byte
}

// ReadMemory implements [Memory].
func (s *Span) ReadMemory(buf []byte, addr uint64) (n int, err error) {
	if offset := addr - s.Addr; offset < uint64(len(s.Bytes)) {
		n = copy(buf, s.Bytes[offset:])
	}
	if n < len(buf) {
		err = ErrNotSaved
	}
	return n, err
}
