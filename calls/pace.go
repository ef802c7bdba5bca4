package calls

import (
	"slices"

	"github.com/backtrail/backtrail/pt"
	"github.com/backtrail/backtrail/trace"
)

// Moment is a point in a thread's run.
type Moment struct {
	// Time, in the nanoseconds of [trace.Trace.Time], is an estimate: the time
	// between two timestamps is spread over the instructions between them.
	// Stamp is the first of those two. Both are 0 without time.
	Time, Stamp uint64
	// Instructions is how many the thread has executed.
	Instructions uint64
}

// lap is the flow from one timestamp to the next.
type lap struct {
	tsc, stamp uint64
	first      uint64  // the thread's instructions before it
	pace       float64 // nanoseconds an instruction
}

// clock tells a thread's time. That takes the next timestamp, so the flow since
// the last one is held back.
type clock struct {
	laps []lap // from the one that is being followed to the one that is still open
	at   int   // the one that is being followed

	counted  uint64 // instructions, with those held
	away     bool   // at that point, tracing is off
	held     []*trace.Stretch
	heldRuns int

	paces     [8]float64 // of the latest laps that ran without a break
	pacesSeen int
}

const (
	// maxHeldRuns bounds memory where timestamps fail to come.
	maxHeldRuns = 4 << 20
	// defaultPace serves until a thread has shown its own.
	defaultPace = 0.5
)

func (c *clock) moment(instructions uint64) Moment {
	l := &c.laps[c.at]
	return Moment{l.stamp + uint64(int64(float64(int64(instructions-l.first))*l.pace)), l.stamp, instructions}
}

// usualPace is the fastest of late, since a thread may have been preempted in any lap.
func (c *clock) usualPace() float64 {
	if c.pacesSeen == 0 {
		return defaultPace
	}
	return slices.Min(c.paces[:min(c.pacesSeen, len(c.paces))])
}

// stamp closes the open lap. If the thread has left traced code, most of the
// time is likely to have passed there, so its instructions take only their usual share.
func (c *clock) stamp(tsc, time uint64) {
	const tellsPace = 100 // instructions
	l := &c.laps[len(c.laps)-1]
	time = max(time, l.stamp)
	if n := c.counted - l.first; n > 0 && l.stamp != 0 {
		if l.pace = float64(time-l.stamp) / float64(n); c.away {
			l.pace = min(l.pace, c.usualPace())
		} else if n >= tellsPace {
			c.paces[c.pacesSeen%len(c.paces)] = l.pace
			c.pacesSeen++
		}
	}
	c.laps = append(c.laps, lap{tsc: tsc, stamp: time, first: c.counted})
}

// pace follows as much of a thread's flow as has a timestamp after it.
func (f *Follower) pace(th *thread, s *trace.Stretch) {
	c := &th.clock
	c.laps, c.at = c.laps[:copy(c.laps, c.laps[c.at:])], 0
	done, last, lengths := uint32(0), -1, f.counter.Of(&s.Graph)
	for i := range s.Events {
		event := &s.Events[i]
		if event.TSC > c.laps[len(c.laps)-1].tsc {
			c.counted += lengths.Instructions(s.Runs[done:event.Index]...)
			time, _ := f.trace.Time(event.TSC)
			c.stamp(event.TSC, time)
			done, last = event.Index, i
		}
		if event.Kind == pt.Enable || event.Kind == pt.Disable || event.Kind == pt.Gap {
			c.away = event.Kind != pt.Enable
		}
	}
	c.counted += lengths.Instructions(s.Runs[done:]...)
	if last >= 0 {
		f.release(th)
		head, tail := s.Split(last + 1)
		f.follow(th, &head)
		s = &tail
	}
	if len(s.Runs)+len(s.Events) > 0 {
		c.held, c.heldRuns = append(c.held, s.Clone()), c.heldRuns+len(s.Runs)+len(s.Events)
	}
	if c.heldRuns > maxHeldRuns {
		f.release(th)
		c.laps[c.at].first = c.counted
	}
}

func (f *Follower) release(th *thread) {
	c := &th.clock
	for i, s := range c.held {
		f.follow(th, s)
		c.held[i] = nil
	}
	c.held, c.heldRuns = c.held[:0], 0
}
