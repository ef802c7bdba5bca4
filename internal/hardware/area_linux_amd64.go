package hardware

import (
	"bytes"
	"slices"
	"sync/atomic"

	"github.com/backtrail/backtrail/internal/perfevent"
	"github.com/backtrail/backtrail/pt/packet"
)

// A traceArea reads a trace buffer. Positions count bytes from the trace's start.
type traceArea struct {
	*perfevent.Area
	// saved is the position up to which the trace has been passed on or given up.
	saved uint64

	// The rest is for a buffer that overwrites, whose head is only an offset.
	head   uint64 // as a position, when tracing last stopped
	mark   []byte // what lay before the head then
	paused uint64 // the position at which tracing stopped for the last snapshot
}

func (a *traceArea) size() uint64 { return uint64(len(a.Data)) }

// between returns the bytes between two positions at most a buffer apart.
func (a *traceArea) between(from, to uint64) (older, newer []byte) {
	older = a.Data[from%a.size():]
	older = older[:min(uint64(len(older)), to-from)]
	return older, a.Data[:to-from-uint64(len(older))]
}

// drain passes on what is new, and gives its room back to the kernel. It returns
// the most that the buffer has held since the last call.
func (a *traceArea) drain(write func(position uint64, older, newer []byte)) (filled uint64) {
	tail, head := a.saved, atomic.LoadUint64(a.Head)
	if head == tail {
		return 0
	}
	if head-tail <= a.size() { // or else it is no position, and the next piece is after a gap
		older, newer := a.between(tail, head)
		write(tail, older, newer)
	}
	filled = atomic.LoadUint64(a.Head) - tail
	a.saved = head
	atomic.StoreUint64(a.Tail, head)
	return filled
}

// A snapshot is a copy of what an overwriting buffer holds that was not yet saved.
type snapshot struct {
	position uint64
	data     []byte
	afterGap bool // it does not go on from what was saved before
}

// before copies the bytes that lead up to a position.
func (a *traceArea) before(position, length uint64) []byte {
	older, newer := a.between(position+a.size()-length, position+a.size())
	return slices.Concat(older, newer)
}

// position returns that of the head of a buffer that overwrites.
//
// The kernel does not say how often the trace went round. It did at least once
// if the bytes before the last head have changed where they should not have:
// they span a PSB, whose time never repeats.
func (a *traceArea) position() uint64 {
	if a.mark == nil {
		a.mark = make([]byte, min(minArea, a.size())) // a new buffer is all zeros
	}
	fresh := (atomic.LoadUint64(a.Head) - a.head) % a.size()
	intact := min(uint64(len(a.mark)), a.size()-fresh)
	if !bytes.HasSuffix(a.mark, a.before(a.head, intact)) {
		fresh += 2 * a.size() // once round could leave the oldest byte next to the last saved
	}
	return a.head + fresh
}

// copyUnsaved must be called while tracing is off.
func (a *traceArea) copyUnsaved() snapshot {
	a.head = a.position()
	a.mark = a.before(a.head, uint64(len(a.mark)))
	length := min(a.head-a.saved, a.size())
	return snapshot{position: a.head - length, data: a.before(a.head, length)}
}

// copyWhileTracing returns at most limit of the newest bytes, without those that the
// processor has overwritten meanwhile. publish must bring the head up to date.
func (a *traceArea) copyWhileTracing(limit uint64, publish func() error) snapshot {
	if publish() != nil {
		return snapshot{}
	}
	head := a.position()
	data := a.before(head, min(head-a.saved, a.size(), limit))
	if publish() != nil {
		return snapshot{}
	}
	most := min(uint64(len(data)), a.size()-(atomic.LoadUint64(a.Head)-head)%a.size())
	// If it has gone all the way round, only the bytes show that.
	const step = 4 << 10
	var intact uint64
	for intact < most {
		length := min(step, most-intact)
		if !bytes.HasSuffix(data[:uint64(len(data))-intact], a.before(head-intact, length)) {
			break
		}
		intact += length
	}
	return snapshot{position: head - intact, data: data[uint64(len(data))-intact:]}
}

// choose returns the part of a snapshot to save: about keep bytes, up to the first
// PSB that isLate by its time stamp counter. overwritten says that there was none
// before that, and so the newest part is chosen.
func (a *traceArea) choose(s snapshot, keep uint64, isLate func(tsc uint64) bool) (part snapshot, overwritten bool) {
	starts := psbOffsets(s.data)
	end, continues := len(s.data), s.position == a.saved
	if late := slices.IndexFunc(starts, func(at int) bool { return isLate(psbTime(s.data[at:])) }); late == 0 && !continues {
		overwritten = true
	} else if late >= 0 {
		starts, end = starts[:late], starts[late]
	}
	// Whatever ran during the last pause is missing. If decoding can start after
	// that, it does; or else the trace goes on from the last snapshot.
	from := max(end-int(keep), int(max(a.paused, s.position)-s.position))
	start, afterGap := end, true
	switch i, _ := slices.BinarySearch(starts, from); {
	case continues && from == 0 && a.paused == 0:
		start, afterGap = 0, false
	case i < len(starts):
		start = starts[i]
	case continues && (end <= int(keep) || i == 0):
		start, afterGap = 0, false
	case i > 0:
		start = starts[i-1]
	}
	if a.paused = a.head; start == end {
		return snapshot{}, overwritten
	}
	a.saved = s.position + uint64(end)
	return snapshot{s.position + uint64(start), s.data[start:end], afterGap}, overwritten
}

func psbOffsets(data []byte) (offsets []int) {
	for at := 0; ; at += packet.PSBSize {
		i := packet.IndexPSB(data[at:])
		if i < 0 {
			return offsets
		}
		at += i
		offsets = append(offsets, at)
	}
}

// psbTime returns the low 56 bits of the counter at the PSB that starts data, or 0.
func psbTime(data []byte) uint64 {
	var decoder packet.Decoder
	var p packet.Packet
	for ; decoder.Decode(data, &p) == nil && p.Kind != packet.PSBEnd; data = data[p.Size:] {
		if p.Kind == packet.TSC {
			return p.Payload
		}
	}
	return 0
}

// wholeTSC adds the bits that a packet lacks, from another reading of the counter.
func wholeTSC(tsc, reference uint64) uint64 { return reference&^(1<<56-1) | tsc }
