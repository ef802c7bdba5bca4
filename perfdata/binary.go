package perfdata

import (
	"bytes"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/perfwire"
)

// Binary describes a program or library whose code and symbols the recording
// carries. It comes before the records that refer to it.
type Binary struct {
	Header
	// ID is what [Mmap], [Text] and [Symbols] call it. It is not 0.
	ID     uint32
	Layout image.Layout
	// File is the binary itself, for a record.Sink. A [Reader] leaves it nil.
	File *image.File
}

// Text holds some of a binary's code.
type Text struct {
	Header
	Binary     uint32
	FileOffset uint64
	Bytes      []byte
}

// Symbols names functions: those of a binary by their link addresses or, if
// Binary is 0, the generated code of the program that process PID ran at the
// time Born.
type Symbols struct {
	Header
	Binary uint32
	Born   uint64
	List   []image.Symbol // a function that has no name is listed with ""
	// Cold ties some of List to their functions.
	Cold []ColdPart
	// Weak holds further names that only stand for another. Other aliases follow
	// their function's first name in List.
	Weak []image.Symbol
	// Variants ties some of List to the indirect functions that they implement.
	Variants []Variant
	// Imports holds names that the binary takes from others.
	Imports []string
}

// Variant says that the resolver of the GNU indirect function Name may choose the
// code at Start. With 0 there, it only says where the resolver is.
type Variant struct {
	Name            string
	Resolver, Start uint64
}

// ColdPart says that the code at Start belongs to the function at Parent.
type ColdPart struct{ Start, Parent uint64 }

func parseBinary(h Header, c *cursor) *Binary {
	b := &Binary{Header: h, ID: c.u32()}
	b.Layout = image.Layout{Machine: image.Machine(c.u32()), Base: c.u64(), Entry: c.u64()}
	b.Layout.Segments = make([]image.Segment, c.count(uint64(c.u32()), perfwire.SegmentSize))
	for i := range b.Layout.Segments {
		b.Layout.Segments[i] = image.Segment{Addr: c.u64(), Offset: c.u64(), Size: c.u64(), Exec: c.u32() != 0}
	}
	return b
}

func parseText(h Header, c *cursor) *Text {
	binary, size := c.u32(), c.u32()
	return &Text{h, binary, c.u64(), bytes.Clone(c.bytes(uint64(size)))}
}

func parseSymbols(h Header, c *cursor) *Symbols {
	s := &Symbols{Header: h, Binary: c.u32()}
	s.PID, s.Born = c.i32(), c.u64()
	s.List = parseSymbolList(c)
	for range c.count(uint64(c.u32()), perfwire.ColdPartSize) {
		s.Cold = append(s.Cold, ColdPart{c.u64(), c.u64()})
	}
	const counts = 12 // an older backtrail wrote only padding here
	if len(c.data) < counts {
		return s
	}
	s.Weak = append(s.Weak, parseSymbolList(c)...)
	for range c.count(uint64(c.u32()), perfwire.MinSymbolSize) {
		s.Variants = append(s.Variants, Variant{Resolver: c.u64(), Start: c.u64(), Name: c.text()})
	}
	for range c.count(uint64(c.u32()), 4) {
		s.Imports = append(s.Imports, c.text())
	}
	return s
}

func parseSymbolList(c *cursor) []image.Symbol {
	list := make([]image.Symbol, c.count(uint64(c.u32()), perfwire.MinSymbolSize))
	for i := range list {
		list[i] = image.Symbol{Start: c.u64(), End: c.u64(), Name: c.text()}
	}
	return list
}
