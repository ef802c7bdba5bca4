// Package perfetto writes a trace as a timeline for Perfetto, in one pass.
//
// Changes of the call stack wait for their thread's next timestamp (clock.go), find
// their track (thread.go), become slices (track.go), and are held for as long as they
// are among the longest that fit the budget (store.go).
package perfetto

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/backtrail/backtrail/calls"
	"github.com/backtrail/backtrail/internal/text"
	"github.com/backtrail/backtrail/internal/wire"
	"github.com/backtrail/backtrail/trace"
)

// Options shape a timeline.
type Options struct {
	Filter calls.Filter
	// Budget, unless 0, is about the most bytes to write. The shortest slices are left out to meet it.
	Budget uint64
}

// joined marks a function that was running, but whose call was not seen.
var joined = &remark{annotations: annotate(nil, "joined", wire.Message{}.Uint(annotationBool, 1))}

type exporter struct {
	names
	trace   *trace.Trace
	store   store
	encoder encoder

	timed       bool   // if not, an instruction takes a nanosecond
	minDuration uint64 // that the user asks for
	shortest    uint64 // that may make the cutoff
	favoured    uint64 // bytes

	threads map[*trace.Thread]*thread
	order   []*thread
	owners  map[int32]*thread // by stack
	fibers  map[int32]*fiber  // by stack
	tracks  []*track

	earliest        uint64 // of the slices that have been stored
	hasBegun        bool
	slices, tooDeep uint64
	slicesByRank    [always + 1]uint64
}

// Write writes a timeline, and returns what its reader should know, which the file says too.
func Write(w io.Writer, t *trace.Trace, options Options) (notes []string, summary *trace.Summary, err error) {
	e := &exporter{
		timed: t.HasTime(), minDuration: uint64(options.Filter.MinDuration),
		names: newNames(), trace: t, store: store{out: bufio.NewWriterSize(w, chunkSize), budget: options.Budget},
		threads: map[*trace.Thread]*thread{}, owners: map[int32]*thread{}, fibers: map[int32]*fiber{},
	}
	e.store.need(&definition{packet: firstPacket()}, always)
	e.shortest = e.minDuration
	if r := (&reader{exporter: e}); options.Filter.IsZero() && len(t.Selection().Windows) == 0 && !t.Selection().WholeStacks {
		summary, err = r.readAll()
	} else {
		summary, err = r.readFiltered(options.Filter)
	}
	if err != nil {
		return nil, nil, err
	}
	for _, th := range e.order {
		th.finish()
	}
	for _, t := range e.tracks {
		t.cut(0, nil)
	}
	for _, p := range slices.SortedFunc(maps.Values(e.processes), func(a, b *process) int { return cmp.Compare(a.id, b.id) }) {
		e.store.add(always, p.namePacket())
	}
	notes = e.notes()
	e.addNotes(notes)
	return notes, summary, e.spill()
}

func (e *exporter) threadOf(of *trace.Thread) *thread {
	th := e.threads[of]
	if th == nil {
		own := &track{exporter: e, id: e.newID()}
		own.definition.packet = trackPacket(own.id, e.threadDescriptor(of))
		th = &thread{exporter: e, Thread: of, own: own, current: own}
		e.threads[of] = th
		e.order, e.tracks = append(e.order, th), append(e.tracks, own)
	}
	return th
}

// tidy keeps memory in bounds.
func (e *exporter) tidy() error {
	switch {
	case !e.store.isFull():
	case e.store.budget == 0:
		return e.spill()
	default:
		e.store.compact(e.openTags)
	}
	return nil
}

func (e *exporter) spill() error {
	for _, t := range e.tracks {
		t.restart()
	}
	for owner := range e.openTags {
		*owner = new(tag)
	}
	return e.store.spill()
}

func (e *exporter) openTags(yield func(**tag) bool) {
	for _, t := range e.tracks {
		for i := range t.open {
			if t.open[i].stored != nil && !yield(&t.open[i].stored) {
				return
			}
		}
	}
}

// favours reports whether there is still room for slices of some worth, however short.
func (e *exporter) favours(w worth) bool {
	return w == telling && e.favoured < e.store.budget/2 || w == vital && e.favoured < e.store.budget/4*3
}

func (e *exporter) charge(r rank, size int) {
	if r >= favour {
		e.favoured += uint64(size)
	}
	e.store.charge(r, size)
	e.shortest = max(e.minDuration, e.store.cutoff.shortest())
}

func (e *exporter) notes() (notes []string) {
	switch {
	case len(e.order) == 0:
	case !e.timed:
		notes = append(notes, "the trace has no times, so the timeline counts instructions: 1 ns is one instruction")
	case e.trace.StretchesTime():
		notes = append(notes, "software recording stretches time; each slice has its exact count of instructions")
	}
	if cutoff := e.store.cutoff; cutoff > 0 {
		var kept uint64
		for _, n := range e.slicesByRank[cutoff:] {
			kept += n
		}
		shortest := time.Duration(cutoff.shortest()).String()
		if !e.timed {
			shortest = text.Count(cutoff.shortest()) + " instructions"
		}
		which := "calls shorter than " + shortest
		if cutoff > rankOf(1<<62) {
			which = "most calls"
		}
		notes = append(notes, fmt.Sprintf("%s are left out to stay under %s, which keeps %s of %s slices; --max-size changes that",
			which, text.Size(e.store.budget), text.Count(kept), text.Count(e.slices)))
	}
	if e.tooDeep > 0 {
		notes = append(notes, fmt.Sprintf("%s calls are left out for being more than %d deep", text.Count(e.tooDeep), maxDepth))
	}
	return notes
}

// addNotes gives each note a track of its own, since the name of that is always in sight.
func (e *exporter) addNotes(notes []string) {
	for _, note := range notes {
		id, category := e.newID(), e.category("note")
		e.store.need(&category.definition, always)
		e.store.add(always, trackPacket(id, wire.Message{}.Text(trackName, note)))
		e.store.add(always, e.encoder.begin(instant, id, e.earliest, wire.Message{}.Text(eventName, note).Uint(eventCategoryID, category.id), nil))
	}
}
