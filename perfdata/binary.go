package perfdata

import (
	"bytes"

	"github.com/backtrail/backtrail/image"
)

// Binary describes a program or library whose code and symbols the recording
// carries. It comes before the records that refer to it.
type Binary struct {
	Header
	// ID is what [Mmap], [Text] and [Symbols] call it. It is not 0.
	ID     uint32
	Layout image.Layout
	// File is the binary itself, for a consumer in the recorder's own process.
	// It is not written.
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
}

// ColdPart says that the code at Start belongs to the function at Parent.
type ColdPart struct{ Start, Parent uint64 }

const (
	maxSegments   = 1024
	maxSymbolName = 16 << 10
	segmentSize   = 28
	minSymbolSize = 20
	coldPartSize  = 16
)

func (w *Writer) writeBinary(b *Binary) {
	layout := b.Layout
	segments := layout.Segments[:min(len(layout.Segments), maxSegments)]
	w.body = w.body[:0].addition(additionBinary).u32(b.ID, uint32(layout.Machine)).
		u64(layout.Base, layout.Entry).u32(uint32(len(segments)))
	for _, s := range segments {
		w.body = w.body.u64(s.Addr, s.Offset, s.Size).u32(uint32(bit(s.Exec, 1)))
	}
	w.record(typeEventType, 0, w.body)
}

func parseBinary(h Header, c *cursor) *Binary {
	b := &Binary{Header: h, ID: c.u32()}
	b.Layout = image.Layout{Machine: image.Machine(c.u32()), Base: c.u64(), Entry: c.u64()}
	b.Layout.Segments = make([]image.Segment, c.count(uint64(c.u32()), segmentSize))
	for i := range b.Layout.Segments {
		b.Layout.Segments[i] = image.Segment{Addr: c.u64(), Offset: c.u64(), Size: c.u64(), Exec: c.u32() != 0}
	}
	return b
}

func (w *Writer) writeText(text *Text) {
	for offset, rest := text.FileOffset, text.Bytes; len(rest) > 0; {
		part := rest[:min(len(rest), maxCodePart)]
		w.body = append(w.body[:0].addition(additionText).u32(text.Binary, uint32(len(part))).u64(offset), part...)
		w.record(typeEventType, 0, w.body)
		offset, rest = offset+uint64(len(part)), rest[len(part):]
	}
}

func parseText(h Header, c *cursor) *Text {
	binary, size := c.u32(), c.u32()
	return &Text{h, binary, c.u64(), bytes.Clone(c.bytes(uint64(size)))}
}

func (w *Writer) writeSymbols(s *Symbols) {
	for rest, cold := s.List, s.Cold; len(rest) > 0 || len(cold) > 0; {
		var entries fields
		count := 0
		for ; count < len(rest) && len(entries) < maxCodePart-maxSymbolName; count++ {
			symbol := rest[count]
			name := symbol.Name[:min(len(symbol.Name), maxSymbolName)]
			entries = append(entries.u64(symbol.Start, symbol.End).u32(uint32(len(name))), name...)
		}
		pairs := min(len(cold), max(maxCodePart-len(entries), 0)/coldPartSize)
		entries = entries.u32(uint32(pairs))
		for _, part := range cold[:pairs] {
			entries = entries.u64(part.Start, part.Parent)
		}
		w.body = append(w.body[:0].addition(additionSymbols).u32(s.Binary).i32(s.PID).u64(s.Born).u32(uint32(count)), entries...)
		w.record(typeEventType, 0, w.body)
		rest, cold = rest[count:], cold[pairs:]
	}
}

func parseSymbols(h Header, c *cursor) *Symbols {
	s := &Symbols{Header: h, Binary: c.u32()}
	s.PID, s.Born = c.i32(), c.u64()
	s.List = make([]image.Symbol, c.count(uint64(c.u32()), minSymbolSize))
	for i := range s.List {
		s.List[i] = image.Symbol{Start: c.u64(), End: c.u64(), Name: c.text()}
	}
	for range c.count(uint64(c.u32()), coldPartSize) {
		s.Cold = append(s.Cold, ColdPart{c.u64(), c.u64()})
	}
	return s
}
