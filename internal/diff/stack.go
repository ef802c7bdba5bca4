package diff

import (
	"slices"

	"github.com/backtrail/backtrail/calls"
	"github.com/backtrail/backtrail/internal/tally"
	"github.com/backtrail/backtrail/pt"
	"github.com/backtrail/backtrail/trace"
	"github.com/backtrail/backtrail/x86"
)

// readStack follows the run's calls until a thread has executed some instructions, and describes the next.
func (r *run) readStack(p *Parting, thread *trace.Thread, instructions uint64) error {
	tracker := calls.NewTracker()
	var counter tally.Counter
	_, err := r.ReadInterleaved(pt.Flow, func(stretch *trace.Stretch) error {
		if stretch.Thread == thread {
			lengths := counter.Of(&stretch.Graph)
			for i, run := range stretch.Runs {
				if n := lengths.Instructions(run); n <= instructions {
					instructions -= n
					continue
				}
				// The tracker goes as far into a long run as it can.
				var done []pt.RunID
				for _, run = range stretch.Graph.Parts(run) {
					if lengths.Instructions(run) > instructions {
						break
					}
					done, instructions = append(done, run), instructions-lengths.Instructions(run)
				}
				r.describe(p, callersBefore(tracker, stretch, i, done, run), &stretch.Graph, run, instructions)
				return errEnough
			}
		}
		tracker.Add(stretch)
		return nil
	})
	return unlessEnough(err)
}

// callersBefore returns the thread's callers, outermost first, where the run next
// starts. That is after a stretch's runs up to index, and then some more.
func callersBefore(tracker *calls.Tracker, stretch *trace.Stretch, index int, more []pt.RunID, next pt.RunID) []calls.Place {
	head := *stretch
	head.Runs = slices.Concat(stretch.Runs[:index], more)
	head.Events = slices.DeleteFunc(slices.Clone(stretch.Events), func(e pt.Event) bool { return int(e.Index) > index })
	// An interrupt lets the tracker know where the last branch went.
	start := stretch.Graph.Block(stretch.Graph.Path(next)[0]).Addr
	head.Events = append(head.Events, pt.Event{Kind: pt.Interrupt, IP: start, Index: uint32(len(head.Runs))})
	tracker.Add(&head)
	return tracker.Callers(stretch.Thread)
}

// describe follows a run from its start, where the callers are known, to one of its instructions.
func (r *run) describe(p *Parting, callers []calls.Place, g *pt.Graph, run pt.RunID, index uint64) {
	var called []int // how many callers there were before each call that is under way
	var previous *pt.Block
	for _, id := range g.Path(run) {
		b := g.Block(id)
		if previous != nil && isTailCall(previous, b) {
			callers = append(callers, calls.Place{Addr: previous.End(), Mapping: previous.Mapping})
		}
		previous = b
		if index < uint64(b.Count) {
			for addr, inst := range b.Instructions() {
				if index == 0 {
					p.Stack, p.Instruction = append(p.Stack, r.place(b.Mapping, addr, false)), inst.Text(addr-b.Mapping.Bias(), x86.Intel)
					break
				}
				index--
			}
			break
		}
		if index -= uint64(b.Count); b.Calls() {
			called, callers = append(called, len(callers)), append(callers, calls.Place{Addr: b.End(), Mapping: b.Mapping})
		} else if n := len(called) - 1; b.Exit == pt.ExitReturn && n >= 0 {
			called, callers = called[:n], callers[:called[n]]
		} else if b.Exit == pt.ExitReturn && len(callers) > 0 {
			callers = callers[:len(callers)-1]
		}
	}
	for _, caller := range slices.Backward(callers) {
		if caller.Mapping != nil {
			p.Stack = append(p.Stack, r.place(caller.Mapping, caller.Addr, true))
		} else if f := caller.Function; f != nil {
			p.Stack = append(p.Stack, Place{Function: name(f.Name()), Module: name(f.Module.Name())})
		}
	}
}

// isTailCall reports whether a block jumps to the start of another function.
func isTailCall(from, to *pt.Block) bool {
	if from.Op != x86.OpJmp && from.Op != x86.OpJcc {
		return false
	}
	caller := calls.FunctionAt(from.Mapping.Module, from.Last()-from.Mapping.Bias())
	callee := calls.FunctionAt(to.Mapping.Module, to.Addr-to.Mapping.Bias())
	return caller != nil && callee != nil && *caller != *callee && callee.Addr == to.Addr-to.Mapping.Bias()
}
