package pt

import "sync"

// The most that a batch holds, but for some ticks. It should stay in a core's cache.
const (
	batchRuns   = 16 << 10
	batchEvents = 2 << 10
)

var batchPool = sync.Pool{New: func() any {
	return &Batch{Runs: make([]RunID, 0, batchRuns)}
}}

func newBatch() *Batch {
	b := batchPool.Get().(*Batch)
	*b = Batch{Runs: b.Runs[:0], Events: b.Events[:0], Contexts: b.Contexts[:0], words: b.words[:0]}
	return b
}

func (f *follower) emitRun(run RunID) {
	if len(f.batch.Runs) == batchRuns {
		f.makeRoom()
	}
	f.batch.Runs = append(f.batch.Runs, run)
}

// makeRoom empties the batch's runs.
func (f *follower) makeRoom() {
	if f.config.Detail == Counts {
		f.fold()
	} else {
		f.flush()
	}
}

// lastBlock returns the block that executed last, or an empty one.
func (f *follower) lastBlock() *Block {
	if len(f.batch.Runs) == 0 {
		return &f.flushed
	}
	path := f.graph.Path(f.batch.Runs[len(f.batch.Runs)-1])
	return f.graph.Block(path[len(path)-1])
}

func (f *follower) fold() {
	f.flushed = *f.lastBlock()
	f.batch.Totals.Add(f.graph.count(f.batch.Runs))
	f.batch.Runs = f.batch.Runs[:0]
}

// flush hands the batch over and starts another.
func (f *follower) flush() {
	b := f.batch
	f.flushed = *f.lastBlock()
	if f.config.Detail == Counts {
		f.fold()
	}
	b.Stream, b.Graph = f.chunk.streamIndex, f.graph.Graph
	reached := min(max(f.offset, f.accounted), f.chunk.end)
	b.Bytes, f.accounted = reached-f.accounted, reached
	if !f.replaying {
		f.send(b)
	}
	f.batch = newBatch()
}

// leastDetail says from which detail on each kind of event is reported.
var leastDetail = [...]Detail{
	Gap: Counts, Switch: Counts, Interrupt: Runs, Abort: Runs,
	Enable: Flow, Disable: Flow, Begin: Flow, Commit: Flow, Note: Flow, Remark: Flow, Tick: Timed,
}

// emit adds an event, unless the detail asked for has no use for it.
func (f *follower) emit(kind EventKind, ip uint64) *Event {
	if f.config.Detail < leastDetail[kind] {
		return &f.discarded
	}
	if len(f.batch.Events) >= batchEvents {
		f.flush()
	}
	b := f.batch
	b.Events = append(b.Events, Event{})
	event := &b.Events[len(b.Events)-1]
	event.Kind, event.IP, event.TSC, event.Offset = kind, ip, f.timer.now, f.chunk.stream.Offset+f.offset
	if f.config.Detail != Counts {
		event.Index = uint32(len(b.Runs))
	}
	return event
}

// emitTick reports the time. Of several ticks in a row, the last is kept.
func (f *follower) emitTick() {
	b := f.batch
	if n := len(b.Events); n > 0 && b.Events[n-1].Kind == Tick && int(b.Events[n-1].Index) == len(b.Runs) {
		b.Events = b.Events[:n-1]
	}
	f.emit(Tick, 0)
}
