package hardware

import (
	"encoding/binary"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/internal/perfevent"
	"github.com/backtrail/backtrail/perfdata"
	"github.com/backtrail/backtrail/pt"
	"github.com/backtrail/backtrail/trace"
)

const simulatedType = 11

// skylake is sysfs as on that processor. Other trees change it; "" removes a file.
var skylake = map[string]string{
	"type": fmt.Sprint(simulatedType), "nr_addr_filters": "2", "max_nonturbo_ratio": "24",
	"format/pt": "config:0", "format/cyc": "config:1", "format/mtc": "config:9", "format/tsc": "config:10",
	"format/noretcomp": "config:11", "format/branch": "config:13", "format/mtc_period": "config:14-17",
	"format/cyc_thresh": "config:19-22", "format/psb_period": "config:24-27",
	"caps/mtc": "1", "caps/mtc_periods": "249", "caps/psb_cyc": "1", "caps/psb_periods": "3f",
	"caps/cycle_thresholds": "3fff", "caps/topa_multiple_entries": "1", "caps/num_address_ranges": "2",
}

const pmuInSysfs = "bus/event_source/devices/intel_pt"

func writeFile(t *testing.T, path, text string) {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	must(t, os.WriteFile(path, []byte(text), 0o644))
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func makeSysfs(t *testing.T, changes map[string]string) string {
	root, files := t.TempDir(), maps.Clone(skylake)
	maps.Copy(files, changes)
	for name, text := range files {
		if text != "" {
			writeFile(t, filepath.Join(root, pmuInSysfs, name), text+"\n")
		}
	}
	cpus, _ := os.ReadFile("/sys/devices/system/cpu/online")
	for _, name := range []string{"online", "possible", "present"} {
		writeFile(t, filepath.Join(root, "devices/system/cpu", name), string(cpus))
	}
	return root
}

// A simulator stands in for the intel_pt driver alone. Each tracer is a real dummy
// event with a real ring, and the time stamp counter is CLOCK_MONOTONIC.
type simulator struct {
	*host
	sysfs string
	rings []*simulatedRing // those with a trace
	// The tracers that were asked for, and their filters.
	attrs      []unix.PerfEventAttr
	filters    []string
	filtersSet []uint64             // when
	others     []unix.PerfEventAttr // the events that are no tracers
	// lockable, unless 0, is the largest trace buffer that can be had.
	lockable int
	noClock  bool
	// onRecord sees each record of the real kernel as it is read, and onStop each
	// buffer just before tracing is disabled.
	onRecord func(perfdata.Record)
	onStop   func(*simulatedRing)
	// onRestart sees each buffer just before its tracer takes new filters.
	onRestart func(*simulatedRing)
}

func simulate(t *testing.T, changes map[string]string) *simulator {
	idle := idleAttr()
	event, err := perfevent.Open(&idle, perfevent.ThisThread, perfevent.AnyCPU)
	if err != nil {
		t.Skip(err)
	}
	must(t, event.Close())
	k := &simulator{sysfs: makeSysfs(t, changes)}
	k.host = &host{pmuDir: filepath.Join(k.sysfs, pmuInSysfs), procDir: t.TempDir(), cpuid: skylakeCPUID, counter: perfevent.Now, open: k.open}
	return k
}

func skylakeCPUID(leaf, _ uint32) (eax, ebx, ecx, edx uint32) {
	word := func(s string) uint32 { return binary.LittleEndian.Uint32([]byte(s)) }
	r := map[uint32][4]uint32{0: {0x16, word("Genu"), word("ntel"), word("ineI")}, 1: {0x50654}, 0x15: {2, 168}}[leaf]
	return r[0], r[1], r[2], r[3]
}

type simulatedEvent struct {
	event
	kernel   *simulator
	attr     unix.PerfEventAttr
	tid, cpu int
	ring     *simulatedRing
}

func (k *simulator) open(attr unix.PerfEventAttr, tid, cpu int) (event, error) {
	e := &simulatedEvent{kernel: k, attr: attr, tid: tid, cpu: cpu}
	if e.isTracer() {
		k.attrs = append(k.attrs, attr)
		attr.Type, attr.Config, attr.Aux_watermark = unix.PERF_TYPE_SOFTWARE, unix.PERF_COUNT_SW_DUMMY, 0
		attr.Bits |= userOnly
	} else {
		k.others = append(k.others, attr)
	}
	perfevent.UseClock(&attr)
	var err error
	if e.event, err = openKernelEvent(attr, tid, cpu); err != nil {
		return nil, err
	}
	return e, nil
}

func (e *simulatedEvent) isTracer() bool { return e.attr.Type == simulatedType }

func (e *simulatedEvent) Enable() error {
	if e.isTracer() {
		e.ring.enabled = true
	}
	return e.event.Enable()
}

func (e *simulatedEvent) Disable() error {
	if e.isTracer() && e.ring.enabled {
		if e.kernel.onStop != nil {
			e.kernel.onStop(e.ring)
		}
		e.ring.publish(0)
		e.ring.enabled = false
	}
	return e.event.Disable()
}

func (e *simulatedEvent) SetFilter(filter string) error {
	filter = regexp.MustCompile(`/proc/self/fd/\d+`).ReplaceAllStringFunc(filter, func(link string) string {
		path, _ := os.Readlink(link)
		return path
	})
	e.kernel.filters = append(e.kernel.filters, filter)
	e.kernel.filtersSet = append(e.kernel.filtersSet, perfevent.Now())
	if e.ring.enabled { // the tracer is stopped and started
		if e.kernel.onRestart != nil {
			e.kernel.onRestart(e.ring)
		}
		e.ring.publish(0)
	}
	return nil
}

func (e *simulatedEvent) sendTo(r ring) error {
	e.ring = r.(*simulatedRing)
	return e.event.sendTo(e.ring.ring)
}

func (e *simulatedEvent) mapRing(recordsSize, traceSize int, overwrite bool) (ring, error) {
	k := e.kernel
	if e.isTracer() != (traceSize != 0) || traceSize&(traceSize-1) != 0 {
		return nil, unix.EINVAL
	}
	if k.lockable != 0 && traceSize > k.lockable {
		_ = e.Close()
		return nil, &perfevent.Refusal{Call: "mmap", Err: unix.EPERM, Remedy: "raise 'ulimit -l'"}
	}
	records, err := e.event.mapRing(recordsSize, 0, false)
	if err != nil {
		return nil, err
	}
	e.ring = &simulatedRing{
		ring: records, owner: e, overwrite: overwrite, enabled: e.attr.Bits&unix.PerfBitEnableOnExec != 0,
		trace: perfevent.Area{Data: make([]byte, traceSize), Head: new(uint64), Tail: new(uint64)},
	}
	if traceSize != 0 {
		k.rings = append(k.rings, e.ring)
	}
	return e.ring, nil
}

// ringOf returns the open buffer into which a thread's trace would go, or nil.
func (k *simulator) ringOf(h *perfdata.Header) *simulatedRing {
	for _, r := range k.rings {
		if !r.closed && (r.owner.cpu == int(h.CPU) || r.owner.cpu < 0 && r.owner.tid == int(h.TID)) {
			return r
		}
	}
	return nil
}

// A simulatedRing behaves as kernel/events/ring_buffer.c and the driver do.
type simulatedRing struct {
	ring
	owner                      *simulatedEvent
	trace                      perfevent.Area
	overwrite, enabled, closed bool
	written, published         uint64
	records                    [][]byte
}

func (r *simulatedRing) area() *perfevent.Area { return &r.trace }

func (r *simulatedRing) clock() perfdata.Clock {
	return perfdata.Clock{Valid: !r.owner.kernel.noClock, Mult: 1}
}

func (r *simulatedRing) Close() error {
	r.closed = true
	return r.ring.Close()
}

func (r *simulatedRing) Next(dst []byte) ([]byte, bool) {
	if len(r.records) > 0 {
		dst, r.records = append(dst, r.records[0]...), r.records[1:]
		return dst, true
	}
	dst, ok := r.ring.Next(dst)
	if watch := r.owner.kernel.onRecord; ok && watch != nil {
		watch(recordLayout.ParseKernelRecord(dst))
	}
	return dst, ok
}

// write is the processor at work, and returns how much was not lost. Only publish
// shows it, which a full buffer brings about, and then disables the event.
func (r *simulatedRing) write(packets []byte) int {
	if !r.enabled {
		return 0
	}
	size, kept := uint64(len(r.trace.Data)), uint64(len(packets))
	if !r.overwrite { // the processor can stop only at the end of a page
		kept = min(kept, max((atomic.LoadUint64(r.trace.Tail)+size)&^4095, r.written)-r.written)
	}
	for rest := packets[:kept]; len(rest) > 0; {
		n := copy(r.trace.Data[r.written%size:], rest)
		rest, r.written = rest[n:], r.written+uint64(n)
	}
	if kept < uint64(len(packets)) {
		r.publish(unix.PERF_AUX_FLAG_TRUNCATED)
		r.enabled = false
	}
	return int(kept)
}

// publish is the end of a thread's turn on a CPU, or an interrupt for the watermark.
func (r *simulatedRing) publish(flags uint64) {
	offset, size, head := r.published, r.written-r.published, r.written
	if whole := uint64(len(r.trace.Data)); r.overwrite {
		offset, size, head, flags = head%whole, whole, head%whole, flags|unix.PERF_AUX_FLAG_OVERWRITE
	}
	if size != 0 || flags != 0 {
		thread := uint64(uint32(r.owner.tid))
		record, _ := binary.Append(nil, binary.NativeEndian, []uint64{
			unix.PERF_RECORD_AUX | 64<<48, offset, size, flags, thread<<32 | thread, perfevent.Now(), uint64(max(r.owner.cpu, 0)), 1,
		})
		r.records = append(r.records, record)
	}
	r.published = r.written
	atomic.StoreUint64(r.trace.Head, head)
}

func optionsFor(t *testing.T, command ...string) Options {
	return Options{Command: command, Output: filepath.Join(t.TempDir(), "pt.data"), Stdio: [3]*os.File{os.Stdin, os.Stdout, os.Stderr}}
}

func openRecording(t *testing.T, path string, options trace.Options) *trace.Trace {
	t.Helper()
	recording, err := trace.Open(path, options)
	must(t, err)
	t.Cleanup(func() { _ = recording.Close() })
	if len(recording.Warnings) > 0 && recording.Size() > 0 {
		t.Errorf("warnings on reading: %q", recording.Warnings)
	}
	return recording
}

func summarise(t *testing.T, recording *trace.Trace) *trace.Summary {
	t.Helper()
	summary, err := recording.Read(pt.Counts, nil)
	must(t, err)
	return summary
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("the error is %v, and should say %q", err, part)
		}
	}
}

func hasWarning(result Result, part string) bool {
	return strings.Contains(strings.Join(result.Warnings, "\n"), part)
}
