package timeline

import (
	"errors"
	"sort"

	"github.com/backtrail/backtrail/internal/rewind"
)

// Call is a function's stay on a thread's stack.
type Call struct {
	Thread          *Thread
	Function, Depth int
	Start, End      uint64
	Began, Ended    Bound
	// Arguments and Results are nil unless a probe logged them.
	Arguments, Results []string

	node nodeID
}

// Bound says how a call began or ended.
type Bound string

// The ways to begin and end.
const (
	Seen     Bound = "seen"   // by a call, or by a return, tail call or unwinding
	Unseen   Bound = "unseen" // outside the trace
	Switched Bound = "switch" // the thread came from another stack, or went to one
)

// ErrNoCall means that the stack is not as deep as that.
var ErrNoCall = errors.New("there is no call there")

// Extent returns where a call begins and ends on an axis.
func (c *Call) Extent(axis Axis) (from, to float64) {
	r := c.Thread.ruler(axis)
	return r.after(c.Start), r.after(c.End)
}

// Stack returns the functions of a call and of its nearest callers, innermost first.
func (x *Index) Stack(c *Call, limit int) (functions []int) {
	for id := c.node; id != 0 && len(functions) < limit; id = x.nodes.all[id].parent {
		functions = append(functions, int(x.nodes.all[id].function))
	}
	return functions
}

// cursor is a moment in a thread.
type cursor struct {
	x      *Index
	thread *Thread
	piece  int
	*detail
	i int
}

func (c *cursor) moment() *moment { return &c.moments[c.i] }

func (c *cursor) load(piece int) (err error) {
	c.piece = piece
	c.detail, err = c.x.detailOf(c.thread, piece)
	return err
}

// seek returns the moment in which the instruction after a place runs.
func (x *Index) seek(t *Thread, at uint64) (cursor, error) {
	c := cursor{x: x, thread: t}
	if err := c.load(t.pieceAt(at)); err != nil {
		return c, err
	}
	c.i = sort.Search(len(c.moments), func(i int) bool { return c.moments[i].at > at }) - 1
	return c, nil
}

// toStart goes back to the moment at which the call at a depth began. It reports false if that is before the trace.
func (c *cursor) toStart(depth int) (bool, error) {
	for {
		for ; c.i > 0; c.i-- {
			if c.moment().kept() <= depth {
				return true, nil
			}
		}
		piece := c.piece - 1
		for piece >= 0 && c.thread.pieces[piece].floor > depth {
			piece--
		}
		if piece < 0 {
			return false, nil
		}
		if err := c.load(piece); err != nil {
			return false, err
		}
		c.i = len(c.moments) - 1
	}
}

// toEnd goes on to the first moment, from this one on, that ends the call at a depth. It reports false if none does.
func (c *cursor) toEnd(depth int) (bool, error) {
	for {
		for ; c.i < len(c.moments); c.i++ {
			if c.i > 0 && c.moment().kept() <= depth {
				return true, nil
			}
		}
		piece := c.piece + 1
		for piece < len(c.thread.pieces) && c.thread.pieces[piece].floor > depth {
			piece++
		}
		if piece == len(c.thread.pieces) {
			return false, nil
		}
		if err := c.load(piece); err != nil {
			return false, err
		}
		c.i = 1
	}
}

func (c *cursor) logged(results bool, depth int) []string {
	first := sort.Search(len(c.values), func(i int) bool { return c.values[i].moment >= c.i })
	for _, v := range c.values[first:] {
		if v.moment > c.i {
			break
		}
		if v.results == results && v.depth == depth+1 {
			return v.list
		}
	}
	return nil
}

// Innermost is the depth that asks for the top of the stack.
const Innermost = -1

// CallAt returns the call that has depth callers when a thread is at a place.
func (x *Index) CallAt(t *Thread, at uint64, depth int) (*Call, error) {
	x.replaying.Lock()
	defer x.replaying.Unlock()
	c, err := x.seek(t, at)
	if err != nil {
		return nil, err
	}
	return c.call(depth)
}

func (c cursor) call(depth int) (*Call, error) {
	nodes, stack := &c.x.nodes, c.moment().node
	if depth == Innermost {
		depth = nodes.depth(stack) - 1
	}
	if depth < 0 || depth >= nodes.depth(stack) {
		return nil, ErrNoCall
	}
	call := &Call{Thread: c.thread, Depth: depth, End: c.thread.Instructions, Began: Unseen, Ended: Unseen, node: nodes.ancestor(stack, depth+1)}
	call.Function = int(nodes.all[call.node].function)
	start := c
	found, err := start.toStart(depth)
	if err != nil {
		return nil, err
	}
	if found {
		m := start.moment()
		call.Start, call.Arguments = m.at, start.logged(false, depth)
		if m.kind() == rewind.Call {
			call.Began = Seen
		} else if m.kind() == rewind.Switch {
			call.Began = Switched
		}
	}
	c.i++
	if found, err = c.toEnd(depth); found {
		m := c.moment()
		if call.End, call.Ended, call.Results = m.at, Seen, c.logged(true, depth); m.kind() == rewind.Switch {
			call.Ended = Switched
		}
	}
	return call, err
}

// reach is how many pieces a walk through one function's own code may decode.
const reach = 24

// Neighbour returns the nearest call at a depth from a place on or, if backward, before it.
// It gives up after a long way without one.
func (x *Index) Neighbour(t *Thread, at uint64, depth int, backward bool) (*Call, error) {
	x.replaying.Lock()
	defer x.replaying.Unlock()
	step := 1
	if backward {
		if at == 0 {
			return nil, ErrNoCall
		}
		at, step = at-1, -1
	} else if at >= t.Instructions {
		return nil, ErrNoCall
	}
	c, err := x.seek(t, at)
	for n := 0; err == nil && n < reach; n++ {
		for ; c.i >= 0 && c.i < len(c.moments); c.i += step {
			if hasLength := c.i+1 == len(c.moments) || c.moments[c.i+1].at > c.moment().at; hasLength && x.nodes.depth(c.moment().node) > depth {
				return c.call(depth)
			}
		}
		if next := c.piece + step; next < 0 || next == len(t.pieces) {
			break
		} else if err = c.load(next); err == nil && backward {
			c.i = len(c.moments) - 1
		} else {
			c.i = 0
		}
	}
	if err != nil {
		return nil, err
	}
	return nil, ErrNoCall
}
