package trace

import "container/heap"

// pausedCursors is a heap, with the earliest move first.
type pausedCursors []*cursor

func (p pausedCursors) Len() int           { return len(p) }
func (p pausedCursors) Less(i, j int) bool { return p[i].move < p[j].move }
func (p pausedCursors) Swap(i, j int)      { p[i], p[j] = p[j], p[i] }
func (p *pausedCursors) Push(c any)        { *p = append(*p, c.(*cursor)) }

func (p *pausedCursors) Pop() any {
	n := len(*p) - 1
	last := (*p)[n]
	(*p)[n], *p = nil, (*p)[:n]
	return last
}

// fewThreads is how many may each decode far ahead of their turn.
const fewThreads = 4

func (r *reading) readInterleaved(plan [][]extent) error {
	for _, extents := range plan {
		c := newCursor(r.decoder, extents)
		c.move = max(r.tscAt(extents[0].buffer.born), 1)
		if len(plan) > fewThreads {
			c.reader.ReadAhead = 1
		}
		heap.Push(&r.paused, c)
	}
	defer func() {
		for _, c := range r.paused {
			c.close()
		}
	}()
	return r.resumePaused(forever)
}

// resumePaused takes all threads through their moves up to a TSC.
func (r *reading) resumePaused(until uint64) error {
	for len(r.paused) > 0 && r.paused[0].move <= until {
		if err := r.run(heap.Pop(&r.paused).(*cursor), until); err != nil {
			return err
		}
	}
	return nil
}

// run follows a cursor to its end, or pauses it at a move that is later than
// until or than another cursor's.
func (r *reading) run(c *cursor, until uint64) error {
	if len(r.paused) > 0 {
		until = min(until, r.paused[0].move)
	}
	for steps := 0; ; steps++ {
		more, err := r.step(c, until)
		if !more {
			if !c.open {
				c.close()
			}
			return err
		}
		if c.move != 0 {
			heap.Push(&r.paused, c)
			return nil
		}
		if steps == longTurn && c.reader != nil {
			c.reader.ReadAhead = max(c.reader.ReadAhead, r.decoder.ReadAhead())
		}
	}
}

// longTurn is the number of stretches that shows a thread to be worth decoding in parallel.
const longTurn = 32
