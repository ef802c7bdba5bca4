// Package listing prints a trace line by line, as text or as JSON.
package listing

import (
	"fmt"
	"io"
	"strconv"

	"github.com/backtrail/backtrail/calls"
	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/binary/symbolize"
	"github.com/backtrail/backtrail/internal/text"
	"github.com/backtrail/backtrail/pt"
	"github.com/backtrail/backtrail/trace"
	"github.com/backtrail/backtrail/x86"
)

// Options shape a listing.
type Options struct {
	JSON   bool
	Syntax x86.Syntax
	// Filter applies only to the kinds that show the flow.
	Filter calls.Filter
}

// Kind is something to list.
type Kind struct {
	Name string
	// Timed is set if the listing shows times.
	Timed bool
	Level Level
	list  func(*printer) (*trace.Summary, error)
}

// Level says what a listing is made from, and so what can narrow it.
type Level uint8

// The levels.
const (
	Records Level = iota // nothing
	Packets              // a selection of threads and times
	Flow                 // that, and a filter of calls
)

// Kinds holds all that can be listed.
var Kinds = []Kind{
	{"packets", false, Packets, listPackets},
	{"addresses", false, Flow, listAddresses},
	{"instructions", false, Flow, listInstructions},
	{"branches", true, Flow, listBranches},
	{"calls", true, Flow, listCalls},
	{"stats", false, Flow, listStats},
	{"packet-counts", false, Packets, listPacketCounts},
	{"record-counts", false, Records, listRecordCounts},
}

// Write prints the listing, and returns the gaps that it met.
func (k Kind) Write(w io.Writer, t *trace.Trace, options Options) (*trace.Summary, error) {
	p := &printer{Options: options, trace: t, writer: w, out: make([]byte, 0, 2*flushSize)}
	summary, err := k.list(p)
	if p.flush(); err == nil {
		err = p.err
	}
	return summary, err
}

const flushSize = 64 << 10

// printer gathers output, and remembers the first failure to write it.
type printer struct {
	Options
	trace  *trace.Trace
	writer io.Writer
	out    []byte
	err    error
	stop   func(error) // if not nil, is told of err

	thread *trace.Thread
	tid    []byte // the JSON member that names the thread, with its comma
}

func (p *printer) flush() {
	if p.err == nil && len(p.out) > 0 {
		if _, p.err = p.writer.Write(p.out); p.err != nil && p.stop != nil {
			p.stop(p.err)
		}
	}
	p.out = p.out[:0]
}

// wrote is called after whole lines have been added to out.
func (p *printer) wrote() {
	if len(p.out) >= flushSize {
		p.flush()
	}
}

func (p *printer) printf(format string, args ...any) {
	p.out = fmt.Appendf(p.out, format, args...)
	p.wrote()
}

// read decodes the trace. With headings, text output names each thread as it comes.
func (p *printer) read(detail pt.Detail, headings bool, visit func(*trace.Stretch)) (*trace.Summary, error) {
	return p.readWith(p.trace.Read, detail, headings, visit)
}

type reader func(pt.Detail, func(*trace.Stretch) error) (*trace.Summary, error)

func (p *printer) readWith(read reader, detail pt.Detail, headings bool, visit func(*trace.Stretch)) (*trace.Summary, error) {
	return read(detail, func(s *trace.Stretch) error {
		p.enter(s.Thread, headings)
		visit(s)
		return p.err
	})
}

// enter names a thread in the lines that follow.
func (p *printer) enter(t *trace.Thread, heading bool) {
	if t == p.thread {
		return
	}
	if p.thread, p.tid = t, nil; t.TID < 0 {
		// Some tracers tell only CPUs apart, or also processes.
		if t.PID >= 0 {
			p.tid = fmt.Appendf(nil, `"pid":%d,`, t.PID)
		}
		if heading && !p.JSON && t.Name != "" {
			p.printf("%s\n", text.Printable(t.Name))
		}
		return
	}
	p.tid = fmt.Appendf(nil, `"pid":%d,"tid":%d,`, t.PID, t.TID)
	if heading && !p.JSON {
		p.printf("thread %d of process %d (%s)\n", t.TID, t.PID, text.Printable(t.Name))
	}
}

// narrowed reports whether it takes the flow around the selection, or call stacks, to tell what to print.
func (p *printer) narrowed() bool {
	s := p.trace.Selection()
	return !p.Filter.IsZero() || len(s.Windows) > 0 || s.WholeStacks
}

// begin starts a line with what is known of its thread and time.
func (p *printer) begin(tsc uint64) {
	time, converted := p.trace.Time(tsc)
	if p.JSON {
		p.out = append(append(p.out, '{'), p.tid...)
	}
	switch {
	case p.JSON && converted:
		p.out = append(strconv.AppendUint(append(p.out, `"time":`...), time, 10), ',')
	case p.JSON && tsc != 0:
		p.out = append(strconv.AppendUint(append(p.out, `"tsc":`...), tsc, 10), ',')
	case converted:
		p.out = strconv.AppendUint(p.out, time/1e9, 10)
		// The leading 1 keeps the zeros, and makes room for the point.
		point := len(p.out)
		p.out = append(strconv.AppendUint(p.out, 1e9+time%1e9, 10), "  "...)
		p.out[point] = '.'
	case tsc != 0:
		p.out = append(strconv.AppendUint(append(p.out, "tsc "...), tsc, 10), "  "...)
	}
}

func (p *printer) gap(tsc uint64, cause pt.Cause, offset int64, addr uint64) {
	p.begin(tsc)
	switch {
	case p.JSON && addr != 0:
		p.printf(`"kind":"gap","cause":"%s","offset":%d,"at":"%#x"}`+"\n", cause, offset, addr)
	case p.JSON:
		p.printf(`"kind":"gap","cause":"%s","offset":%d}`+"\n", cause, offset)
	case addr != 0:
		p.printf("gap at offset %#x, address %#x: %s\n", offset, addr, cause.Explanation())
	default:
		p.printf("gap at offset %#x: %s\n", offset, cause.Explanation())
	}
}

func moduleOf(m *image.Mapping) *image.Module {
	if m == nil {
		return nil
	}
	return m.Module
}

// appendPlace appends symbol+0xOFFSET or module+0xOFFSET.
func appendPlace(dst []byte, m *image.Mapping, addr uint64) []byte {
	if m == nil {
		return append(dst, moduleOf(m).Name()...)
	}
	return append(dst, text.Printable(symbolize.Mapped(m, addr).Name())...)
}

// appendJSONPlace appends the members that name an address, each after a comma.
func appendJSONPlace(dst []byte, prefix string, m *image.Mapping, addr uint64) []byte {
	if symbol := symbolize.Mapped(m, addr).Function(); symbol != "" {
		dst = text.AppendJSONString(fmt.Appendf(dst, `,"%sfunction":`, prefix), symbol)
	}
	return text.AppendJSONString(fmt.Appendf(dst, `,"%smodule":`, prefix), moduleOf(m).Name())
}

// blockCache holds text about each block, made on first use.
type blockCache struct {
	render func(*pt.Block) []byte
	slots  []blockTexts
}

type blockTexts struct {
	generation int
	texts      [][]byte
}

// of returns the function that gives the text of a graph's blocks.
func (c *blockCache) of(g *pt.Graph) func(pt.BlockID) []byte {
	for len(c.slots) <= g.Slot {
		c.slots = append(c.slots, blockTexts{})
	}
	slot := &c.slots[g.Slot]
	if slot.generation != g.Generation {
		*slot = blockTexts{generation: g.Generation}
	}
	slot.texts = append(slot.texts, make([][]byte, max(g.NumBlocks()-len(slot.texts), 0))...)
	texts := slot.texts
	return func(id pt.BlockID) []byte {
		if texts[id] == nil {
			texts[id] = c.render(g.Block(id))
		}
		return texts[id]
	}
}
