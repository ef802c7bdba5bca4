package profile

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/internal/linux/ptrace"
	"github.com/backtrail/backtrail/internal/perfevent"
	"github.com/backtrail/backtrail/perfdata"
)

const (
	largestRing  = 4 << 20
	smallestRing = 64 << 10
	// ringBudget is what the rings of many CPUs share, down to a quarter of largestRing each.
	ringBudget = 32 << 20
	// largestCopy leaves room for the other fields in a record, whose size has 16 bits.
	largestCopy = 63 << 10
	// samplesPerRing is the least that a ring must hold, at the price of shorter copies.
	samplesPerRing = 16

	sampleFields = unix.PERF_SAMPLE_IDENTIFIER | unix.PERF_SAMPLE_TID | unix.PERF_SAMPLE_TIME | unix.PERF_SAMPLE_PERIOD |
		unix.PERF_SAMPLE_CALLCHAIN | unix.PERF_SAMPLE_REGS_USER | unix.PERF_SAMPLE_STACK_USER
)

// A source is the kernel's side of a profile: the events and their rings.
type source struct {
	rings  *perfevent.Rings
	attr   unix.PerfEventAttr
	name   Event
	events []*perfevent.Event
}

func openSource(options Options) (*source, error) {
	arch := archOf(runtime.GOARCH, false)
	if arch == abi.UnknownArch {
		return nil, fmt.Errorf("stacks cannot be unwound on %s", runtime.GOARCH)
	}
	size := largestRing
	for size > largestRing/4 && size*runtime.NumCPU() > ringBudget {
		size /= 2
	}
	rings, err := perfevent.NewRings(size, smallestRing)
	if err != nil {
		return nil, err
	}
	s := &source{rings: rings, attr: unix.PerfEventAttr{
		Sample: options.Frequency, Sample_type: sampleFields, Read_format: unix.PERF_FORMAT_LOST,
		Sample_regs_user: regsMask(arch), Sample_stack_user: uint32(min(largestCopy, rings.Rings[0].Size()/samplesPerRing)),
		Bits: unix.PerfBitInherit | unix.PerfBitExcludeKernel | unix.PerfBitExcludeHv | unix.PerfBitFreq |
			unix.PerfBitMmap | unix.PerfBitMmap2 | perfevent.BitBuildID | unix.PerfBitComm | unix.PerfBitCommExec |
			unix.PerfBitTask | unix.PerfBitSampleIDAll | unix.PerfBitExcludeCallchainKernel,
	}}
	if arch != abi.AMD64 {
		s.attr.Bits |= unix.PerfBitExcludeCallchainUser // only goReturns has a use for it
	}
	if options.Event != EventClock {
		err = s.choose(EventCycles, unix.PERF_TYPE_HARDWARE, unix.PERF_COUNT_HW_CPU_CYCLES)
	}
	if options.Event == EventClock || options.Event == EventAuto && (err != nil || isHybrid()) {
		err = s.choose(EventClock, unix.PERF_TYPE_SOFTWARE, unix.PERF_COUNT_SW_CPU_CLOCK)
	}
	if err != nil {
		rings.Close()
		return nil, fmt.Errorf("sampling %s: %w", s.name, err)
	}
	return s, nil
}

// isHybrid reports whether the machine may have several kinds of core, of which
// one event for cycles would cover only one.
func isHybrid() bool {
	if runtime.GOARCH == "arm64" {
		sources, _ := filepath.Glob("/sys/bus/event_source/devices/*/cpus")
		return len(sources) > 1
	}
	_, err := perfevent.FindPMU("cpu_atom")
	return err == nil
}

// choose tries an event on ourselves, and drops what an older kernel lacks.
func (s *source) choose(name Event, kind uint32, config uint64) (err error) {
	s.name = name
	attr := s.attr
	attr.Type, attr.Config = kind, config
	for _, downgrade := range []func(){
		func() {},
		func() { attr.Read_format = 0 }, // before Linux 6.0
		func() { attr.Bits &^= perfevent.BitBuildID }, // before 5.12
	} {
		downgrade()
		trial := attr
		trial.Bits |= unix.PerfBitDisabled
		perfevent.UseClock(&trial)
		var event *perfevent.Event
		if event, err = perfevent.Open(&trial, perfevent.ThisThread, s.rings.CPUs[0]); err == nil {
			s.attr = attr
			return event.Close()
		}
		if !errors.Is(err, unix.EINVAL) {
			break
		}
	}
	return err
}

// description says what a profile's file needs to know of the event.
func (s *source) description() perfdata.Attr {
	return perfdata.Attr{Name: string(s.name) + ":u", Type: s.attr.Type, Config: s.attr.Config, Period: s.attr.Sample, Freq: true}
}

func (s *source) add(attr unix.PerfEventAttr, tid int) error {
	events, err := s.rings.Add(attr, tid)
	s.events = append(s.events, events...)
	return err
}

// followChild makes the calling thread's next child be sampled from its exec on.
// The thread's own events stay off, since it never calls exec.
func (s *source) followChild() error {
	attr := s.attr
	attr.Bits |= unix.PerfBitDisabled | unix.PerfBitEnableOnExec
	return s.add(attr, perfevent.ThisThread)
}

// followProcess samples all threads of a running process. One that starts
// meanwhile may get its own events besides those that it inherits.
func (s *source) followProcess(pid int) error {
	const rounds = 4 // a process may never stop starting threads, but those inherit
	tried := map[ptrace.Thread]bool{}
	for round, before := 0, -1; round < rounds && len(tried) > before; round++ {
		before = len(tried)
		threads, _ := ptrace.Thread(pid).Siblings()
		for _, thread := range threads {
			if tried[thread] {
				continue
			}
			tried[thread] = true
			if err := s.add(s.attr, int(thread)); err != nil && !errors.Is(err, unix.ESRCH) && !thread.HasEnded() {
				return err
			}
		}
	}
	if len(s.events) == 0 {
		return os.ErrProcessDone
	}
	return nil
}

// stop ends the sampling. It returns how many records were lost, if the kernel says.
func (s *source) stop() (lost uint64) {
	for _, event := range s.events {
		_ = event.Disable() // closing it will do the same
		if values, _ := event.Values(); len(values) > 1 {
			lost += values[1]
		}
	}
	return lost
}
