package probe

import (
	"cmp"
	"math/bits"
	"slices"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/internal/linux/ptrace"
	"github.com/backtrail/backtrail/internal/linux/regset"
	"github.com/backtrail/backtrail/internal/perfevent"
)

// A sampler holds one thread's uprobes.
type sampler struct {
	ring    *perfevent.Ring
	events  []*perfevent.Event
	brakes  []*perfevent.Event
	samples uint64
	regs    regset.Regs
	stack   abi.Span
}

// checkpoint returns a function that closes the events that are opened from now on.
func (t *thread) checkpoint() func() {
	var before sampler
	if t.sampler != nil {
		before = *t.sampler
	}
	return func() {
		if now := t.sampler; now != nil {
			for _, e := range slices.Concat(now.events[len(before.events):], now.brakes[len(before.brakes):]) {
				_ = e.Close()
			}
			now.events, now.brakes = before.events, before.brakes
		}
	}
}

// sampleThread gives a new thread the uprobes that the others have.
func (s *session) sampleThread(t *thread) (err error) {
	for _, f := range t.task.space.sampled {
		if err == nil && !s.ending && !s.leaves(t) {
			err = s.sample(t, f)
		}
	}
	return err
}

func (s *session) sample(t *thread, f placement) error {
	sp := t.task.space
	if t.sampler == nil {
		ring, err := newRing(t.id)
		if err != nil {
			return err
		}
		t.sampler = &sampler{ring: ring, regs: regset.Regs{Target: sp.target.Target}}
	}
	m := sp.moduleAt(f.points[0])
	path, err := sp.view.Path(f.points[0])
	if err != nil {
		return err
	}
	attr := unix.PerfEventAttr{
		Sample: 1, Sample_type: unix.PERF_SAMPLE_TIME | unix.PERF_SAMPLE_REGS_USER | unix.PERF_SAMPLE_STACK_USER,
		Sample_regs_user: sp.target.PerfMask(), Sample_stack_user: uint32(f.stackBytes()),
		Bits: unix.PerfBitDisabled,
	}
	// A thread runs on while we read, so two periods of every brake must fit the
	// ring. Most of it goes to the first function, which is often the only one.
	const header = 48
	recordSize := header + 8*bits.OnesCount64(attr.Sample_regs_user) + f.stackBytes()
	room := ringSize / 4 / maxSampled
	if len(t.sampler.events) == 0 {
		room = ringSize * 3 / 4 / len(f.points)
	}
	period := uint64(max(room/2/recordSize, 1))
	for _, addr := range f.points {
		offset := addr - m.Start + m.Offset
		event, err := s.kernel.open(attr, path, offset, t.id)
		if err != nil {
			return err
		}
		t.sampler.events = append(t.sampler.events, event)
		if useBrakes {
			brake, err := s.kernel.open(unix.PerfEventAttr{Sample: period}, path, offset, t.id)
			if err != nil {
				return err
			}
			t.sampler.brakes = append(t.sampler.brakes, brake)
			if err := stopOnOverflow(brake, t.id, s.brakeSignal(t)); err != nil {
				return err
			}
		}
		if err := cmp.Or(event.SendTo(t.sampler.ring), event.Enable()); err != nil {
			return err
		}
	}
	return nil
}

func newRing(id ptrace.Thread) (*perfevent.Ring, error) {
	attr := unix.PerfEventAttr{Type: unix.PERF_TYPE_SOFTWARE, Config: unix.PERF_COUNT_SW_DUMMY, Bits: unix.PerfBitExcludeKernel}
	perfevent.UseClock(&attr)
	event, err := perfevent.Open(&attr, int(id), perfevent.AnyCPU)
	if err != nil {
		return nil, err
	}
	ring, err := event.Map(ringSize)
	if err != nil {
		_ = event.Close()
	}
	return ring, err
}

// brakeSignal avoids SIGSTOP, which would outlast us, where the thread doesn't block another.
func (s *session) brakeSignal(t *thread) unix.Signal {
	if s.launched() || t.mask.Has(unix.SIGURG) {
		return unix.SIGSTOP
	}
	return unix.SIGURG
}

// stopOnOverflow makes an event a brake: each time that it has counted its period,
// the thread stops until we have emptied the ring.
func stopOnOverflow(event *perfevent.Event, id ptrace.Thread, signal unix.Signal) error {
	fd, owner := uintptr(event.FD()), [2]int32{0, int32(id)} // 0 says that it is a thread
	if _, _, errno := unix.Syscall(unix.SYS_FCNTL, fd, unix.F_SETOWN_EX, uintptr(unsafe.Pointer(&owner))); errno != 0 {
		return errno
	}
	_, signalErr := unix.FcntlInt(fd, unix.F_SETSIG, int(signal))
	_, flagsErr := unix.FcntlInt(fd, unix.F_SETFL, unix.O_ASYNC)
	return cmp.Or(signalErr, flagsErr)
}

// drain follows the calls that the kernel has recorded of a thread.
func (s *session) drain(t *thread) {
	if t.sampler == nil {
		return
	}
	r, ring := t.sampler, t.sampler.ring
	at := sighting{thread: t, regs: &r.regs, memory: &r.stack}
	var offset int
	next := func() uint64 { offset += 8; return ring.Word(offset) }
	for ; ring.Peek() > 0; ring.Skip() {
		header := ring.Word(0)
		if offset = 0; *(*uint32)(unsafe.Pointer(&header)) != unix.PERF_RECORD_SAMPLE {
			// Events were lost, and among them may be the returns of these.
			for len(t.calls) > 0 {
				s.giveUp(t.task, t.calls[len(t.calls)-1].frame, Unknown)
			}
			continue
		}
		r.samples++
		if at.time = time.Duration(next() - s.beganAt); next() == unix.PERF_SAMPLE_REGS_ABI_NONE {
			continue
		}
		r.regs.LoadPerf(next)
		r.stack = abi.Span{Addr: r.regs.SP(), Bytes: r.stack.Bytes[:0]}
		if size := int(next()); size > 0 {
			r.stack.Bytes = ring.Append(r.stack.Bytes, offset+8, offset+8+min(size, int(ring.Word(offset+8+size))))
		}
		if p := t.task.space.points[r.regs.PC()]; p != nil {
			s.observe(&at, p)
		}
	}
}

// stopSampling ends a thread's uprobes. Closing waits for the kernel's grace
// periods, so that is done on the side.
func (s *session) stopSampling(t *thread) {
	r := t.sampler
	if r == nil {
		return
	}
	var hits uint64
	for _, e := range slices.Backward(r.events) {
		_ = e.Disable()
		if values, err := e.Values(); err == nil {
			hits += values[0]
		}
	}
	for _, e := range r.brakes {
		_ = e.Disable()
	}
	s.drain(t)
	s.result.Lost += hits - min(hits, r.samples)
	t.sampler = nil
	for _, e := range slices.Concat(r.events, r.brakes) {
		s.kernel.closing.Go(func() { _ = e.Close() })
	}
	_ = r.ring.Close()
}
