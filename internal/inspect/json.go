package inspect

import (
	"bufio"
	"io"
	"strconv"

	"github.com/backtrail/backtrail/internal/source"
	"github.com/backtrail/backtrail/internal/text"
)

// WriteJSON writes one line for each thread.
func (s *Stacks) WriteJSON(to io.Writer) error {
	w := bufio.NewWriterSize(to, 64<<10)
	encoded := map[*site][]byte{}
	for i, thread := range s.target.Threads {
		stack := &s.stacks[i]
		b := strconv.AppendInt(append(w.AvailableBuffer(), `{"tid":`...), int64(thread.TID), 10)
		if thread.Name != "" {
			b = appendField(b, "name", thread.Name)
		}
		if thread.Signal.Number != 0 {
			b = appendField(b, "signal", thread.Signal.Name())
		}
		if thread.Signal.HasAddr {
			b = text.AppendJSONAddr(append(b, `,"fault_addr":`...), thread.Signal.Addr)
		}
		if b = strconv.AppendBool(append(b, `,"complete":`...), stack.Complete()); !stack.Complete() {
			b = appendField(b, "end", s.whyEnded(stack))
		}
		_, _ = w.Write(append(b, `,"frames":[`...))
		for j, frame := range stack.Frames {
			if b = w.AvailableBuffer(); j > 0 {
				b = append(b, ',')
			}
			at := s.sites[frame.Site()]
			if encoded[at] == nil {
				encoded[at] = at.appendJSON(nil)
			}
			b = append(text.AppendJSONAddr(append(b, `{"pc":`...), frame.PC), encoded[at]...)
			b = appendField(b, "method", frame.Method.String())
			_, _ = w.Write(append(text.AppendJSONAddr(append(b, `,"sp":`...), frame.SP), '}'))
		}
		_, _ = w.WriteString("]}\n")
	}
	return w.Flush()
}

func appendField(b []byte, key, value string) []byte {
	return text.AppendJSONString(append(append(append(b, `,"`...), key...), `":`...), value)
}

func (at *site) appendJSON(b []byte) []byte {
	b = appendField(appendField(b, "function", at.name), "module", at.function.Module.Name())
	b = appendPlace(b, at.place)
	if len(at.inlined) == 0 {
		return b
	}
	b = append(b, `,"inlined":[`...)
	for _, place := range at.inlined {
		b = append(appendPlace(text.AppendJSONString(append(b, `{"function":`...), place.Function), place), "},"...)
	}
	return append(b[:len(b)-1], ']')
}

func appendPlace(b []byte, place source.Place) []byte {
	if place.File != "" {
		b = appendField(b, "file", place.File)
	}
	if place.Line != 0 {
		b = strconv.AppendInt(append(b, `,"line":`...), int64(place.Line), 10)
	}
	return b
}
