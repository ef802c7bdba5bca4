package profile

import (
	"encoding/binary"
	"math/bits"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/internal/perfevent"
	"github.com/backtrail/backtrail/perfdata"
)

const (
	batchSize = 1 << 20
	// maxBatches bounds the memory of the samples that wait to be unwound.
	maxBatches = 128
)

// Where the first fields of a sample lie.
const (
	atID = 8 * (1 + iota)
	atThread
	atTime
	atPeriod
	atChain
)

// A sample is a thread's registers and the top of its stack at one moment.
type sample struct {
	pid, tid     int32
	time, period uint64
	state        abi.State
	stack        []byte
	chain        []uint64 // where frame pointers led the kernel
}

// An item is a record or, if that is nil, a sample.
type item struct {
	record perfdata.Record
	sample sample
}

// A batch is items in time order, and the memory of their stacks.
type batch struct {
	items  []item
	stacks []byte
	chains []uint64
}

// A drain moves records from the rings to another goroutine.
type drain struct {
	rings       []*perfevent.Ring
	layout      perfdata.Attr
	full, spare chan *batch
	batch       *batch
	throttled   bool

	// owners holds the one event that counts for a thread on a CPU, if there may be two.
	owners  map[int32]map[int]uint64
	times   []uint64 // of each ring's oldest record
	scratch []byte
	regs    []uint64
}

func newDrain(s *source, mayOverlap bool) *drain {
	d := &drain{
		rings:  s.rings.Rings,
		layout: perfdata.Attr{SampleType: sampleFields, SampleIDAll: true, UserRegs: s.attr.Sample_regs_user},
		full:   make(chan *batch, maxBatches), spare: make(chan *batch, 4),
		times: make([]uint64, len(s.rings.Rings)), regs: make([]uint64, bits.OnesCount64(s.attr.Sample_regs_user)),
	}
	if mayOverlap {
		d.owners = map[int32]map[int]uint64{}
	}
	return d
}

// run passes on all that has happened so far, in time order. Later records wait:
// the mapping that a later sample needs may be in a ring that was already seen empty.
func (d *drain) run() {
	now := perfevent.Now()
	for i, ring := range d.rings {
		d.times[i] = oldestTime(ring)
	}
	for {
		first := 0
		for i, time := range d.times {
			if time < d.times[first] {
				first = i
			}
		}
		if d.times[first] > now {
			break
		}
		ring := d.rings[first]
		d.take(first, ring)
		ring.Skip()
		d.times[first] = oldestTime(ring)
	}
	d.send()
}

func oldestTime(ring *perfevent.Ring) uint64 {
	size := ring.Peek()
	if size == 0 {
		return ^uint64(0)
	}
	if kind, _ := halves(ring.Word(0)); kind == unix.PERF_RECORD_SAMPLE {
		return ring.Word(atTime)
	}
	return ring.Word(size - 16)
}

// halves splits a word into the two 32-bit fields that it holds.
func halves(word uint64) (first, second int32) {
	var b [8]byte
	binary.NativeEndian.PutUint64(b[:], word)
	return int32(binary.NativeEndian.Uint32(b[:])), int32(binary.NativeEndian.Uint32(b[4:]))
}

func (d *drain) take(cpu int, ring *perfevent.Ring) {
	size := ring.Peek()
	switch kind, _ := halves(ring.Word(0)); kind {
	case unix.PERF_RECORD_SAMPLE:
		if pid, tid := halves(ring.Word(atThread)); d.counts(tid, cpu, ring.Word(atID)) {
			d.takeSample(ring, pid, tid)
		}
	case unix.PERF_RECORD_THROTTLE:
		d.throttled = true
	default:
		d.scratch = ring.Append(d.scratch[:0], 0, size)
		record := d.layout.ParseKernelRecord(d.scratch)
		if record == nil {
			return
		}
		_, running := halves(ring.Word(size - 24))
		if kind == unix.PERF_RECORD_EXIT {
			delete(d.owners, running)
		} else if kind != unix.PERF_RECORD_LOST && !d.counts(running, cpu, ring.Word(size-8)) {
			return
		}
		b := d.room(0)
		b.items = append(b.items, item{record: record})
	}
}

// counts reports whether a record comes from the first event seen for its thread.
func (d *drain) counts(tid int32, cpu int, id uint64) bool {
	if d.owners == nil {
		return true
	}
	if d.owners[tid] == nil {
		d.owners[tid] = map[int]uint64{}
	}
	if d.owners[tid][cpu] == 0 {
		d.owners[tid][cpu] = id
	}
	return d.owners[tid][cpu] == id
}

// takeSample copies only the part of the stack's field that the kernel has filled.
func (d *drain) takeSample(ring *perfevent.Ring, pid, tid int32) {
	atABI := atChain + 8 + 8*int(ring.Word(atChain))
	kind, atRegs := ring.Word(atABI), atABI+8
	if kind == unix.PERF_SAMPLE_REGS_ABI_NONE {
		return // a thread that only works in the kernel
	}
	for i := range d.regs {
		d.regs[i] = ring.Word(atRegs + 8*i)
	}
	start := atRegs + 8*len(d.regs) + 8
	filled := int(ring.Word(start - 8))
	if filled != 0 {
		filled = int(ring.Word(start + filled))
	}
	b := d.room(filled)
	b.stacks = ring.Append(b.stacks, start, start+filled)
	firstLink := len(b.chains)
	for at := atChain + 8; at < atABI; at += 8 {
		if addr := ring.Word(at); addr < perfdata.FirstContext {
			b.chains = append(b.chains, addr)
		}
	}
	b.items = append(b.items, item{sample: sample{
		pid: pid, tid: tid, time: ring.Word(atTime), period: ring.Word(atPeriod),
		stack: b.stacks[len(b.stacks)-filled:], chain: b.chains[firstLink:],
	}})
	arch := archOf(runtime.GOARCH, kind == unix.PERF_SAMPLE_REGS_ABI_32)
	if state := &b.items[len(b.items)-1].sample.state; !loadState(state, arch, d.layout.UserRegs, d.regs) {
		state.Arch = abi.UnknownArch
	}
}

// room returns a batch that can take size more bytes of stack.
func (d *drain) room(size int) *batch {
	const maxItems = 1024
	if d.batch != nil && (len(d.batch.stacks)+size > batchSize || len(d.batch.items) == maxItems) {
		d.send()
	}
	if d.batch == nil {
		select {
		case d.batch = <-d.spare:
		default:
			d.batch = &batch{stacks: make([]byte, 0, batchSize)}
		}
	}
	return d.batch
}

func (d *drain) send() {
	if d.batch != nil {
		d.full <- d.batch
		d.batch = nil
	}
}

// recycle takes back a batch. The goroutine that reads d.full calls it.
func (d *drain) recycle(b *batch) {
	b.items, b.stacks, b.chains = b.items[:0], b.stacks[:0], b.chains[:0]
	select {
	case d.spare <- b:
	default:
	}
}
