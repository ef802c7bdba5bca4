package pt

import (
	"iter"
	"slices"

	"github.com/backtrail/backtrail/pt/packet"
)

// Batch is a stretch of one stream's control flow.
type Batch struct {
	Stream int   // index of the stream
	Bytes  int64 // how much of the stream this batch accounts for

	Totals Totals  // of the runs; filled only at [Counts] detail, which has no Runs
	Runs   []RunID // in the order they executed
	Events []Event // in order
	Graph  Graph   // explains Runs

	// Contexts holds what the Switch events switch to.
	Contexts []Context

	words []uint64 // of the Remark events
}

// Clone returns a copy that stays valid.
func (b *Batch) Clone() *Batch {
	c := *b
	c.Runs, c.Events, c.Contexts, c.words = slices.Clone(b.Runs), slices.Clone(b.Events), slices.Clone(b.Contexts), slices.Clone(b.words)
	return &c
}

// All yields the batch in order: each event, after the runs that come before
// it. The runs after the last event come with nil.
func (b *Batch) All() iter.Seq2[[]RunID, *Event] {
	return func(yield func([]RunID, *Event) bool) {
		done := uint32(0)
		for i := range b.Events {
			event := &b.Events[i]
			if !yield(b.Runs[done:event.Index], event) {
				return
			}
			done = event.Index
		}
		yield(b.Runs[done:], nil)
	}
}

// Totals counts executed instructions. Calls and returns are near ones.
type Totals struct {
	Instructions, Conditionals, Calls, Returns uint64
}

// Add adds other to t.
func (t *Totals) Add(other Totals) {
	t.Instructions += other.Instructions
	t.Conditionals += other.Conditionals
	t.Calls += other.Calls
	t.Returns += other.Returns
}

// Event is something that happened between two runs.
type Event struct {
	// IP is where execution stood, and so where the last branch went, or 0 if
	// the trace doesn't say.
	IP uint64
	// Target is where an Interrupt or Abort leads, or 0 if that is not traced.
	// For a Gap, it is the instruction at which decoding stopped, if known.
	// For a Switch, it is an index into [Batch.Contexts].
	Target uint64
	// TSC is the best estimate of the time stamp counter, or 0.
	TSC uint64
	// Offset is the position in the stream of the packet that caused the event.
	Offset int64
	// Packet is what a Note reports.
	Packet packet.Packet
	// Index is the number of the batch's runs that come before the event.
	Index uint32
	Kind  EventKind
	Cause Cause // of a Gap
}

// EventKind says what an [Event] is.
type EventKind uint8

// The kinds of event.
const (
	// Enable says that the flow starts, or resumes after a Disable or Gap, at IP.
	Enable EventKind = iota
	// Disable says that the last instruction, or an Interrupt, left traced code.
	Disable
	// Interrupt is an asynchronous branch, taken before the instruction at IP.
	Interrupt
	// Abort is an Interrupt that rolls back a transaction.
	Abort
	// Begin says that the instruction at IP starts a transaction.
	Begin
	// Commit says that the instruction at IP commits a transaction.
	Commit
	// Gap says that the flow is unknown from here to the next Enable.
	Gap
	// Switch names the context of what follows. It may repeat the current one.
	Switch
	// Note passes on a packet that doesn't change the flow: PTWRITE, power,
	// paging, PEBS, event trace and the like.
	Note
	// Tick says that time reached TSC before the next run ended.
	Tick
	// Remark is what backtrail's recorder says about the state before the
	// instruction at IP, such as the stack pointer. See [Batch.Remark].
	Remark
)

func (k EventKind) String() string {
	return [...]string{"enable", "disable", "interrupt", "abort", "begin", "commit", "gap", "switch", "note", "tick", "remark"}[k]
}

// Cause says why there is a gap.
type Cause uint8

// The causes of gaps.
const (
	Overflow Cause = iota + 1
	DataLost
	NoSync
	Unfinished

	CutPacket
	BadPacket
	StrayPacket
	NoCode
	BadCode
	Mismatch
	BadReturn
	EndlessLoop
)

var causes = [...]struct{ name, explanation string }{
	{"none", ""},
	Overflow:    {"overflow", "the processor's buffer overflowed and it dropped packets"},
	DataLost:    {"lost", "the recorder dropped trace data, or kept only a snapshot"},
	NoSync:      {"no-sync", "bytes come before the first PSB packet; the buffer wrapped or its start was cut"},
	Unfinished:  {"unfinished", "the trace ends while tracing is on; it was cut or is a snapshot"},
	CutPacket:   {"cut", "a packet is cut short; the trace was truncated or spliced"},
	BadPacket:   {"bad-packet", "these bytes are no packet; the trace is damaged"},
	StrayPacket: {"stray-packet", "a packet contradicts those before it; the trace is damaged or spliced"},
	NoCode:      {"no-code", "the code is missing"},
	BadCode:     {"bad-code", "the code has no valid instruction here; probably the wrong binary or load address"},
	Mismatch:    {"mismatch", "the trace does not fit the code; probably the wrong binary or load address, or damage"},
	BadReturn:   {"bad-return", "a compressed return has no call; it follows an earlier gap, or the binary is wrong"},
	EndlessLoop: {"endless-loop", "the code loops for ever but the trace goes on; probably the wrong binary"},
}

// String returns the cause's short name.
func (c Cause) String() string { return causes[c].name }

// Explanation says in one line what happened, and the likely reason.
func (c Cause) Explanation() string { return causes[c].explanation }

// IsError reports whether the gap is data that could not be decoded, as opposed
// to something that a sound recording can lack.
func (c Cause) IsError() bool { return c >= CutPacket }

// IsAboutCode reports whether the packets are sound, but can't be followed through the code.
func (c Cause) IsAboutCode() bool { return c >= NoCode }
