package disasm

import (
	"encoding/hex"
	"fmt"
	"strings"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/binary/symbolize"
	"github.com/backtrail/backtrail/internal/text"
	"github.com/backtrail/backtrail/x86"
)

// bytesColumn fits all but the longest instructions, which push their text right.
const bytesColumn = 2 * 11

var spaces = strings.Repeat(" ", bytesColumn)

// textFormat writes a listing for people.
type textFormat struct {
	*Program
	syntax     x86.Syntax
	addrWidth  int
	shortNames map[string]string
}

func newTextFormat(p *Program, syntax x86.Syntax) *textFormat {
	return &textFormat{Program: p, syntax: syntax, shortNames: map[string]string{}}
}

// title says how the file was read, since that may not be what the user meant.
func (t *textFormat) title(dst []byte) []byte {
	kind := t.File.Format.String() + " file"
	if t.File.Dump {
		kind = "memory dump of an ELF file"
	}
	return fmt.Appendf(dst, "%s: %s, %d-bit code\n", text.Printable(t.File.Path), kind, t.mode)
}

func (t *textFormat) section(dst []byte, s image.Section) []byte {
	t.addrWidth = len(text.AppendHex(nil, s.Addr+s.Size-1+t.bias))
	if s.Name == "" {
		return dst
	}
	return fmt.Appendf(dst, "\nSection %s\n", text.Printable(s.Name))
}

func (t *textFormat) function(dst []byte, addr uint64, name string) []byte {
	dst = append(dst, '\n')
	if name == "" {
		return dst
	}
	return append(append(dst, text.Printable(symbolize.At(t.module, addr-t.bias).Name())...), ":\n"...)
}

func (t *textFormat) line(dst []byte, l *line) []byte {
	margin := "  "
	if l.marked {
		margin = "> "
	}
	var digits [16]byte
	addr := text.AppendHex(digits[:0], l.addr)
	dst = append(append(dst, margin...), spaces[:max(t.addrWidth-len(addr), 0)]...)
	dst = hex.AppendEncode(append(append(dst, addr...), ":  "...), l.bytes)
	dst = append(dst, spaces[:max(bytesColumn-2*len(l.bytes), 0)]...)
	dst = l.appendText(append(dst, "  "...), t.syntax)

	if target, ok := l.inst.Target(l.addr); ok {
		dst = t.appendSymbol(dst, target-t.bias)
	} else if operand, ok := l.inst.RIPTarget(l.addr); ok {
		dst = t.appendSymbol(text.AppendHex(append(dst, "  # 0x"...), operand), operand-t.bias)
	}
	return append(dst, '\n')
}

func (t *textFormat) appendSymbol(dst []byte, addr uint64) []byte {
	place := symbolize.At(t.module, addr)
	if place.Symbol == "" {
		return dst
	}
	name, ok := t.shortNames[place.Symbol]
	if !ok {
		name = text.Printable(place.ShortSymbol())
		t.shortNames[place.Symbol] = name
	}
	dst = append(append(dst, " <"...), name...)
	return append(appendOffset(dst, place.Offset), '>')
}

func appendOffset(dst []byte, offset uint64) []byte {
	if offset == 0 {
		return dst
	}
	return text.AppendHex(append(dst, "+0x"...), offset)
}
