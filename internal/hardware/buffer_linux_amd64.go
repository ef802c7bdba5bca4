package hardware

import (
	"cmp"

	"github.com/backtrail/backtrail/internal/perfevent"
	"github.com/backtrail/backtrail/perfdata"
)

// A buffer is a ring of one CPU or one thread, and the events that write into it.
type buffer struct {
	cpu, tid int // one is -1
	ring     ring
	events   []event // the first holds the ring
	// awake is the first event whose threads have not all ended. Any event will do
	// to wait for the ring, but one of those would never let poll sleep.
	awake int

	// The rest is zero unless the buffer holds trace.
	trace   *traceArea
	index   uint32
	tracers []event
	// skew is added to positions in the file. It leaves a gap where the trace has
	// one that positions don't show.
	skew uint64
	// tailEnd is the position at which the file's tail ends.
	tailEnd uint64
	// restarts is how many more times to enable the tracers.
	restarts int
	// lostAt and fullAt are where the kernel last reported a loss, and where the
	// buffer was last seen full. thread ran there last.
	lostAt, fullAt uint64
	thread         perfdata.Header
}

func newCPUBuffer(cpu int) *buffer { return &buffer{cpu: cpu, tid: perfevent.AnyThread} }

// add makes an event write into the buffer, or closes it. The first one brings
// the ring, with room for traceSize bytes of trace.
func (b *buffer) add(e event, recordsSize, traceSize int, overwrite bool) (err error) {
	if b.ring != nil {
		if err := e.sendTo(b.ring); err != nil {
			_ = e.Close()
			return err
		}
	} else if b.ring, err = e.mapRing(recordsSize, traceSize, overwrite); err != nil {
		return err
	} else if traceSize != 0 {
		b.trace = &traceArea{Area: b.ring.area()}
	}
	b.events = append(b.events, e)
	return nil
}

func (b *buffer) hasEnded() bool { return b.awake == len(b.events) }

func (b *buffer) enable() error  { return each(b.tracers, event.Enable) }
func (b *buffer) disable() error { return each(b.tracers, event.Disable) }

// each calls do for all items, and returns the first error.
func each[T any](items []T, do func(T) error) (err error) {
	for _, item := range items {
		err = cmp.Or(err, do(item))
	}
	return err
}

// records removes the ring's records. Each is valid until the next.
func (b *buffer) records(scratch *[]byte, visit func(raw []byte)) {
	// A busy ring must not keep us from the others.
	const most = 1 << 16
	for i, ok := 0, b.ring != nil; ok && i < most; i++ {
		if *scratch, ok = b.ring.Next((*scratch)[:0]); ok {
			visit(*scratch)
		}
	}
}

// mayHaveStopped makes sure that tracing goes on. The kernel disables a tracer
// that runs out of room, and may do so just after it has woken us.
func (b *buffer) mayHaveStopped() { b.restarts = 3 }

func (b *buffer) close() {
	if b.ring != nil {
		_ = each(b.events[1:], event.Close)
		_ = b.ring.Close()
	}
	*b = buffer{cpu: b.cpu, tid: b.tid}
}
