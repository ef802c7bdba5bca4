package timeline

import (
	"sort"
)

// clock says when a thread was at each place. Between two knots, time is spread evenly over the
// instructions. Two knots at one place are a wait: in the kernel, off the CPU, or in a gap.
type clock []knot

type knot struct{ at, time uint64 }

// add appends a knot, unless it tells nothing new. Time never goes back.
func (c *clock) add(at, time uint64) {
	list, n := *c, len(*c)
	if n > 0 {
		if time = max(time, list[n-1].time); list[n-1] == (knot{at, time}) {
			return
		}
	}
	if n > 1 && list[n-2].at == at {
		list[n-1].time = time
		return
	}
	*c = append(*c, knot{at, time})
}

// thin drops the knots without which no time is off by more than tolerance.
func (c clock) thin(tolerance uint64) clock {
	if len(c) < 3 {
		return c
	}
	kept := c[:1]
	for i := 1; i < len(c); i++ {
		if i == len(c)-1 || c[i+1].time-kept[len(kept)-1].time > tolerance {
			kept = append(kept, c[i])
		}
	}
	return kept
}

// place is the inverse of a [ruler].
func (c clock) place(time float64) float64 {
	i := sort.Search(len(c), func(i int) bool { return float64(c[i].time) > time })
	switch {
	case i == 0:
		return 0
	case i == len(c):
		return float64(c[i-1].at)
	}
	a, b := c[i-1], c[i]
	// The margin keeps rounding from turning the time of a place into the place before.
	const margin = 1e-3
	return float64(a.at) + float64(b.at-a.at)*(time-float64(a.time))/float64(b.time-a.time) + margin
}

// ruler turns places into points on an axis. It is quickest when asked in order.
type ruler struct {
	clock clock // nil for the axis of instructions
	next  int   // the first knot beyond the place last asked for
}

func (t *Thread) ruler(axis Axis) ruler {
	if axis == Time {
		return ruler{clock: t.clock}
	}
	return ruler{}
}

// after returns the point at which the thread leaves a place.
func (r *ruler) after(at uint64) float64 {
	c := r.clock
	if len(c) == 0 {
		return float64(at)
	}
	const near = 4
	if r.next > 0 && c[r.next-1].at > at || r.next+near < len(c) && c[r.next+near].at <= at {
		r.next = sort.Search(len(c), func(i int) bool { return c[i].at > at })
	}
	for r.next < len(c) && c[r.next].at <= at {
		r.next++
	}
	switch r.next {
	case 0:
		return float64(c[0].time)
	case len(c):
		return float64(c[len(c)-1].time)
	}
	a, b := c[r.next-1], c[r.next]
	return float64(a.time) + float64(b.time-a.time)*float64(at-a.at)/float64(b.at-a.at)
}

// before returns the point at which the thread comes to a place.
func (r *ruler) before(at uint64) float64 {
	x := r.after(at)
	if r.next > 1 && r.clock[r.next-2].at == at {
		return float64(r.clock[r.next-2].time)
	}
	return x
}

// timer builds a thread's clock.
type timer struct {
	clock
	off      bool // tracing has stopped, so times are not the thread's
	paused   bool // it has stopped at pausedAt, and no time has come since
	pausedAt uint64
}

func (t *timer) pause(at uint64) {
	if !t.paused {
		t.paused, t.pausedAt = true, at
	}
}

// note takes the time that the trace gives at a place, and returns how long the thread has
// waited. pace estimates the time of an instruction: it tells running from waiting where the trace doesn't.
func (t *timer) note(at, time uint64, pace *float64) (waited uint64) {
	paused, n := t.paused, len(t.clock)
	if t.paused = false; n == 0 {
		t.add(0, time-min(time, uint64(float64(at)**pace)))
		t.add(at, time)
		return 0
	}
	last := t.clock[n-1]
	if time <= last.time {
		return 0
	}
	if paused {
		stopped := min(last.time+uint64(float64(t.pausedAt-last.at)**pace), time)
		resumed := max(stopped, time-min(time, uint64(float64(at-t.pausedAt)**pace)))
		t.add(t.pausedAt, stopped)
		t.add(t.pausedAt, resumed)
		waited = resumed - stopped
	} else if at > last.at {
		// An interval may hide a preemption, so the pace rises only slowly.
		const rise, least = 1.25, 0.05
		*pace = max(min(float64(time-last.time)/float64(at-last.at), *pace*rise), least)
	}
	t.add(at, time)
	return waited
}

// finish carries the clock on to the thread's end.
func (t *timer) finish(end uint64, pace float64) clock {
	if n := len(t.clock); n > 0 && t.clock[n-1].at < end {
		t.add(end, t.clock[n-1].time+uint64(float64(end-t.clock[n-1].at)*pace))
	}
	return t.clock
}
