package calls

import (
	"cmp"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/perfdata"
	"github.com/backtrail/backtrail/pt"
	"github.com/backtrail/backtrail/x86"
)

// Ending is where a thread's trace ends, and how it got there.
type Ending struct {
	// Stack is innermost first. A caller's address is the one after its call or tail call, or 0.
	Stack []Place
	// Calls and Branches are the last ones, oldest first.
	Calls    []PastCall
	Branches []Branch
	// Space is the thread's address space.
	Space *image.Space
}

// Crash is a thread that a signal killed.
type Crash struct {
	*perfdata.Crash
	*Ending
	// Name is the thread's.
	Name string
}

// Place is an address, and the function that it lies in.
type Place struct {
	Addr    uint64
	Mapping *image.Mapping // nil if none covers Addr
	// Function is nil if it is not known.
	Function *Function
}

// PastCall is a call near the end of a trace.
type PastCall struct {
	Function *Function
	Depth    int
	// Before is the number of instructions from the call to the end.
	Before uint64
}

// Branch is one that was taken.
type Branch struct {
	Op       x86.Op
	From, To Place
}

// historyCalls is how many of a thread's latest calls are kept.
const historyCalls = 256

type pastCall struct {
	path         pathID
	depth        int32
	instructions uint64
}

// history keeps a thread's latest calls and blocks.
type history struct {
	// Each entry is a call or, if it has no path, the start of a shortcut that has some.
	calls                 [historyCalls]pastCall
	shortcuts             [historyCalls]*shortcut
	blocks                [128]pt.Block // copies, or every thread would keep a whole graph alive
	callCount, blockCount uint
	stopped               bool   // nothing has run since an interrupt
	stoppedAt             uint64 // the instruction that it came before
}

func (h *history) called(path pathID, depth int, instructions uint64) {
	c := &h.calls[h.callCount%historyCalls]
	c.path, c.depth, c.instructions = path, int32(depth), instructions
	h.callCount++
}

func (h *history) took(shortcut *shortcut, depth int, instructions uint64) {
	h.shortcuts[h.callCount%historyCalls] = shortcut
	h.called(0, depth, instructions)
}

// latestCalls returns the oldest first.
func (h *history) latestCalls() (list []pastCall) {
	for n := h.callCount - min(h.callCount, historyCalls); n < h.callCount; n++ {
		entry := &h.calls[n%historyCalls]
		if entry.path != 0 {
			list = append(list, *entry)
			continue
		}
		for _, c := range h.shortcuts[n%historyCalls].calls {
			list = append(list, pastCall{c.path, entry.depth + c.depth, entry.instructions + c.instructions})
		}
	}
	return list[max(len(list)-historyCalls, 0):]
}

func (h *history) ran(runs []pt.RunID, graph *pt.Graph) {
	first, room := len(runs), len(h.blocks)
	for ; first > 0 && room > 0; first-- {
		room -= len(graph.Path(runs[first-1]))
	}
	surplus := max(-room, 0) // of the first run's blocks
	for _, run := range runs[first:] {
		for _, id := range graph.Path(run)[surplus:] {
			h.blocks[h.blockCount%uint(len(h.blocks))] = *graph.Block(id)
			h.blockCount++
		}
		surplus = 0
	}
}

func (s *stack) ending() *Ending {
	h := cmp.Or(s.history, &history{})
	e := &Ending{Stack: s.places(), Space: s.space}
	for _, c := range h.latestCalls() {
		e.Calls = append(e.Calls, PastCall{s.functionOf(c.path), int(c.depth), s.instructions - c.instructions})
	}
	for n := h.blockCount - min(h.blockCount, uint(len(h.blocks))); n < h.blockCount; n++ {
		from, to := &h.blocks[n%uint(len(h.blocks))], h.stoppedAt
		if n+1 < h.blockCount {
			to = h.blocks[(n+1)%uint(len(h.blocks))].Addr
		} else if !h.stopped {
			break
		}
		if from.Exit != pt.ExitNone && (to != from.End() || from.Exit == pt.ExitCall) {
			e.Branches = append(e.Branches, Branch{from.Op, s.place(from.Last()), s.place(to)})
		}
	}
	return e
}

func (s *stack) functionOf(path pathID) *Function {
	return s.catalog.functions[s.paths.all[path].function]
}

func (s *stack) place(addr uint64) Place {
	at := s.locate(addr)
	return Place{addr, at.mapping, s.catalog.functions[at.function]}
}

// places returns the stack, innermost first, on through the strands that it continues.
func (s *stack) places() (list []Place) {
	addr := s.resume
	if s.history != nil && s.history.stopped {
		addr = s.history.stoppedAt
	}
	for t, frames := s.strand, s.frames; ; frames = t.frames {
		home := t.home()
		for i := len(frames) - 1; i > 0; i-- {
			f := &frames[i]
			if f.kind == switcherFrame && home != nil {
				break
			}
			if f.kind.shows() || f.kind == switcherFrame {
				list = append(list, Place{addr, s.space.Find(addr), s.functionOf(f.path)})
			} else if f.kind == stubFrame {
				list = append(list, s.place(addr))
			}
			if f.tail && s.locate(f.resume-1).region != frames[i-1].region {
				addr = 0 // it was left by no jump of its own
			} else if f.kind != innerFrame {
				addr = f.resume
			}
		}
		if t = home; t == nil {
			return list
		}
	}
}
