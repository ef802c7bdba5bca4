package hardware

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/internal/perfevent"
	"github.com/backtrail/backtrail/machine"
	"github.com/backtrail/backtrail/perfdata"
	"github.com/backtrail/backtrail/xsave"
)

// A host is the processor and the kernel, which tests simulate.
type host struct {
	pmuDir  string // the description of intel_pt in sysfs
	procDir string // has kallsyms, modules and kcore
	cpuid   xsave.CPUID
	counter func() uint64 // reads the time stamp counter
	open    func(attr unix.PerfEventAttr, tid, cpu int) (event, error)
}

// An event is a [perfevent.Event].
type event interface {
	FD() int
	Enable() error
	Disable() error
	SetFilter(string) error
	Close() error
	// sendTo makes the event write into another's ring and trace buffer.
	sendTo(ring) error
	// mapRing gives the event a ring and, unless traceSize is 0, a trace buffer.
	// It takes the event over, even if it fails.
	mapRing(recordsSize, traceSize int, overwrite bool) (ring, error)
}

// A ring is a [perfevent.Ring] with its [perfevent.Area].
type ring interface {
	Next(dst []byte) ([]byte, bool)
	Close() error
	area() *perfevent.Area
	clock() perfdata.Clock
}

var thisHost = &host{
	pmuDir: "/sys/bus/event_source/devices/intel_pt", procDir: "/proc",
	cpuid: xsave.HostCPUID, counter: machine.Cycles, open: openKernelEvent,
}

type kernelEvent struct{ *perfevent.Event }

func openKernelEvent(attr unix.PerfEventAttr, tid, cpu int) (event, error) {
	e, err := perfevent.Open(&attr, tid, cpu)
	if errors.Is(err, unix.EINVAL) {
		// Linux 5.12, 5.13 and 6.0 brought these, and we can do without them.
		attr.Bits &^= perfevent.BitBuildID | bitRemoveOnExec
		attr.Read_format &^= unix.PERF_FORMAT_LOST
		e, err = perfevent.Open(&attr, tid, cpu)
	}
	if err != nil {
		return nil, err
	}
	return kernelEvent{e}, nil
}

func (e kernelEvent) sendTo(r ring) error { return e.SendTo(r.(*kernelRing).Ring) }

func (e kernelEvent) mapRing(recordsSize, traceSize int, overwrite bool) (ring, error) {
	records, err := e.Map(recordsSize)
	if err != nil {
		_ = e.Close()
		return nil, err
	}
	r := &kernelRing{Ring: records}
	if traceSize != 0 {
		if r.trace, err = records.MapArea(traceSize, overwrite); err != nil {
			_ = records.Close()
			return nil, err
		}
	}
	return r, nil
}

type kernelRing struct {
	*perfevent.Ring
	trace *perfevent.Area
}

func (r *kernelRing) area() *perfevent.Area { return r.trace }

func (r *kernelRing) clock() perfdata.Clock {
	shift, mult, zero, ok := r.Counter()
	if !ok {
		return perfdata.Clock{}
	}
	return perfdata.Clock{Valid: true, Shift: uint64(shift), Mult: uint64(mult), Zero: zero}
}

func (r *kernelRing) Close() error {
	if r.trace != nil {
		_ = r.trace.Close()
	}
	return r.Ring.Close()
}

// model names the processor as perf does, for the decoder to know its errata.
func (h *host) model() string {
	_, b, c, d := h.cpuid(0, 0)
	var vendor []byte
	for _, word := range []uint32{b, d, c} {
		vendor = append(vendor, byte(word), byte(word>>8), byte(word>>16), byte(word>>24))
	}
	version, _, _, _ := h.cpuid(1, 0)
	family := version >> 8 & 15
	if family == 15 {
		family += version >> 20 & 0xff
	}
	return fmt.Sprintf("%s,%d,%d,%d", vendor, family, version>>12&0xf0|version>>4&15, version&15)
}

// crystalRatio returns the time stamp counter's ticks for some of the crystal's,
// which MTC packets count.
func (h *host) crystalRatio() (counter, crystal uint32) {
	const leaf = 0x15
	if last, _, _, _ := h.cpuid(0, 0); last >= leaf {
		crystal, counter, _, _ = h.cpuid(leaf, 0)
	}
	return counter, crystal
}
