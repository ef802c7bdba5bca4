package probe

import (
	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/binary/symbolize"
	"github.com/backtrail/backtrail/internal/mangled"
	"github.com/backtrail/backtrail/unwind"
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
	isX86 := state.Arch == abi.AMD64 || state.Arch == abi.I386
	var inner stackSite
	for _, f := range s.stack.Frames {
		site := s.siteOf(f)
		if isX86 && f.AfterCall && site.callee != 0 {
			// The machine's stack keeps no trace of a tail call, but the call that began the chain names its first function.
			if called := s.siteOf(unwind.Frame{PC: site.callee, Mapping: f.Mapping}); called.owner != inner.owner {
				c.Stack = append(c.Stack, called.at(site.callee))
			}
		}
		c.Stack, inner = append(c.Stack, site.at(f.PC)), site
	}
	c.Complete = s.stack.Complete()
}

// A stackSite is what is known of an address on a stack.
type stackSite struct {
	function, module string
	owner            string // the symbol of its function, also from a cold part
	callee           uint64 // the named function that the call before it leads to, or 0
}

func (s stackSite) at(pc uint64) Frame { return Frame{PC: pc, Function: s.function, Module: s.module} }

func (s *session) siteOf(f unwind.Frame) stackSite {
	m, key := f.Mapping, frameKey{f.Mapping, f.Site()}
	site, known := s.frames[key]
	if known || m == nil {
		return site
	}
	function := f.Function()
	site = stackSite{function: function.Name(), module: m.Module.Name(), owner: function.Symbol}
	if parent, cold := mangled.CutCold(function.Symbol); cold {
		site.owner = parent
	}
	if callee := symbolize.DirectCallee(m, f.Site()+1); m.Start <= callee && callee < m.End {
		if place := symbolize.Mapped(m, callee); place.Symbol != "" && place.Offset == 0 && !symbolize.IsStub(place.Symbol) {
			site.callee = callee
		}
	}
	s.frames[key] = site
	return site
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
