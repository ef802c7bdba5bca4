package probe

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/internal/linux/ptrace"
	"github.com/backtrail/backtrail/internal/perfevent"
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
	// On s390x, in the one place where they were tried, they changed what the program computed.
	if untrusted := runtime.GOARCH == "s390x"; engine == EnginePtrace || untrusted && engine == EngineAuto {
		return nil
	} else if untrusted {
		return errors.New("uprobes are not supported on s390x; use the ptrace engine")
	}
	var err error
	if k.pmu, err = perfevent.FindPMU("uprobe"); err == nil {
		// Permission is checked before the file is looked for.
		if _, err = k.open(unix.PerfEventAttr{}, "/proc/self/fd/-", 0, perfevent.ThisThread); errors.Is(err, unix.ENOENT) {
			err = nil
		}
	}
	if err != nil && engine == EngineUprobe {
		return fmt.Errorf("uprobes are not available (the ptrace engine does without them): %w", err)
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
		if p.hook != noHook || p.site != nil || p.inKernel || slices.ContainsFunc([]*function{p.entry, p.exit, p.loop, p.loopEnd, p.pass},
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
func (s *session) demote(t *thread) error {
	if s.Engine != EngineAuto || t.sampler == nil {
		return nil
	}
	s.kernel.threshold *= 2
	return s.leaveKernel(t.task.space)
}

// reclaimCopy is due when a thread traps at p. If the program has moved a copy of
// its code over the file's, that has the kernel's breakpoints, but no uprobes.
func (s *session) reclaimCopy(sp *space, p *point) error {
	if p == nil || !p.inKernel {
		return nil
	}
	if _, err := sp.view.Path(p.addr); err == nil {
		return nil
	}
	return s.leaveKernel(sp)
}

// leaveKernel has ptrace catch all calls in an address space.
func (s *session) leaveKernel(sp *space) (err error) {
	for _, t := range s.threads {
		if t.task.space == sp && t.sampler != nil {
			s.stopSampling(t)
		}
	}
	s.kernel.closing.Wait()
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
