package diff

import (
	"cmp"
	"errors"
	"iter"
	"maps"
	"slices"

	"github.com/backtrail/backtrail/internal/reach"
	"github.com/backtrail/backtrail/pt"
	"github.com/backtrail/backtrail/trace"
)

// maxSuspects is how many threads that part are looked at closely, to find the first.
const maxSuspects = 16

// suspect is a thread whose two paths part between two milestones.
type suspect struct {
	number  string
	threads [2]*trace.Thread
	start   uint64 // the position of the windows in the paths
	tsc     uint64
	windows [2]window
	shared  int // steps at the start of the windows
}

// window is the steps of a path from just before a milestone up to the next.
type window struct {
	steps []timedStep
	size  int // that steps will have
	// How far the thread has been read.
	position, instructions, tsc uint64
}

type timedStep struct {
	step
	instructions, tsc uint64 // that the thread had come to before it
}

var errEnough = errors.New("the rest of the trace is not needed")

// findParting returns where the paths first part, or nil.
func (c *comparison) findParting() (*Parting, error) {
	suspects := c.suspects()
	if len(suspects) == 0 {
		return nil, nil
	}
	count := len(suspects)
	suspects = suspects[:min(count, maxSuspects)]
	for side := range c.runs {
		if err := c.readWindows(side, suspects); err != nil {
			return nil, err
		}
	}
	for _, s := range suspects {
		a, b := s.windows[0].steps, s.windows[1].steps
		for s.shared < min(len(a), len(b)) && a[s.shared].value == b[s.shared].value {
			s.shared++
		}
		if len(a) > 0 {
			s.tsc = a[max(s.shared-1, 0)].tsc
		}
	}
	first := slices.MinFunc(suspects, func(a, b *suspect) int { return cmp.Compare(a.tsc, b.tsc) })
	p := &Parting{Thread: first.number, ThreadName: name(first.threads[0].Name), OtherThreads: count - 1, Stack: []Place{}}
	for side, w := range first.windows {
		if first.shared < len(w.steps) {
			next := c.runs[side].place(w.steps[first.shared].mapping, w.steps[first.shared].addr, false)
			p.Next[side] = &next
		}
	}
	if first.shared > 0 {
		return p, c.runs[0].readStack(p, first.threads[0], first.windows[0].steps[first.shared-1].instructions)
	}
	return p, nil
}

// suspects returns the threads whose paths differ, the earliest first.
func (c *comparison) suspects() (all []*suspect) {
	a, b := c.runs[0], c.runs[1]
	for _, number := range slices.Sorted(maps.Keys(a.threads)) {
		s := &suspect{number: number, threads: [2]*trace.Thread{a.threads[number], b.threads[number]}}
		if s.threads[1] == nil {
			continue
		}
		paths := [2]*path{a.paths[s.threads[0]], b.paths[s.threads[1]]}
		if index, differ := lastShared(paths[0], paths[1]); differ {
			reached := uint64(index) * milestoneSteps
			s.start, s.tsc = max(reached, 1)-1, paths[0].milestones[index].tsc
			for side, p := range paths {
				s.windows[side].size = int(min(p.steps, reached+milestoneSteps) - s.start)
			}
			all = append(all, s)
		}
	}
	slices.SortStableFunc(all, func(a, b *suspect) int { return cmp.Compare(a.tsc, b.tsc) })
	return all
}

// readWindows reads a run as far as it takes to fill the suspects' windows.
func (c *comparison) readWindows(side int, suspects []*suspect) error {
	open := map[*trace.Thread]*suspect{}
	for _, s := range suspects {
		if s.windows[side].size > 0 {
			open[s.threads[side]] = s
		}
	}
	w := c.newWalker(side)
	_, err := reach.Read(c.runs[side].Trace, c.Filter, pt.Flow, func(stretch *trace.Stretch, pieces iter.Seq[reach.Piece]) error {
		if s := open[stretch.Thread]; s != nil && s.windows[side].fill(w.slot(&stretch.Graph), pieces, s.start) {
			delete(open, stretch.Thread)
		}
		if len(open) == 0 {
			return errEnough
		}
		return nil
	})
	return unlessEnough(err)
}

func unlessEnough(err error) error {
	if errors.Is(err, errEnough) {
		return nil
	}
	return err
}

// fill takes the steps from a position on, and reports whether it has all.
func (w *window) fill(slot *walkerSlot, pieces iter.Seq[reach.Piece], start uint64) bool {
	for piece := range pieces {
		if piece.Event != nil {
			w.tsc = max(w.tsc, piece.Event.TSC)
		} else if piece.Block != nil {
			w.addBlock(slot, piece, start)
		}
		for _, run := range piece.Runs {
			switch t := slot.term(run); {
			case piece.Hidden:
				w.instructions += uint64(t.instructions)
			case w.position+uint64(t.steps) <= start:
				w.position, w.instructions = w.position+uint64(t.steps), w.instructions+uint64(t.instructions)
			default:
				for _, id := range slot.graph.Path(run) {
					w.addBlock(slot, reach.Piece{ID: id, Block: slot.graph.Block(id)}, start)
				}
			}
		}
	}
	return len(w.steps) == w.size
}

func (w *window) addBlock(slot *walkerSlot, piece reach.Piece, start uint64) {
	if !piece.Hidden {
		for _, step := range slot.steps(piece.ID, piece.Block) {
			if w.position++; w.position > start && len(w.steps) < w.size {
				w.steps = append(w.steps, timedStep{step, w.instructions + uint64(step.index), w.tsc})
			}
		}
	}
	w.instructions += uint64(piece.Block.Count)
}
