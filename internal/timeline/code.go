package timeline

import (
	"slices"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/trace"
	"github.com/backtrail/backtrail/x86"
)

// Line is an instruction that a call ran itself, or a call that it made.
type Line struct {
	At uint64
	// Callee is nil for an instruction.
	Callee *Call

	Addr    uint64
	Mapping *image.Mapping
	Text    string
}

// Code returns at most limit lines of a call, from a place in it on or, if backward, up to that place.
// It also returns the places between which they ran.
func (x *Index) Code(call *Call, at uint64, backward bool, limit int) (lines []Line, from, to uint64, err error) {
	x.replaying.Lock()
	defer x.replaying.Unlock()
	at = min(max(at, call.Start), call.End)
	from, to = at, at
	visited := map[int]bool{}
	for len(lines) < limit && len(visited) < reach && (backward && from > call.Start || !backward && to < call.End) {
		if at = to; backward {
			at = from - 1
		}
		c, err := x.seek(call.Thread, at)
		if err != nil {
			return nil, 0, 0, err
		}
		visited[c.piece] = true
		line, ran := Line{At: at}, span{at, at + 1}
		if x.nodes.depth(c.moment().node) > call.Depth+1 {
			if line.Callee, err = c.call(call.Depth + 1); err != nil {
				return nil, 0, 0, err
			}
			line.At, ran = line.Callee.Start, span{line.Callee.Start, line.Callee.End}
		}
		lines, from, to = append(lines, line), min(from, ran.from), max(to, ran.to)
	}
	if backward {
		slices.Reverse(lines)
	}
	return lines, from, to, x.disassemble(call.Thread, lines)
}

// disassemble fills in the instructions among lines, which are in order.
func (x *Index) disassemble(t *Thread, lines []Line) error {
	var todo []*Line
	for i := range lines {
		if lines[i].Callee == nil {
			todo = append(todo, &lines[i])
		}
	}
	for len(todo) > 0 {
		p, before := &t.pieces[t.pieceAt(todo[0].At)], len(todo)
		at := p.start
		err := x.read(t, p, func(s *trace.Stretch) {
			for _, run := range s.Runs {
				for _, id := range s.Graph.Path(run) {
					block, here := s.Graph.Block(id), at
					if at += uint64(block.Count); len(todo) == 0 || todo[0].At >= at {
						continue
					}
					for addr, inst := range block.Instructions() {
						if len(todo) > 0 && todo[0].At == here {
							todo[0].Addr, todo[0].Mapping, todo[0].Text = addr, block.Mapping, inst.Text(addr, x86.Intel)
							todo = todo[1:]
						}
						here++
					}
				}
			}
		})
		if err != nil {
			return err
		}
		if len(todo) == before {
			return errChanged
		}
	}
	return nil
}
