package timeline

import (
	"cmp"
	"context"
	"math"
	"slices"

	"github.com/backtrail/backtrail/calls"
	"github.com/backtrail/backtrail/internal/remark"
	"github.com/backtrail/backtrail/internal/rewind"
	"github.com/backtrail/backtrail/pt"
	"github.com/backtrail/backtrail/trace"
)

// grain says how fine an index is.
type grain struct {
	sample uint64 // instructions between samples
	epoch  uint64 // the fewest instructions in an epoch
	// epochPerPath makes epochs long enough to pay for a look at every path.
	epochPerPath uint64
	knots        int // the most that all clocks have
}

// longWait is the time for which a wait gets a sample of its own.
const longWait = 20_000

// Build reads a trace, which must stay open for as long as the index is used. It tells
// advance how many more bytes it has read.
func Build(ctx context.Context, t *trace.Trace, advance func(bytes uint64)) (*Index, error) {
	// Beyond eight gigabytes of trace, samples get further apart instead of more.
	return build(ctx, t, advance, grain{sample: max(1<<14, t.Size()>>19), epoch: 1 << 21, epochPerPath: 128, knots: 1 << 22})
}

type builder struct {
	*Index
	grain
	sampler
	counter counter
	inside  rewind.Tracker

	threads map[*trace.Thread]*threadBuilder
	order   []*threadBuilder
	running *threadBuilder
	buffers map[*trace.Buffer]*bufferState

	stride     int    // runs between samples
	epochSize  uint64 // instructions in the open epoch
	pace       float64
	knotsAdded int
	tolerance  uint64
}

type bufferState struct {
	chunk   *chunk
	running *threadBuilder
	// visits holds the threads that have been in the chunk.
	visits map[*threadBuilder]*visit
	// early holds the gaps that have come before the buffer said who runs. They go to the first who does.
	early []pt.Cause
}

type visit struct {
	weight uint64 // so far
	piece  int    // the latest
}

type threadBuilder struct {
	*Thread
	inside rewind.Thread
	watcher
	timer
	buffer  *bufferState
	visit   *visit
	runs    int // since the last sample
	isKnown bool
}

func (t *threadBuilder) addGap(gap Gap) {
	if n := len(t.Gaps); n == 0 || t.Gaps[n-1] != gap {
		t.Gaps = append(t.Gaps, gap)
	}
}

func (t *threadBuilder) adoptGaps(buffer *bufferState) {
	for _, cause := range buffer.early {
		t.addGap(Gap{t.Instructions, cause})
	}
	buffer.early = nil
}

func build(ctx context.Context, t *trace.Trace, advance func(uint64), g grain) (*Index, error) {
	b := &builder{
		Index: &Index{trace: t, tracker: calls.NewTracker()}, grain: g, stride: 64, pace: 1,
		threads: map[*trace.Thread]*threadBuilder{}, buffers: map[*trace.Buffer]*bufferState{},
	}
	if t.Engine == "step" {
		b.pace = 10_000
	}
	b.inside = rewind.Attach(b.Index.tracker)
	b.sampler.tracker = b.inside
	b.Index.tracker.OnEvent = b.heed
	summary, err := t.ReadInterleaved(pt.Timed, func(s *trace.Stretch) error {
		b.add(s)
		advance(uint64(s.Bytes))
		return ctx.Err()
	})
	if err != nil {
		return nil, err
	}
	b.Summary = summary
	b.finish()
	return b.Index, nil
}

func (b *builder) add(s *trace.Stretch) {
	t := b.turnTo(s)
	_, start := t.inside.Top()
	events := countEvents(s.Events)
	runs, rest, done := s.Runs, s.Events, uint32(0)
	part := *s
	for len(runs) > 0 || len(rest) > 0 {
		n, k := min(len(runs), max(b.stride-t.runs, 1)), 0
		// Events at the end of a part go with it, so a piece never starts between a call and its arguments.
		for ; k < len(rest) && rest[k].Index-done <= uint32(n); k++ {
			rest[k].Index -= done
		}
		part.Runs, part.Events = runs[:n], rest[:k]
		runs, rest, done = runs[n:], rest[k:], done+uint32(n)
		b.follow(&part)
		if t.runs += n; t.runs >= b.stride {
			b.takeSample(t)
			b.adjustStride(t)
		}
	}
	_, t.Instructions = t.inside.Top()
	t.visit.weight += t.Instructions - start + events
	b.epochSize += t.Instructions - start
}

// follow gives the tracker a part of a stretch. It matches the values of probes only if someone listens.
func (b *builder) follow(s *trace.Stretch) {
	tracker := b.Index.tracker
	tracker.OnChange = nil
	for i := range s.Events {
		if event := &s.Events[i]; event.Kind == pt.Remark {
			if kind := remark.Header(s.Remark(event)[0]).Kind(); kind == remark.Arguments || kind == remark.Result {
				tracker.OnChange = func(*calls.Change) {}
				break
			}
		}
	}
	tracker.Add(s)
}

func (b *builder) takeSample(t *threadBuilder) {
	t.samples, t.runs = append(t.samples, b.sampler.sample(&t.watcher, t.inside)), 0
}

// adjustStride keeps samples the right number of instructions apart, however long runs are.
func (b *builder) adjustStride(t *threadBuilder) {
	last := t.samples[len(t.samples)-2:]
	switch distance := last[1].at - last[0].at; {
	case distance > b.grain.sample:
		b.stride = max(b.stride-b.stride/8-1, 1)
	case distance < b.grain.sample:
		b.stride += b.stride/8 + 1
	}
}

// turnTo makes a stretch's thread the running one, with a piece for the stretch.
func (b *builder) turnTo(s *trace.Stretch) *threadBuilder {
	t := b.threads[s.Thread]
	if t == nil {
		t = &threadBuilder{Thread: &Thread{Thread: s.Thread}, inside: b.inside.Thread(s.Thread)}
		b.threads[s.Thread], b.order = t, append(b.order, t)
	}
	if t != b.running {
		if b.running != nil {
			b.look(&b.running.watcher, b.running.inside)
		}
		b.running = t
		b.resume(&t.watcher)
	}
	buffer := b.buffers[s.Buffer]
	if buffer == nil {
		buffer = &bufferState{}
		b.buffers[s.Buffer] = buffer
	}
	if t.buffer != buffer || buffer.running != t {
		t.pause(t.Instructions)
	}
	t.buffer, buffer.running = buffer, t
	if t.isKnown = s.Space != nil; t.isKnown {
		t.adoptGaps(buffer)
	}
	if position, ok := s.Position(); ok || buffer.chunk == nil {
		if buffer.chunk != nil {
			buffer.chunk.to = position
		}
		buffer.chunk, buffer.visits = &chunk{from: position}, map[*threadBuilder]*visit{}
		if b.epochSize >= max(b.epoch, b.epochPerPath*uint64(b.inside.NumPaths())) {
			b.closeEpoch()
		}
	}
	if n := len(t.pieces); n == 0 || t.pieces[n-1].chunk != buffer.chunk || t.pieces[n-1].epoch != len(b.epochs) {
		b.startPiece(t)
	}
	return t
}

func (b *builder) startPiece(t *threadBuilder) {
	if t.visit = t.buffer.visits[t]; t.visit == nil {
		t.visit = &visit{}
		t.buffer.visits[t] = t.visit
	} else {
		earlier := &t.pieces[t.visit.piece]
		earlier.size, earlier.limited = t.visit.weight-earlier.skip, true
	}
	t.visit.piece = len(t.pieces)
	t.pieces = append(t.pieces, piece{
		chunk: t.buffer.chunk, skip: t.visit.weight, mark: t.inside.Mark(), start: t.Instructions, sample: len(t.samples), epoch: len(b.epochs),
	})
	b.takeSample(t)
}

func (b *builder) closeEpoch() {
	b.epochs, b.epochSize = append(b.epochs, b.counter.gains(b.inside)), 0
}

// heed notes the time and the gaps of the running thread.
func (b *builder) heed(event *pt.Event) {
	t := b.running
	_, at := t.inside.Top()
	if event.Kind == pt.Enable {
		t.off = false
	}
	if event.TSC != 0 && !t.off {
		time, ok := b.trace.Time(event.TSC)
		if b.Unit = Nanoseconds; !ok {
			time, b.Unit = event.TSC, Ticks
		}
		known := len(t.timer.clock)
		if t.note(at, time, &b.pace) >= longWait && at > t.samples[len(t.samples)-1].at {
			b.takeSample(t)
		}
		if b.knotsAdded += len(t.timer.clock) - known; b.knotsAdded > b.knots {
			b.thinClocks()
		}
	}
	if event.Kind == pt.Gap && t.isKnown {
		t.addGap(Gap{at, event.Cause})
	} else if event.Kind == pt.Gap && !slices.Contains(t.buffer.early, event.Cause) {
		t.buffer.early = append(t.buffer.early, event.Cause)
	}
	if event.Kind == pt.Gap || event.Kind == pt.Disable {
		t.off = true
		t.pause(at)
	}
}

func (b *builder) thinClocks() {
	// A thread keeps its first and last knot whatever the tolerance.
	for b.knotsAdded > b.knots/2 && b.tolerance < math.MaxUint64/2 {
		b.tolerance, b.knotsAdded = max(2*b.tolerance, 16), 0
		for _, t := range b.order {
			t.timer.clock = t.thin(b.tolerance)
			b.knotsAdded += max(len(t.timer.clock)-2, 0)
		}
	}
}

func (b *builder) finish() {
	b.closeEpoch()
	b.Index.tracker.OnEvent = nil
	b.Crashes = b.inside.Crashes(b.trace).([]calls.Crash)
	b.nodes, b.Functions = numberNodes(b.inside)
	if b.running != nil {
		b.look(&b.running.watcher, b.running.inside)
	}
	for _, buffer := range b.trace.Buffers {
		if state := b.buffers[buffer]; state != nil {
			state.running.adoptGaps(state)
		}
	}
	for _, t := range b.order {
		b.resume(&t.watcher)
		b.takeSample(t)
		b.switches = b.switches || t.inside.Switches() > 0
		t.Thread.clock = t.finish(t.Instructions, b.pace)
		if b.settle(t.Thread); t.Instructions > 0 || len(t.Gaps) > 0 {
			b.Threads = append(b.Threads, t.Thread)
		}
	}
	b.settleClocks()
	slices.SortStableFunc(b.Threads, func(a, b *Thread) int {
		if len(a.clock) == 0 || len(b.clock) == 0 {
			return 0
		}
		return cmp.Compare(a.clock[0].time, b.clock[0].time)
	})
}

// settle turns the paths in a thread's samples into nodes, and sums up its pieces.
func (b *builder) settle(t *Thread) {
	for i := range t.samples {
		m := &t.samples[i]
		*m = b.nodes.moment(m.at, rewind.PathID(m.node), rewind.PathID(m.link), rewind.Join)
		t.Depth = max(t.Depth, b.nodes.depth(m.node))
	}
	for i := range t.pieces {
		p, samples := &t.pieces[i], t.samplesOf(i)
		p.end, p.floor = samples[len(samples)-1].at, math.MaxInt
		for _, m := range samples[1:] {
			p.floor = min(p.floor, m.kept())
		}
	}
}

// settleClocks counts time from the start, and gives every thread a clock or none.
func (b *builder) settleClocks() {
	first, last := uint64(math.MaxUint64), uint64(0)
	for _, t := range b.Threads {
		if len(t.clock) > 0 {
			first, last = min(first, t.clock[0].time), max(last, t.clock[len(t.clock)-1].time)
		}
	}
	switch {
	case first >= last:
		b.Unit = NoTime
	case !b.trace.StretchesTime(): // or time counts from the start already
		b.Origin = first
	}
	for _, t := range b.Threads {
		switch {
		case b.Unit == NoTime:
			t.clock = nil
		case len(t.clock) == 0:
			t.clock = clock{{0, first}, {t.Instructions, first}}
		}
		for i := range t.clock {
			t.clock[i].time -= b.Origin
		}
	}
}
