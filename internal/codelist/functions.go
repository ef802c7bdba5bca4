package codelist

import (
	"fmt"
	"strconv"

	"github.com/backtrail/backtrail/internal/flow"
	"github.com/backtrail/backtrail/internal/text"
)

func (l *lister) functions() {
	width := l.addrWidth()
	if !l.JSON {
		fmt.Fprintf(l.out, "%*s  %*s  %7s  %-6s  %s\n", width, "START", width, "END", "SIZE", "FROM", "NAME")
	}
	for _, f := range l.chosen {
		switch {
		case l.At == "" && !l.Stubs && flow.Of(l.file).IsStub(f.Start):
		case l.JSON:
			line := appendRange(l.out.AvailableBuffer(), f.Start, f.End)
			line = text.AppendJSONString(append(line, `,"name":`...), l.name(f))
			line = strconv.AppendQuote(append(line, `,"source":`...), l.source(f))
			if f.Parent != 0 {
				line = text.AppendJSONAddr(append(line, `,"parent":`...), f.Parent)
			}
			_, _ = l.out.Write(append(line, "}\n"...))
		default:
			fmt.Fprintf(l.out, "%*x  %*x  %7d  %-6s  %s\n", width, f.Start, width, f.End, f.End-f.Start, l.source(f), text.Printable(l.title(f)))
		}
	}
}

func (l *lister) addrWidth() int {
	if len(l.chosen) == 0 {
		return 0
	}
	return max(len("START"), len(text.AppendHex(nil, l.chosen[len(l.chosen)-1].End)))
}

// appendRange opens a JSON object.
func appendRange(dst []byte, start, end uint64) []byte {
	dst = text.AppendJSONAddr(append(dst, `{"start":`...), start)
	return text.AppendJSONAddr(append(dst, `,"end":`...), end)
}
