package perfwrite

import (
	"maps"
	"slices"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/perfwire"
	"github.com/backtrail/backtrail/perfdata"
)

const (
	maxSegments   = 1024
	maxSymbolName = 16 << 10
)

func (w *Writer) writeCode(code *perfdata.Code) {
	name := code.Name[:min(len(code.Name), maxNameSize)]
	for addr, rest := code.Addr, code.Bytes; len(rest) > 0; {
		part := rest[:min(len(rest), maxCodePart)]
		rest = rest[len(part):]
		w.body = w.body[:0].addition(perfwire.AdditionCode).i32(code.PID).u32(uint32(bit(len(rest) > 0, 1))).
			u64(code.Time, addr).text(name).u32(uint32(len(part)))
		w.body = append(w.body, part...)
		w.record(perfwire.TypeEventType, 0, w.body)
		addr += uint64(len(part))
	}
}

func (w *Writer) writeBinary(b *perfdata.Binary) {
	layout := b.Layout
	segments := layout.Segments[:min(len(layout.Segments), maxSegments)]
	w.body = w.body[:0].addition(perfwire.AdditionBinary).u32(b.ID, uint32(layout.Machine)).
		u64(layout.Base, layout.Entry).u32(uint32(len(segments)))
	for _, s := range segments {
		w.body = w.body.u64(s.Addr, s.Offset, s.Size).u32(uint32(bit(s.Exec, 1)))
	}
	w.record(perfwire.TypeEventType, 0, w.body)
}

func (w *Writer) writeText(text *perfdata.Text) {
	for offset, rest := text.FileOffset, text.Bytes; len(rest) > 0; {
		part := rest[:min(len(rest), maxCodePart)]
		w.body = append(w.body[:0].addition(perfwire.AdditionText).u32(text.Binary, uint32(len(part))).u64(offset), part...)
		w.record(perfwire.TypeEventType, 0, w.body)
		offset, rest = offset+uint64(len(part)), rest[len(part):]
	}
}

func (w *Writer) writeSymbols(s *perfdata.Symbols) {
	name := func(f fields, name string) fields { return f.blob([]byte(name[:min(len(name), maxSymbolName)])) }
	symbol := func(f fields, s image.Symbol) fields { return name(f.u64(s.Start, s.End), s.Name) }
	for rest := *s; len(rest.List)+len(rest.Cold)+len(rest.Weak)+len(rest.Variants)+len(rest.Imports) > 0; {
		w.body = w.body[:0].addition(perfwire.AdditionSymbols).u32(s.Binary).i32(s.PID).u64(s.Born)
		w.body, rest.List = appendSome(w.body, rest.List, symbol)
		w.body, rest.Cold = appendSome(w.body, rest.Cold, func(f fields, c perfdata.ColdPart) fields { return f.u64(c.Start, c.Parent) })
		w.body, rest.Weak = appendSome(w.body, rest.Weak, symbol)
		w.body, rest.Variants = appendSome(w.body, rest.Variants, func(f fields, v perfdata.Variant) fields { return name(f.u64(v.Resolver, v.Start), v.Name) })
		w.body, rest.Imports = appendSome(w.body, rest.Imports, name)
		w.record(perfwire.TypeEventType, 0, w.body)
	}
}

// appendSome appends a count and as many items as surely fit into a record, and returns the others.
func appendSome[T any](body fields, items []T, appendItem func(fields, T) fields) (fields, []T) {
	var entries fields
	count := 0
	for ; count < len(items) && len(body)+len(entries) < maxCodePart-maxSymbolName; count++ {
		entries = appendItem(entries, items[count])
	}
	return append(body.u32(uint32(count)), entries...), items[count:]
}

func (w *Writer) writeProbe(p *perfdata.Probe) {
	w.body = w.body[:0].addition(perfwire.AdditionProbe).u32(p.Number).text(p.Signature[:min(len(p.Signature), maxSymbolName)])
	w.record(perfwire.TypeEventType, 0, w.body)
}

func (w *Writer) writeOutcome(o *perfdata.Outcome) {
	w.body = w.body[:0].addition(perfwire.AdditionOutcome).i32(o.PID).u32(uint32(o.Fate)).u64(o.Time).
		u32(o.Status, uint32(bit(o.First, 1)), uint32(bit(o.Attached, 1)))
	w.record(perfwire.TypeEventType, 0, w.body)
}

func (w *Writer) writeCrash(c *perfdata.Crash) {
	w.body = w.body[:0].addition(perfwire.AdditionCrash).i32(c.PID, c.TID, c.Signal, c.Code).u64(c.Time, c.Addr).
		u32(uint32(bit(c.HasAddr, 1))).text(c.Damage).blob(c.Instruction)
	var sets fields
	var count uint32
	for _, set := range slices.Sorted(maps.Keys(c.Regsets)) {
		if data := c.Regsets[set]; len(sets)+len(data) <= maxCodePart {
			sets, count = sets.u32(uint32(set)).blob(data), count+1
		}
	}
	w.body = append(w.body.u32(count), sets...)
	w.record(perfwire.TypeEventType, 0, w.body)
}
