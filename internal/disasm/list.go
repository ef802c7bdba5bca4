package disasm

import (
	"errors"
	"fmt"
	"io"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/innards"
	"github.com/backtrail/backtrail/x86"
)

// Options say what to list, and how.
type Options struct {
	At     string // a function or an address; empty for all code
	Syntax x86.Syntax
	JSON   bool
}

// line is an instruction, or bytes that are none.
type line struct {
	addr    uint64 // as listed
	bytes   []byte
	inst    x86.Inst
	problem string // "invalid" or "truncated"; inst is then zero
	marked  bool
}

// format appends the parts of a listing to a buffer.
type format interface {
	section(dst []byte, s image.Section) []byte
	// function starts a run of code. name is empty if no symbol covers it.
	function(dst []byte, addr uint64, name string) []byte
	line(dst []byte, l *line) []byte
}

const flushSize = 64 << 10

type lister struct {
	*Program
	selection
	format format
	out    io.Writer
	buf    []byte
}

// List writes the program's instructions to out. Bytes that are no instruction
// are listed as such, and are no error.
func (p *Program) List(out io.Writer, opts Options) error {
	sel, err := p.narrow(opts.At)
	if err != nil {
		return fmt.Errorf("%s: %w", p.File.Path, err)
	}
	l := lister{Program: p, selection: sel, out: out, buf: make([]byte, 0, 2*flushSize)}
	if opts.JSON {
		l.format = &jsonFormat{syntax: opts.Syntax}
	} else {
		text := newTextFormat(p, opts.Syntax)
		l.format, l.buf = text, text.title(l.buf)
	}
	for _, part := range sel.parts {
		if err := l.section(part); err != nil {
			return errors.Join(err, l.flush())
		}
	}
	return l.flush()
}

func (l *lister) flush() error {
	if len(l.buf) == 0 {
		return nil
	}
	_, err := l.out.Write(l.buf)
	l.buf = l.buf[:0]
	return err
}

// section starts decoding anew at each symbol, so that data or padding before a
// function can't swallow its first instruction.
func (l *lister) section(s image.Section) error {
	code, err := innards.Of(l.File).MovedBytes(s.Offset, s.Size, l.bias)
	if err != nil {
		return err
	}
	l.buf = l.format.section(l.buf, s)
	symbols := from(l.File.Symbols().All(), s.Addr)
	end := s.Addr + uint64(len(code))
	for addr := s.Addr; addr < end; {
		name, stop, restart := "", end, end
		for len(symbols) > 0 && symbols[0].End <= addr {
			symbols = symbols[1:]
		}
		next := symbols
		if len(next) > 0 && next[0].Start <= addr {
			name, stop, next = next[0].Name, next[0].End, next[1:]
		}
		if len(next) > 0 {
			restart = min(next[0].Start, end)
		}
		l.buf = l.format.function(l.buf, addr+l.bias, name)
		if addr, err = l.run(code[addr-s.Addr:restart-s.Addr], addr, min(stop, restart)); err != nil {
			return err
		}
	}
	return nil
}

// run lists the instructions that start before stop, and returns the address
// after the last. code begins at addr.
func (l *lister) run(code []byte, addr, stop uint64) (uint64, error) {
	var ln line
	for addr < stop {
		size := 1
		switch err := x86.Decode(code, l.mode, &ln.inst); {
		case err == nil:
			size, ln.problem = int(ln.inst.Len), ""
		case errors.Is(err, x86.ErrTruncated):
			size, ln.problem = len(code), "truncated"
		default:
			ln.problem = "invalid"
		}
		ln.addr, ln.bytes, ln.marked = addr+l.bias, code[:size], l.marked && l.mark-addr < uint64(size)
		l.buf = l.format.line(l.buf, &ln)
		code, addr = code[size:], addr+uint64(size)
		if len(l.buf) >= flushSize {
			if err := l.flush(); err != nil {
				return addr, err
			}
		}
	}
	return addr, nil
}

func (l *line) appendText(dst []byte, syntax x86.Syntax) []byte {
	if l.problem != "" {
		return append(append(append(dst, '('), l.problem...), ')')
	}
	return l.inst.AppendText(dst, l.addr, syntax)
}
