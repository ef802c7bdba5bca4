package perfetto

import (
	"github.com/backtrail/backtrail/calls"
	"github.com/backtrail/backtrail/pt"
	"github.com/backtrail/backtrail/trace"
)

// A reader hands each thread its changes and events.
type reader struct {
	*exporter
	thread  *thread
	stretch *trace.Stretch
	since   uint32 // the first of the stretch's runs after the last break in its flow
}

// readAll is the quick way, for when every call counts.
func (r *reader) readAll() (*trace.Summary, error) {
	tracker := calls.NewTracker()
	tracker.OnChange = func(c *calls.Change) { r.thread.onChange(c, c.Instructions) }
	tracker.OnEvent = func(event *pt.Event) { r.onEvent(event, tracker.Instructions(r.stretch.Thread), true) }
	return r.trace.ReadInterleaved(pt.Timed, func(s *trace.Stretch) error {
		r.begin(s, tracker.Instructions(s.Thread))
		tracker.Add(s)
		return r.end(tracker.Instructions(s.Thread))
	})
}

func (r *reader) readFiltered(filter calls.Filter) (*trace.Summary, error) {
	follower, err := calls.NewFollower(r.trace, filter)
	if err != nil {
		return nil, err
	}
	instructions := func() uint64 {
		_, now := follower.Now()
		return now.Instructions
	}
	follower.OnStretch = func(s *trace.Stretch) { r.begin(s, instructions()) }
	follower.OnChange = func(c *calls.Change) {
		// It would lie within the callers that are found later.
		if c.Function.Module != nil || c.Function.Symbol != calls.IncompleteName {
			r.thread.onChange(c, instructions())
		}
	}
	follower.OnEvent = func(_ *trace.Stretch, event *pt.Event) { r.onEvent(event, instructions(), follower.Shows()) }
	follower.OnShown = func(s *trace.Stretch, _ []calls.Range) {
		if !s.Outside {
			if err := r.end(instructions()); err != nil {
				follower.Stop(err)
			}
		} else if th := r.threads[s.Thread]; th != nil && th.isInside {
			th.pause()
		}
	}
	return follower.Read()
}

func (r *reader) begin(s *trace.Stretch, instructions uint64) {
	th := r.threadOf(s.Thread)
	if !th.isInside {
		th.isInside, th.mayAdopt, th.stack = true, true, 0
		th.instructions, th.counted, th.last = instructions, instructions, instructions
	}
	th.brief = uint64(float64(min(r.store.cutoff.shortest(), 1<<40)) / th.usualRate())
	r.thread, r.stretch, r.since = th, s, 0
}

func (r *reader) onEvent(event *pt.Event, instructions uint64, isShown bool) {
	r.thread.onEvent(event, r.stretch, r.stretch.Runs[r.since:event.Index], instructions, isShown)
	if event.Kind != pt.Tick && event.Kind != pt.Note && event.Kind != pt.Remark {
		r.since = event.Index
	}
}

func (r *reader) end(instructions uint64) error {
	th := r.thread
	if th.hasRun(instructions); !r.timed || len(th.waiting) > maxWaiting {
		th.carryOn(instructions)
	}
	th.rest()
	return r.tidy()
}

func (th *thread) onChange(c *calls.Change, instructions uint64) {
	if c.Kind == calls.Join && c.Borrowed < 0 {
		return // of a goroutine that another thread runs by now
	}
	if c.Kind == calls.Return && th.endsBriefCall(c, instructions) {
		th.waiting = th.waiting[:len(th.waiting)-1]
		th.slices++
		return
	}
	th.waiting = append(th.waiting, step{})
	s := &th.waiting[len(th.waiting)-1]
	s.kind, s.function, s.instructions = stepKind(c.Kind), c.Function, instructions
	s.stack, s.depth, s.guest = int32(c.Stack), int32(c.Depth), int32(c.Borrowed)
	switch {
	case c.Probe != nil && c.Kind == calls.Return:
		s.remark = &remark{annotations: annotateValues(nil, "result", c.Values), worth: telling}
	case c.Probe != nil:
		s.remark = &remark{annotations: annotateValues(nil, "arg", c.Values), worth: telling}
	case c.Outer:
		s.kind = finds
	}
}

// endsBriefCall reports whether a return ends the last step's call, too soon for that
// to be kept. Nearly all calls of a large trace go no further than this.
func (th *thread) endsBriefCall(c *calls.Change, instructions uint64) bool {
	n := len(th.waiting) - 1
	if n < 0 {
		return false
	}
	call := &th.waiting[n]
	return instructions-call.instructions < th.brief && call.kind == enters && call.remark == nil && c.Probe == nil &&
		call.depth == int32(c.Depth) && call.stack == int32(c.Stack)
}
