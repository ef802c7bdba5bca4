package trace

import (
	"math"
	"math/bits"
	"sort"

	"github.com/backtrail/backtrail/pt"
)

// contextOf returns the function that tells the decoder what ran in a buffer.
func (t *Trace) contextOf(buffer *Buffer, h *history) func(pt.Moment) pt.Context {
	return t.contextBy(buffer, h.scheduleOf(buffer), h)
}

func (t *Trace) contextBy(buffer *Buffer, s *schedule, h *history) func(pt.Moment) pt.Context {
	buffer.born, buffer.schedule = s.slots[0].start, h.cpus[buffer.CPU]
	first := len(t.turns)
	timelines := make([]*spaces, len(s.slots))
	for i, slot := range s.slots {
		t.turns = append(t.turns, slot.turn)
		timelines[i] = h.process(slot.thread.PID)
	}
	return func(now pt.Moment) pt.Context {
		time, ok := t.Time(now.TSC)
		if !ok {
			time = math.MaxUint64 // without a clock, the final state is the best there is
		}
		i := max(sort.Search(len(s.slots), func(i int) bool { return s.slots[i].since > time })-1, 0)
		context := pt.Context{Space: timelines[i].At(max(time, s.slots[i].start)), Thread: first + i}
		if s.complete && i+1 < len(s.slots) {
			context.Until = t.tscAt(s.slots[i+1].since)
		}
		return context
	}
}

// scheduleOf lists the threads that a buffer holds. There is at least one.
func (h *history) scheduleOf(buffer *Buffer) *schedule {
	if s := h.cpus[buffer.CPU]; s != nil {
		return s
	}
	tid := buffer.TID
	// A CPU with no records of its own can only have run the only thread.
	if tid < 0 && len(h.threads) == 1 {
		for tid = range h.threads {
			break
		}
	}
	return scheduleOfLives(tid, h.threads[tid])
}

// scheduleOfLives lists the threads that have had an ID one after another.
func scheduleOfLives(tid int32, lives []*Thread) *schedule {
	s := &schedule{}
	for _, thread := range lives {
		s.add(thread, thread.born)
	}
	if len(s.slots) == 0 {
		s.add(&Thread{PID: tid, TID: tid}, 0)
	}
	return s
}

// tscAt returns the first counter value that is not before a time, or 0.
func (t *Trace) tscAt(time uint64) uint64 {
	high, low := bits.Mul64(time-t.clock.Zero+1, 1<<(t.clock.Shift&63))
	if high >= t.clock.Mult {
		return 0
	}
	tsc, _ := bits.Div64(high, low, t.clock.Mult)
	return tsc
}
