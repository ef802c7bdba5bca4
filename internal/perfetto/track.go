package perfetto

import (
	"cmp"
	"slices"

	"github.com/backtrail/backtrail/calls"
	"github.com/backtrail/backtrail/internal/wire"
)

// Calls are shown to maxDepth. With the callers that are found later, that stays
// below the 255 levels at which Perfetto gives up.
const (
	maxDepth     = 200
	maxBackdated = 50
)

// A label is the name and the category of slices.
type label struct {
	fields         wire.Message
	name, category *definition // name is nil if it is not interned
}

// A remark is what a slice has besides being a call.
type remark struct {
	label       *label // nil for a function's
	annotations wire.Message
	worth       worth
}

// worth says whether a slice is kept however short it is, while such slices leave room for others.
type worth uint8

const (
	ordinary worth = iota
	telling        // a system call, or a call with values
	vital          // a gap or a signal; no filter on duration hides it
)

// A span is a slice that has begun.
type span struct {
	function *calls.Function
	remark   *remark
	start    uint64
	ran      uint64 // the track's count of instructions at the start
	// Most calls are too short to keep, so a beginning is stored only once it or a slice within it is kept.
	stored *tag
	depth  int32
	size   uint32 // of the stored beginning
	rank   rank   // the highest within it
}

// A track is a row of nested slices.
type track struct {
	*exporter
	id         uint64
	definition definition
	open       []span // in order of depth
	now        uint64 // it never goes back, whatever the threads' clocks say
	ran        uint64 // instructions

	// Where the stack that it shows was first seen, and the beginnings of the callers found since, outermost first.
	since, ranSince uint64
	backdated       []wire.Message
}

func (t *track) reach(time uint64) { t.now = max(t.now, time) }

func (t *track) push(depth int32, function *calls.Function, r *remark) {
	if function != nil && len(t.open) >= maxDepth {
		t.tooDeep++
		return
	}
	t.open = append(t.open, span{})
	s := &t.open[len(t.open)-1]
	s.function, s.remark, s.start, s.ran, s.depth = function, r, t.now, t.ran, depth
}

// join shows a function that is running, unless it is shown already.
func (t *track) join(depth int32, function *calls.Function) {
	if i, isOpen := t.find(depth); !isOpen || t.open[i].function != function {
		t.cut(depth, nil)
		t.push(depth, function, joined)
	}
}

func (t *track) find(depth int32) (index int, isOpen bool) {
	return slices.BinarySearchFunc(t.open, depth, func(s span, depth int32) int { return cmp.Compare(s.depth, depth) })
}

// backdate shows a function that has called all that the stack has done, if its beginning can still come first.
// outside is how many of its own callers have just been found.
func (t *track) backdate(depth int32, function *calls.Function, outside int) {
	if t.store.spilled || len(t.backdated) >= maxBackdated || outside > len(t.backdated) {
		t.join(depth, function)
		return
	}
	i, _ := t.find(depth)
	for j := i; j < len(t.open) && t.open[j].depth < guestDepth; j++ {
		t.open[j].depth++
	}
	t.open = slices.Insert(t.open, i, span{function: function, remark: joined, start: t.since, ran: t.ranSince, depth: depth, rank: always, stored: new(tag)})
	begin := slices.Clone(t.beginning(&t.open[i], always))
	t.backdated = slices.Insert(t.backdated, outside, begin)
	t.store.charge(always, len(begin))
}

// restart begins another stack on the track.
func (t *track) restart() {
	t.store.first = append(t.store.first, t.backdated...)
	t.since, t.ranSince, t.backdated = t.now, t.ran, nil
}

// cut ends the slices from a depth up. The one at that depth gets the results.
func (t *track) cut(depth int32, results *remark) {
	for n := len(t.open) - 1; n >= 0 && t.open[n].depth >= depth; n-- {
		s := &t.open[n]
		switch {
		case s.depth == depth && results != nil:
			t.end(s, results)
		case s.remark != nil || s.stored != nil || t.now-s.start >= t.shortest:
			t.end(s, nil)
		case t.now-s.start >= t.minDuration:
			t.slices++
		}
		t.open = t.open[:n]
	}
}

// end stores the innermost slice, if it is worth that.
func (t *track) end(s *span, results *remark) {
	var kind worth
	var annotations wire.Message
	if s.remark != nil {
		kind = s.remark.worth
	}
	if results != nil {
		kind, annotations = results.worth, results.annotations
	}
	if t.now-s.start < t.minDuration && kind != vital && s.stored == nil {
		return
	}
	r := rankOf(t.now - s.start)
	if t.favours(kind) {
		r += favour
	}
	r = max(r, s.rank)
	t.slices++
	t.slicesByRank[r]++
	if n := len(t.open); n > 1 {
		t.open[n-2].rank = max(t.open[n-2].rank, r)
	}
	if r >= t.store.cutoff {
		t.storeBeginnings(r)
		t.needDefinitions(s, r)
		end := t.encoder.end(t.id, t.now, t.ran-s.ran, annotations)
		t.store.add(r, end)
		t.charge(r, int(s.size)+len(end))
	}
	if s.stored != nil {
		s.stored.set(r)
	}
}

// storeBeginnings stores those of all open slices.
func (t *track) storeBeginnings(r rank) {
	first := len(t.open)
	for first > 0 && t.open[first-1].stored == nil {
		first--
	}
	for i := first; i < len(t.open); i++ {
		s := &t.open[i]
		begin := t.beginning(s, r)
		s.stored, s.size = t.store.add(unranked, begin), uint32(len(begin))
	}
}

func (t *track) beginning(s *span, r rank) wire.Message {
	var annotations wire.Message
	if s.remark != nil {
		annotations = s.remark.annotations
	}
	if !t.hasBegun || s.start < t.earliest {
		t.earliest, t.hasBegun = s.start, true
	}
	return t.encoder.begin(sliceBegin, t.id, s.start, t.needDefinitions(s, r).fields, annotations)
}

func (t *track) needDefinitions(s *span, r rank) (l *label) {
	if s.function != nil {
		l = t.functionLabel(s.function)
	} else {
		l = s.remark.label
	}
	if l.name != nil {
		t.store.need(l.name, r)
	}
	t.store.need(l.category, r)
	t.store.need(&t.definition, r)
	return l
}
