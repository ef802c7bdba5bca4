package hardware

import (
	"errors"
	"fmt"
	"io/fs"
	"math/bits"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/internal/perfevent"
)

const (
	bitRemoveOnExec = 1 << 36

	userOnly = unix.PerfBitExcludeKernel | unix.PerfBitExcludeHv
	// sampleFields is the same for all events, so that one layout fits all records.
	sampleFields = unix.PERF_SAMPLE_IDENTIFIER | unix.PERF_SAMPLE_IP | unix.PERF_SAMPLE_TID | unix.PERF_SAMPLE_TIME | unix.PERF_SAMPLE_CPU
)

// A pmu is what sysfs says of intel_pt.
type pmu struct {
	perfevent.PMU
	caps map[string]uint64
}

func (h *host) findPMU() (*pmu, error) {
	found, err := perfevent.PMUAt(h.pmuDir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w: use --engine soft, which needs none; 'backtrail cpu' says why", ErrAbsent)
	} else if err != nil {
		return nil, err
	}
	return &pmu{found, perfevent.Capabilities(os.DirFS(h.pmuDir))}, nil
}

// number reads a decimal file, such as "nr_addr_filters", or returns 0.
func (p *pmu) number(name string) int {
	text, _ := p.Read(name)
	n, _ := strconv.Atoi(text)
	return n
}

// offers takes a capability that the kernel does not list for present, as perf does.
func (p *pmu) offers(name string) bool {
	value, listed := p.caps[name]
	return !listed || value != 0
}

func (p *pmu) hasMTC() bool { return p.offers("mtc") && p.caps["mtc_periods"] != 0 }

// nearestPeriod returns the highest of the allowed exponents up to 3, or else the lowest.
func nearestPeriod(allowed uint64) uint64 {
	if low := allowed & 0b1111; low != 0 {
		return uint64(bits.Len64(low) - 1)
	}
	return uint64(bits.TrailingZeros64(allowed))
}

// config chooses the packets. With normal timing they are perf's default ones.
func (p *pmu) config(timing string) (config uint64, err error) {
	terms := map[string]uint64{"tsc": 1}
	if p.hasMTC() && timing != TimingCoarse {
		terms["mtc"], terms["mtc_period"] = 1, nearestPeriod(p.caps["mtc_periods"])
	}
	if p.hasMTC() && p.offers("psb_cyc") && p.caps["psb_periods"] != 0 {
		terms["psb_period"] = nearestPeriod(p.caps["psb_periods"])
	}
	if timing == TimingCycles {
		if !p.offers("psb_cyc") {
			return 0, errors.New("this processor's traces cannot count cycles: use --timing normal")
		}
		terms["cyc"] = 1
	}
	// A kernel without these two always traces branches, and rejects their bits.
	_, errPT := p.ConfigMask("pt")
	if _, errBranch := p.ConfigMask("branch"); errPT == nil && errBranch == nil {
		terms["pt"], terms["branch"] = 1, 1
	}
	for name, value := range terms {
		mask, err := p.ConfigMask(name)
		if err != nil {
			return 0, fmt.Errorf("the kernel does not say how to set intel_pt's %s: %w", name, err)
		}
		config |= value << bits.TrailingZeros64(mask) & mask
	}
	return config, nil
}

// A plan is what all of a recording's events have in common.
type plan struct {
	pmu                         *pmu
	config                      uint64
	filter                      string // in the kernel's syntax
	perThread, kernel, snapshot bool
	// onExec means that events wait for the program's exec to enable them.
	onExec bool
	// The size of a trace buffer is the largest in this range that can be locked.
	leastSize, mostSize int
}

func newPlan(p *pmu, options *Options, cpus int) (*plan, error) {
	config, err := p.config(options.Timing)
	if err != nil {
		return nil, err
	}
	plan := &plan{
		pmu: p, config: config, perThread: options.PerThread, kernel: options.Kernel, snapshot: options.Last != 0,
		onExec: options.PID == 0 && !options.PerThread && options.Trigger == nil && len(options.Filters) == 0, // see filterWatch
	}
	return plan, plan.chooseSizes(options, cpus)
}

func (p *plan) chooseSizes(options *Options, cpus int) error {
	const (
		threadSize, cpuSize = 4 << 20, 16 << 20
		budget              = 256 << 20 // for all CPUs, unless they are very many
		// afterTrigger is room for what is traced until we have seen a trigger fire.
		afterTrigger = 4 << 20
	)
	if max(options.Last, options.BufferSize) > maxArea {
		return errTooLarge
	}
	atLeast := func(size uint64) int { return 1 << bits.Len64(min(max(size, minArea), maxArea)-1) }
	p.leastSize = atLeast(max(options.Last, options.BufferSize))
	switch {
	case options.BufferSize != 0:
		p.mostSize = p.leastSize
	case options.Trigger != nil:
		p.mostSize = atLeast(options.Last + afterTrigger)
	case p.snapshot:
		p.mostSize = p.leastSize
	case p.perThread:
		p.mostSize = threadSize
	default:
		p.mostSize = min(max(atLeast(uint64(budget/cpus)), threadSize), cpuSize)
	}
	return nil
}

func flag(set bool, bit uint64) uint64 {
	if set {
		return bit
	}
	return 0
}

// tracer returns the event that perf record opens for intel_pt. The kernel can't
// share one thread's buffer with its children, so per-thread events are not inherited.
func (p *plan) tracer(traceSize int) unix.PerfEventAttr {
	attr := unix.PerfEventAttr{
		Type: p.pmu.Type, Config: p.config, Sample: 1,
		Sample_type: sampleFields, Read_format: unix.PERF_FORMAT_ID | unix.PERF_FORMAT_LOST,
		Bits: unix.PerfBitDisabled | unix.PerfBitSampleIDAll | flag(!p.kernel, userOnly) |
			flag(!p.perThread, unix.PerfBitInherit) | flag(p.onExec, unix.PerfBitEnableOnExec),
	}
	if !p.snapshot {
		attr.Aux_watermark = uint32(traceSize / 4)
	}
	return attr
}

// sideband returns the event that reports mappings, threads and context switches.
// The tracer can't, since it is off whenever its buffer is full or being copied.
func (p *plan) sideband() unix.PerfEventAttr {
	attr := idleAttr()
	attr.Bits = userOnly | unix.PerfBitSampleIDAll | unix.PerfBitInherit | unix.PerfBitTask |
		unix.PerfBitMmap | unix.PerfBitMmap2 | perfevent.BitBuildID | unix.PerfBitComm | unix.PerfBitCommExec |
		flag(!p.perThread, unix.PerfBitContextSwitch) | flag(p.onExec, unix.PerfBitDisabled|unix.PerfBitEnableOnExec)
	return attr
}

// idleAttr returns an event that does nothing but hold a ring.
func idleAttr() unix.PerfEventAttr {
	return unix.PerfEventAttr{
		Type: unix.PERF_TYPE_SOFTWARE, Config: unix.PERF_COUNT_SW_DUMMY, Sample: 1, Sample_type: sampleFields,
		Bits: userOnly | unix.PerfBitDisabled,
	}
}

// breakpointAttr returns the event that wakes us when the instruction at addr runs.
func breakpointAttr(addr uint64) unix.PerfEventAttr {
	const execute, length = 4, 8 // x86 wants the size of a long for any instruction
	return unix.PerfEventAttr{
		Type: unix.PERF_TYPE_BREAKPOINT, Bp_type: execute, Ext1: addr, Ext2: length,
		Sample: 1, Wakeup: 1, Sample_type: sampleFields,
		Bits: userOnly | unix.PerfBitDisabled | unix.PerfBitSampleIDAll | unix.PerfBitInherit | bitRemoveOnExec,
	}
}
