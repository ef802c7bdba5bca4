package listing

import (
	"bytes"
	"fmt"

	"github.com/backtrail/backtrail/internal/text"
	"github.com/backtrail/backtrail/pt"
	"github.com/backtrail/backtrail/trace"
	"github.com/backtrail/backtrail/x86"
)

func listAddresses(p *printer) (*trace.Summary, error) {
	return p.listEach(false, func(dst []byte, _ *pt.Block, addr uint64, _ *x86.Inst) []byte {
		if p.JSON {
			return append(text.AppendJSONAddr(append(dst, `"addr":`...), addr), '}')
		}
		return text.AppendHex(dst, addr)
	})
}

func listInstructions(p *printer) (*trace.Summary, error) {
	return p.listEach(true, func(dst []byte, b *pt.Block, addr uint64, inst *x86.Inst) []byte {
		assembly := inst.Text(addr, p.Syntax)
		if !p.JSON {
			return fmt.Appendf(dst, "%16x  %-32s  %s", addr, appendPlace(nil, b.Mapping, addr), assembly)
		}
		dst = fmt.Appendf(dst, `"addr":"%#x","len":%d,"op":"%s","bytes":"%x","text":`, addr, inst.Len, inst.Op, inst.Bytes())
		return append(appendJSONPlace(text.AppendJSONString(dst, assembly), "", b.Mapping, addr), '}')
	})
}

// listEach prints a line for each instruction. If annotated, there are lines for
// threads and gaps too.
func (p *printer) listEach(annotated bool, line func([]byte, *pt.Block, uint64, *x86.Inst) []byte) (*trace.Summary, error) {
	cache := blockCache{render: func(b *pt.Block) (lines []byte) {
		for addr, inst := range b.Instructions() {
			lines = append(line(lines, b, addr, inst), '\n')
		}
		return lines
	}}
	if !p.Filter.IsZero() {
		return p.listShown(annotated, &cache)
	}
	return p.read(pt.Flow, annotated, func(s *trace.Stretch) {
		linesOf := cache.of(&s.Graph)
		for runs, event := range s.All() {
			for _, run := range runs {
				for _, block := range s.Graph.Path(run) {
					p.addLines(linesOf(block))
				}
				p.wrote()
			}
			if annotated && event != nil && event.Kind == pt.Gap {
				p.gap(0, event.Cause, event.Offset, event.Target)
			}
		}
	})
}

func (p *printer) listShown(annotated bool, cache *blockCache) (*trace.Summary, error) {
	var thread *trace.Thread
	var linesOf func(pt.BlockID) []byte
	return p.readShown(func(s *trace.Stretch) {
		thread, linesOf = s.Thread, cache.of(&s.Graph)
	}, func(id pt.BlockID, b *pt.Block, first, end int) {
		lines := linesOf(id)
		if end-first < int(b.Count) {
			lines = bytes.Join(bytes.SplitAfter(lines, []byte("\n"))[first:end], nil)
		}
		p.enter(thread, annotated)
		p.addLines(lines)
		p.wrote()
	}, func(gap *pt.Event) {
		if annotated {
			p.enter(thread, true)
			p.gap(0, gap.Cause, gap.Offset, gap.Target)
		}
	})
}

func (p *printer) addLines(lines []byte) {
	if !p.JSON {
		p.out = append(p.out, lines...)
		return
	}
	for line := range bytes.Lines(lines) {
		p.begin(0)
		p.out = append(p.out, line...)
	}
}
