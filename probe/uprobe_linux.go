package probe

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/internal/perfevent"
	"github.com/backtrail/backtrail/internal/ptrace"
	"github.com/backtrail/backtrail/probe/internal/isa"
)

// The kernel can't inherit a uprobe, and one for a whole CPU would put breakpoints
// into other processes. So each thread has events of its own, and ptrace still
// follows the threads, the libraries and the programs.
const (
	ringSize = 1 << 20
	// maxSampled bounds the points, so that the brakes can keep the ring from filling.
	maxSampled = 64
	// stackCopy is enough for the arguments of all but absurd functions.
	stackCopy = 1024
	// busyHits is the number of stops that take as long as closing a uprobe does.
	busyHits = 10_000
)

// kernelEngine is the state of uprobes that all threads share.
type kernelEngine struct {
	pmu perfevent.PMU
	// threshold is the number of hits after which a function moves to the kernel, or 0.
	threshold int
	closing   sync.WaitGroup
}

// useBrakes is off in a test of lost events.
var useBrakes = true

func (k *kernelEngine) choose(engine Engine) error {
	if engine == EnginePtrace {
		return nil
	}
	var err error
	if k.pmu, err = perfevent.FindPMU("uprobe"); err == nil {
		// Permission is checked before the file is looked for.
		if _, err = k.open(unix.PerfEventAttr{}, "/proc/self/fd/-", 0, perfevent.ThisThread); errors.Is(err, unix.ENOENT) {
			err = nil
		}
	}
	if err != nil && engine == EngineUprobe {
		return fmt.Errorf("uprobes are not available (they need root; the ptrace engine doesn't): %w", err)
	}
	if err == nil && engine == EngineAuto {
		k.threshold = busyHits
	}
	return nil
}

func (k *kernelEngine) open(attr unix.PerfEventAttr, path string, offset uint64, id ptrace.Thread) (*perfevent.Event, error) {
	name := append([]byte(path), 0)
	var pinner runtime.Pinner
	pinner.Pin(&name[0])
	defer pinner.Unpin()
	attr.Type, attr.Ext1, attr.Ext2 = k.pmu.Type, uint64(uintptr(unsafe.Pointer(&name[0]))), offset
	perfevent.UseClock(&attr)
	return perfevent.Open(&attr, int(id), perfevent.AnyCPU)
}

// A sampler holds one thread's uprobes.
type sampler struct {
	ring    *perfevent.Ring
	events  []*perfevent.Event
	brakes  []*perfevent.Event
	samples uint64
	regs    isa.Regs
	stack   abi.Span
}

// obstacle says why the kernel can't record a function as exactly as ptrace does.
func (s *session) obstacle(sp *space, f placement) error {
	isString := func(l abi.Location) bool { return l.Type == abi.Str }
	count := len(f.points)
	for _, other := range sp.sampled {
		count += len(other.points)
	}
	switch {
	case f.floatArgs || f.floatResults || slices.ContainsFunc(f.plan.Args, isString) || slices.ContainsFunc(f.plan.Results, isString):
		return errors.New("uprobes record neither strings nor floating-point registers")
	case s.Stacks || f.stackBytes() > stackCopy:
		return errors.New("uprobes don't record whole stacks")
	case f.isGo:
		return errors.New("uprobes can't follow the stacks of goroutines")
	case f.follow && !f.shape.Closed:
		return errors.New("it may return from other code than its own")
	case count > maxSampled:
		return fmt.Errorf("uprobes serve at most %d addresses", maxSampled)
	case f.refused || f.resolves || sp.moduleAt(f.points[0]) == nil:
		return errors.New("the kernel refuses uprobes there")
	}
	for _, addr := range f.points {
		p := sp.points[addr]
		if p.hook != noHook || p.site != nil || p.inKernel || slices.ContainsFunc([]*function{p.entry, p.exit, p.loop, p.loopEnd},
			func(other *function) bool { return other != nil && other != f.function }) {
			return errors.New("it shares an instruction with another probe")
		}
	}
	return nil
}

// stackBytes returns how much of the stack the arguments reach into.
func (f *function) stackBytes() (n int) {
	for _, l := range f.plan.Args {
		if l.Place.Register == "" {
			n = max(n, int(l.Place.Offset)+l.Place.Size)
		}
	}
	return (n + 7) &^ 7
}

// promoteIfBusy moves a function to the kernel once that is worth what closing a
// uprobe costs. No call is missed meanwhile, because the thread is the only one that
// can make any. A uprobe would also take the breakpoints of its relatives for its own.
func (s *session) promoteIfBusy(t *thread, p *point) error {
	if p.hits++; p.hits != s.kernel.threshold {
		return nil
	}
	sp, f := t.task.space, p.entry
	p.hits = 0
	for _, other := range s.threads {
		if theirs := other.task.space; other != t && theirs != nil && (theirs == sp || theirs.points[p.addr] != nil) {
			return nil
		}
	}
	placed := f.at(p.addr - f.start)
	var err error
	if s.moveToKernel(t, placed) != nil {
		for _, addr := range placed.points {
			err = cmp.Or(err, sp.update(sp.points[addr]))
		}
	}
	return err
}

// demote takes back what promoteIfBusy has moved, when the thread is no longer alone.
func (s *session) demote(t *thread) (err error) {
	if s.Engine != EngineAuto || t.sampler == nil {
		return nil
	}
	s.stopSampling(t)
	s.kernel.closing.Wait()
	s.kernel.threshold *= 2
	sp := t.task.space
	for _, f := range sp.sampled {
		for _, addr := range f.points {
			sp.points[addr].inKernel = false
			err = cmp.Or(err, sp.update(sp.points[addr]))
		}
	}
	sp.sampled = nil
	return err
}

// moveToKernel says why it can't, if so. The function's breakpoints may then be missing.
func (s *session) moveToKernel(t *thread, f placement) error {
	sp := t.task.space
	err := s.obstacle(sp, f)
	if err != nil {
		return err
	}
	for _, addr := range f.points {
		err = cmp.Or(err, sp.disarm(sp.points[addr]))
	}
	var undo []func()
	for _, other := range s.threads {
		if err == nil && other.task.space == sp && !other.fresh && !other.exiting {
			undo = append(undo, other.checkpoint())
			if err = s.sample(other, f); ptrace.IsGone(err) {
				err = nil
			}
		}
	}
	if err != nil {
		for _, closeNew := range undo {
			closeNew()
		}
		f.refused = true
		return err
	}
	for _, addr := range f.points {
		sp.points[addr].inKernel = true
	}
	sp.sampled = append(sp.sampled, f)
	s.ticking.Store(true)
	return nil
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
		if err == nil && !s.ending {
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
		t.sampler = &sampler{ring: ring, regs: isa.Regs{Target: sp.target}}
	}
	m := sp.moduleAt(f.points[0])
	path := fmt.Sprintf("/proc/%d/map_files/%x-%x", t.id, m.Start, m.End)
	if _, err := os.Stat(path); err != nil {
		path = fmt.Sprintf("/proc/%d/root%s", t.id, m.Name)
	}
	attr := unix.PerfEventAttr{
		Sample: 1, Sample_type: unix.PERF_SAMPLE_TIME | unix.PERF_SAMPLE_REGS_USER | unix.PERF_SAMPLE_STACK_USER,
		Sample_regs_user: sp.target.PerfMask(), Sample_stack_user: uint32(f.stackBytes()),
		Bits: unix.PerfBitDisabled,
	}
	const recordSize = 320 // at most, without the stack
	period := ringSize / maxSampled / uint64(recordSize+f.stackBytes())
	if len(sp.sampled) == 0 && len(f.points) <= maxSampled/16 { // the first may have more than its share
		period *= 8
	}
	for _, addr := range f.points {
		offset := addr - m.Start + m.Offset
		event, err := s.kernel.open(attr, path, offset, t.id)
		if err != nil {
			return err
		}
		t.sampler.events = append(t.sampler.events, event)
		if useBrakes {
			brake, err := s.kernel.open(unix.PerfEventAttr{Sample: period / 2}, path, offset, t.id)
			if err != nil {
				return err
			}
			t.sampler.brakes = append(t.sampler.brakes, brake)
			if err := stopOnOverflow(brake, t.id); err != nil {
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

// stopOnOverflow makes an event a brake: each time that it has counted its period,
// the thread stops until we have emptied the ring. SIGSTOP can't be blocked.
func stopOnOverflow(event *perfevent.Event, id ptrace.Thread) error {
	fd, owner := uintptr(event.FD()), [2]int32{0, int32(id)} // 0 says that it is a thread
	if _, _, errno := unix.Syscall(unix.SYS_FCNTL, fd, unix.F_SETOWN_EX, uintptr(unsafe.Pointer(&owner))); errno != 0 {
		return errno
	}
	_, signalErr := unix.FcntlInt(fd, unix.F_SETSIG, int(unix.SIGSTOP))
	_, flagsErr := unix.FcntlInt(fd, unix.F_SETFL, unix.O_ASYNC)
	return cmp.Or(signalErr, flagsErr)
}

func isBrake(info *ptrace.Siginfo) bool {
	const pollIn = 1
	return unix.Signal(info.Signal) == unix.SIGSTOP && info.Code == pollIn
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
