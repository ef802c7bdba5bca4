package probe

import (
	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/image"
)

type frameKey struct {
	mapping *image.Mapping
	site    uint64
}

// takeStack unwinds a stopped thread, whose registers are loaded.
func (s *session) takeStack(at *sighting, c *Call) {
	layout, err := at.task.space.mapped()
	if err != nil {
		return
	}
	state := s.registers.State()
	s.window = window{live: at.memory, buf: s.window.buf}
	s.unwinder.Walk(&s.stack, layout, &state, &s.window)
	for _, f := range s.stack.Frames {
		key := frameKey{f.Mapping, f.Site()}
		frame, known := s.frames[key]
		if !known && f.Mapping != nil {
			frame = Frame{Function: f.Function().Name(), Module: f.Mapping.Module.Name()}
			s.frames[key] = frame
		}
		frame.PC = f.PC
		c.Stack = append(c.Stack, frame)
	}
	c.Complete = s.stack.Complete()
}

// A window reads ahead, since a walk takes a few words at a time on its way up the stack.
type window struct {
	live abi.Memory
	buf  []byte
	span abi.Span
}

func (w *window) ReadMemory(buf []byte, addr uint64) (int, error) {
	const size, behind = 8 << 10, 256
	if n, err := w.span.ReadMemory(buf, addr); err == nil {
		return n, nil
	}
	if w.buf == nil {
		w.buf = make([]byte, size)
	}
	start := addr &^ (behind - 1)
	n, _ := w.live.ReadMemory(w.buf, start)
	w.span = abi.Span{Addr: start, Bytes: w.buf[:n]}
	if n, err := w.span.ReadMemory(buf, addr); err == nil {
		return n, nil
	}
	return w.live.ReadMemory(buf, addr)
}
