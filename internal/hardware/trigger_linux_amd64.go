package hardware

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/internal/binary/match"
	"github.com/backtrail/backtrail/internal/choose"
	"github.com/backtrail/backtrail/internal/loaded"
	"github.com/backtrail/backtrail/internal/perfevent"
	"github.com/backtrail/backtrail/perfdata"
)

const (
	// hitsSize is the size of a ring of hits. They have their own, so that a hot
	// function does not crowd out the sideband.
	hitsSize = 32 << 10
	// debugRegisters is how many breakpoints a thread can have.
	debugRegisters = 4
)

// A hit is a call of the trigger's function.
type hit struct {
	time, addr, event uint64
	pid, tid, cpu     int32
	// lost, unless 0, makes it stand for that many calls for which the ring had no room.
	lost int
}

func (h *hit) wentTo(b *buffer) bool {
	return b.trace != nil && (b.cpu == int(h.cpu) || b.tid == int(h.tid))
}

// A site is a breakpoint as one thread meets it.
type site struct {
	addr     uint64
	tid, cpu int32
}

// A watched is a process that has, or has inherited, breakpoints.
type watched struct {
	armed []uint64
	calls int
	// counted holds the one event that counts at a site. A thread that starts
	// while its process is being armed can get two.
	counted map[site]uint64
}

// A trigger watches a function with hardware breakpoints, which change no code.
type trigger struct {
	Trigger
	session   *session
	function  *match.Pattern
	buffers   []*buffer // in the order of the session's CPUs
	offsets   map[fileKey][]uint64
	processes map[int32]*watched
	found     bool
	fired     int
	// since is when the last snapshot was over.
	since uint64
}

func newTrigger(s *session) (*trigger, error) {
	function, err := match.Parse(s.options.Trigger.Function)
	if err != nil {
		return nil, fmt.Errorf("trigger: %w", err)
	}
	t := &trigger{Trigger: *s.options.Trigger, session: s, function: function, offsets: map[fileKey][]uint64{}, processes: map[int32]*watched{}}
	for _, cpu := range s.cpus {
		b := newCPUBuffer(cpu)
		t.buffers = append(t.buffers, b)
		holder, err := s.host.open(idleAttr(), os.Getpid(), cpu)
		if err == nil {
			err = b.add(holder, hitsSize, 0, false)
		}
		if err != nil {
			t.close()
			return nil, err
		}
	}
	return t, nil
}

func (t *trigger) close() {
	for _, b := range t.buffers {
		b.close()
	}
}

func (t *trigger) isSpent() bool { return t.fired >= t.Snapshots }

func (t *trigger) process(pid int32) *watched {
	if t.processes[pid] == nil {
		t.processes[pid] = &watched{counted: map[site]uint64{}}
	}
	return t.processes[pid]
}

// note follows the sideband, to arm each process that maps the function.
func (t *trigger) note(record perfdata.Record) {
	switch r := record.(type) {
	case *perfdata.Mmap:
		t.arm(r)
	case *perfdata.Comm:
		if r.Exec {
			// The rings are not in order, so its mappings may have come first.
			delete(t.processes, r.PID)
			t.armAll(int(r.PID))
		}
	}
}

func (t *trigger) armAll(pid int) {
	for _, m := range codeOf(pid) {
		t.arm(m)
	}
}

func (t *trigger) arm(m *perfdata.Mmap) {
	if t.isSpent() || !loaded.MayBeFile(m.Filename) {
		return
	}
	for _, offset := range t.offsetsIn(m) {
		p, addr := t.process(m.PID), m.Addr+offset-m.FileOffset
		if t.found = true; offset-m.FileOffset >= m.Len || slices.Contains(p.armed, addr) || !isStillMapped(m) {
			continue
		}
		if len(p.armed) == debugRegisters {
			t.session.out.warn("%s is more than %d functions, and the processor can watch no more; name one, or use --engine soft", t.Function, debugRegisters)
			return
		}
		p.armed = append(p.armed, addr)
		err := eachThread(int(m.PID), func(tid int, mayInherit bool) error { return t.watch(tid, addr, mayInherit) })
		if err != nil && !errors.Is(err, os.ErrProcessDone) {
			t.session.out.warn("cannot watch %s: %v", t.Function, err)
		}
	}
}

// offsetsIn returns where a mapped file has the trigger's function.
func (t *trigger) offsetsIn(m *perfdata.Mmap) (offsets []uint64) {
	if offsets, ok := t.offsets[keyOf(m)]; ok {
		return offsets
	}
	file, err := t.session.out.binaries.files.OfEvent(perfevent.MappedBy(m))
	if err != nil {
		return nil
	}
	code := &choose.Binary{File: file.File, Path: m.Filename}
	entries, doubts, err := code.Entries(t.function)
	if err != nil {
		t.session.out.warn("%s: %v", t.Function, err)
	}
	for _, doubt := range doubts {
		t.session.out.warn("%s", doubt)
	}
	for _, e := range entries {
		offsets = append(offsets, e.Offset)
	}
	t.offsets[keyOf(m)] = offsets
	return offsets
}

func (t *trigger) watch(tid int, addr uint64, mayInherit bool) error {
	for _, b := range t.buffers {
		breakpoint, err := t.session.host.open(breakpointAttr(addr), tid, b.cpu)
		if mayInherit && errors.Is(err, unix.ENOSPC) {
			continue
		}
		if err == nil {
			err = b.add(breakpoint, 0, 0, false)
		}
		if err == nil {
			err = breakpoint.Enable()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// poll takes a snapshot if a call has come that is due for one.
func (t *trigger) poll() {
	var hits []hit
	for _, b := range t.buffers {
		b.records(&t.session.scratch, func(raw []byte) {
			if h, ok := parseHit(raw); ok {
				hits = append(hits, h)
			} else if lost, ok := recordLayout.ParseKernelRecord(raw).(*perfdata.Lost); ok {
				hits = append(hits, hit{time: lost.Time, pid: lost.PID, lost: int(lost.Count)})
			}
		})
	}
	slices.SortStableFunc(hits, func(a, b hit) int { return cmp.Compare(a.time, b.time) })
	for _, h := range hits {
		p, at := t.process(h.pid), site{h.addr, h.tid, h.cpu}
		if p.calls += h.lost; h.lost > 0 {
			continue
		}
		if p.counted[at] = cmp.Or(p.counted[at], h.event); p.counted[at] != h.event {
			continue
		}
		if p.calls++; p.calls > t.Skip && h.time > t.since && !t.isSpent() {
			t.fire(&h, hits[len(hits)-1].time)
		}
	}
}

// fire ignores the calls that came before tracing went on: newest is the latest known.
func (t *trigger) fire(h *hit, newest uint64) {
	t.fired++
	t.since = newest
	if resumed := t.session.takeSnapshot(h, !t.isSpent()); t.session.out.clock.Valid {
		t.since = t.session.out.clock.Time(resumed)
	}
}

// parseHit reads a sample with sampleFields.
func parseHit(raw []byte) (hit, bool) {
	const size = 48
	order := binary.NativeEndian
	if len(raw) < size || order.Uint32(raw) != unix.PERF_RECORD_SAMPLE {
		return hit{}, false
	}
	return hit{
		event: order.Uint64(raw[8:]), addr: order.Uint64(raw[16:]), pid: int32(order.Uint32(raw[24:])), tid: int32(order.Uint32(raw[28:])),
		time: order.Uint64(raw[32:]), cpu: int32(order.Uint32(raw[40:])),
	}, true
}

// explain says why snapshots are missing.
func (t *trigger) explain() {
	if t.found && !t.isSpent() {
		t.session.out.warn("the trigger fired %d of %d times; the recording ends with the last that ran", t.fired, t.Snapshots)
	}
}
