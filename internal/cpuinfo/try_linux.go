package cpuinfo

import (
	"errors"
	"fmt"
	"os"
	"reflect"
	"runtime"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/internal/linux/ptrace"
	"github.com/backtrail/backtrail/internal/perfevent"
)

func kernelRelease() string {
	var name unix.Utsname
	_ = unix.Uname(&name)
	return unix.ByteSliceToString(name.Release[:])
}

const userOnly = unix.PerfBitExcludeKernel | unix.PerfBitExcludeHv

// onThisThread makes a Check of a trial that watches its own thread.
func onThisThread(name string, try func() (string, error)) Check {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	outcome, err := try()
	if refusal, ok := errors.AsType[*perfevent.Refusal](err); ok {
		return Check{Name: name, Reason: refusal.Call + ": " + refusal.Err.Error(), Fix: refusal.Remedy}
	} else if err != nil {
		return Check{Name: name, Reason: err.Error()}
	}
	return Check{Name: name, Works: true, Reason: outcome}
}

func tryPTEvent() Check {
	return onThisThread("pt", func() (string, error) {
		pmu, err := perfevent.FindPMU("intel_pt")
		if err != nil {
			return "", err
		}
		event, err := perfevent.Open(&unix.PerfEventAttr{Type: pmu.Type, Bits: userOnly | unix.PerfBitDisabled}, perfevent.ThisThread, perfevent.AnyCPU)
		if err != nil {
			return "", err
		}
		return "the machine is ready: the kernel opened an intel_pt event", event.Close()
	})
}

func checkFacilities() []Check {
	uprobes := onThisThread("uprobes", tryUprobe)
	if _, err := perfevent.FindPMU("uprobe"); err != nil {
		uprobes.Fix = "use Linux 4.17 or later with CONFIG_UPROBE_EVENTS, and mount /sys"
	}
	if !uprobes.Works && uprobes.Fix != "" {
		uprobes.Fix += "; without them, probe uses ptrace"
	}
	return []Check{onThisThread("sampling", trySampling), uprobes}
}

func trySampling() (string, error) {
	if err := sampleOnce(unix.PERF_TYPE_SOFTWARE, unix.PERF_COUNT_SW_CPU_CLOCK); err != nil {
		return "", err
	}
	if sampleOnce(unix.PERF_TYPE_HARDWARE, unix.PERF_COUNT_HW_CPU_CYCLES) != nil {
		return "took a sample with cpu-clock; there is no cycle counter to sample with", nil
	}
	return "took samples with cpu-clock and with cycles", nil
}

// sampleOnce spins until the event gives a sample with a register and some stack.
func sampleOnce(kind uint32, config uint64) error {
	const patience = 200 * time.Millisecond // of this thread's own time
	event, err := perfevent.Open(&unix.PerfEventAttr{
		Type: kind, Config: config, Bits: userOnly, Sample: 500_000,
		Sample_type: unix.PERF_SAMPLE_REGS_USER | unix.PERF_SAMPLE_STACK_USER, Sample_regs_user: 1, Sample_stack_user: 64,
	}, perfevent.ThisThread, perfevent.AnyCPU)
	if err != nil {
		return err
	}
	ring, err := event.Map(os.Getpagesize())
	if err != nil {
		_ = event.Close()
		return err
	}
	defer ring.Close()
	for start := threadTime(); ring.Peek() == 0; {
		if threadTime()-start > patience {
			return errors.New("the kernel opened the event, but gave no sample")
		}
		for n := 0; n < 100_000; { // only user time is sampled
			n = trialFunction(n)
		}
	}
	return nil
}

func threadTime() time.Duration {
	var now unix.Timespec
	if unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &now) != nil {
		return time.Duration(time.Now().UnixNano())
	}
	return time.Duration(now.Nano())
}

//go:noinline
func trialFunction(n int) int { return n + 1 }

// tryUprobe probes a function of our own, on this thread alone.
func tryUprobe() (string, error) {
	const calls = 3
	pmu, err := perfevent.FindPMU("uprobe")
	if err != nil {
		return "", err
	}
	offset, err := fileOffset(uint64(reflect.ValueOf(trialFunction).Pointer()))
	if err != nil {
		return "", err
	}
	var pinner runtime.Pinner
	defer pinner.Unpin()
	path := new([32]byte)
	pinner.Pin(path)
	copy(path[:], "/proc/self/exe")
	attr := &unix.PerfEventAttr{Type: pmu.Type, Ext1: uint64(uintptr(unsafe.Pointer(path))), Ext2: offset}
	event, err := perfevent.Open(attr, perfevent.ThisThread, perfevent.AnyCPU)
	if err != nil {
		return "", err
	}
	defer event.Close()
	for n := 0; n < calls; {
		n = trialFunction(n)
	}
	counts, err := event.Values()
	if err != nil {
		return "", err
	}
	if counts[0] != calls {
		return "", fmt.Errorf("a trial probe counted %d of %d calls", counts[0], calls)
	}
	return fmt.Sprintf("a trial probe counted %d of %d calls", calls, calls), nil
}

func fileOffset(addr uint64) (uint64, error) {
	mappings, err := ptrace.Thread(os.Getpid()).Mappings()
	if err != nil {
		return 0, err
	}
	for _, m := range mappings {
		if m.Start <= addr && addr < m.End {
			return addr - m.Start + m.Offset, nil
		}
	}
	return 0, errors.New("/proc/self/maps does not list our own code")
}
