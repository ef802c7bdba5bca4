package hardware

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/internal/perfevent"
	"github.com/backtrail/backtrail/internal/testenv"
)

// askPerf returns what perf says while it tries to record on a sysfs tree.
func askPerf(t *testing.T, sysfs string, args ...string) string {
	args = slices.Concat([]string{testenv.Tool(t, "perf"), "record", "-vv", "-o", filepath.Join(t.TempDir(), "perf.data")}, args)
	// perf sets PT up only where CPUID says Intel, as valgrind's always does.
	if cpus, _ := os.ReadFile("/proc/cpuinfo"); !strings.Contains(string(cpus), "GenuineIntel") {
		args = append([]string{testenv.Tool(t, "valgrind"), "-q", "--tool=none"}, args...)
	}
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Env = append(os.Environ(), "SYSFS_PATH="+sysfs, "PERF_CONFIG="+os.DevNull)
	out, _ := cmd.CombinedOutput() // it fails, having printed what it asked for
	return string(out)
}

// perfAttr returns the fields that perf set for the tracer.
func perfAttr(t *testing.T, out string) map[string]string {
	for _, block := range strings.Split(out, "perf_event_attr:\n")[1:] {
		block, _, _ = strings.Cut(block, "\n---")
		fields := map[string]string{}
		for _, m := range regexp.MustCompile(`(?m)^  (\{.*\}|\S+) +(\S+)`).FindAllStringSubmatch(block, -1) {
			fields[m[1]] = m[2]
		}
		if fields["type"] == fmt.Sprint(simulatedType) {
			// These two depend on perf's version: the driver ignores exclude_guest.
			delete(fields, "size")
			delete(fields, "exclude_guest")
			return fields
		}
	}
	t.Fatalf("perf printed no attr:\n%s", out)
	return nil
}

// asPerfPrints leaves out no field that is set.
func asPerfPrints(t *testing.T, attr unix.PerfEventAttr) map[string]string {
	fields := map[string]string{
		"type": fmt.Sprint(attr.Type), "config": fmt.Sprintf("%#x", attr.Config), "{ sample_period, sample_freq }": fmt.Sprint(attr.Sample),
	}
	names := func(set *uint64, bits []uint64, names string) (list []string) {
		for i, name := range strings.Fields(names) {
			if *set&bits[i] != 0 {
				list, *set = append(list, name), *set&^bits[i]
			}
		}
		return list
	}
	fields["sample_type"] = strings.Join(names(&attr.Sample_type, []uint64{1, 2, 4, 128, 1 << 16}, "IP TID TIME CPU IDENTIFIER"), "|")
	fields["read_format"] = strings.Join(names(&attr.Read_format, []uint64{4, 16}, "ID LOST"), "|")
	for _, name := range names(&attr.Bits, []uint64{1, 2, 1 << 5, 1 << 6, 1 << 12, 1 << 18}, "disabled inherit exclude_kernel exclude_hv enable_on_exec sample_id_all") {
		fields[name] = "1"
	}
	if attr.Aux_watermark != 0 {
		fields["aux_watermark"] = fmt.Sprint(attr.Aux_watermark)
	}
	if attr.Type, attr.Config, attr.Sample, attr.Aux_watermark = 0, 0, 0, 0; attr != (unix.PerfEventAttr{}) {
		t.Errorf("further fields are set: %+v", attr)
	}
	return fields
}

func TestAttrIsPerfs(t *testing.T) {
	trees := map[string]map[string]string{
		"skylake":      nil,
		"broadwell":    {"caps/mtc": "0", "caps/mtc_periods": "0", "caps/psb_cyc": "0", "caps/psb_periods": "0", "caps/cycle_thresholds": "0"},
		"linux 4.9":    {"format/pt": "", "format/branch": ""},
		"long periods": {"caps/mtc_periods": "240", "caps/psb_periods": "30"},
		"short ones":   {"caps/mtc_periods": "205", "caps/psb_periods": "3"},
		"no psb_cyc":   {"caps/psb_cyc": "0"},
		"few caps":     {"caps/mtc": "", "caps/psb_cyc": ""},
	}
	sleeper := startProcess(t, testenv.Tool(t, "sleep"), "100")
	// We always ask for the time and the CPU, which perf does for buffers of CPUs.
	const perThread = "--per-thread -T --sample-cpu"
	modes := map[string]struct {
		options Options
		perf    string
	}{
		"default":    {Options{}, "-e intel_pt//u"},
		"snapshot":   {Options{Last: 1 << 20}, "-S -e intel_pt//u"},
		"cycles":     {Options{Settings: Settings{Timing: TimingCycles}}, "-e intel_pt/cyc=1/u"},
		"coarse":     {Options{Settings: Settings{Timing: TimingCoarse}}, "-e intel_pt/mtc=0,mtc_period=0/u"},
		"kernel":     {Options{Settings: Settings{Kernel: true}}, "-e intel_pt//"},
		"attached":   {Options{PID: sleeper}, "-e intel_pt//u"},
		"per-thread": {Options{PID: sleeper, Settings: Settings{PerThread: true}}, perThread + " -e intel_pt//u"},
	}
	for tree, changes := range trees {
		for name, mode := range modes {
			if tree != "skylake" && name != "default" {
				continue
			}
			t.Run(tree+"/"+name, func(t *testing.T) {
				k, options, args := simulate(t, changes), optionsFor(t, "true"), strings.Fields("-m,1M "+mode.perf)
				options.Last, options.Settings, options.BufferSize = mode.options.Last, mode.options.Settings, 1<<20
				if mode.options.PID != 0 {
					options.Command, options.PID, options.Duration, args = nil, sleeper, 1, append(args, "-p", fmt.Sprint(sleeper))
				} else {
					args = append(args, "true")
				}
				want := perfAttr(t, askPerf(t, k.sysfs, args...))
				_, err := k.run(options)
				must(t, err)
				if got := asPerfPrints(t, k.attrs[0]); !maps.Equal(got, want) {
					t.Errorf("our attr is\n%v, and perf's\n%v", got, want)
				}
			})
		}
	}
}

func TestFiltersArePerfs(t *testing.T) {
	library := testenv.Compile(t, "gcc", "calls.so", "-O1", "-shared", "-fPIC", "-Wl,-Ttext-segment=0x500000", "testdata/library.c")
	program := compileScenes(t)
	for ours, perfs := range map[string]string{
		"target":                      "filter target @ " + program,
		"target main":                 "filter target @ " + program + ", filter main @ " + program,
		"library_function@" + library: "filter library_function #1 @ " + library,
	} {
		k, options := simulate(t, nil), optionsFor(t, program, "calls", "1")
		options.Filters = strings.Fields(ours)
		_, err := k.run(options)
		must(t, err)
		out := askPerf(t, k.sysfs, "-e", "intel_pt//u", "--filter", perfs, "true")
		if len(k.filters) != len(k.attrs) || !strings.Contains(out, "Address filter: "+k.filters[0]+"\n") {
			t.Errorf("%s: we set %q on %d tracers, and perf says\n%s", ours, k.filters, len(k.attrs), out)
		}
		if got := infoOf(t, options.Output).Filter; got != k.filters[0] {
			t.Errorf("the file has the filter %q, not %q", got, k.filters[0])
		}
	}
}

func TestFilterRanges(t *testing.T) {
	program := compileScenes(t)
	start, end := symbolOf(t, program, "target")
	k, options := simulate(t, nil), optionsFor(t, program, "calls", "1")
	options.Filters = []string{"target", fmt.Sprintf("%#x-%#x", start, end), "@" + program}
	_, err := k.run(options)
	must(t, err)
	// The range is the function again. At 0x1000 the headers' mapping would take the filter.
	if want := fmt.Sprintf("filter %#x/%#x@%s,filter 0x1001/", start-0x400000, end-start, program); !strings.HasPrefix(k.filters[0], want) {
		t.Errorf("the filter is %q, not %q…", k.filters[0], want)
	}
}

func TestRefusals(t *testing.T) {
	program := compileScenes(t)
	for _, c := range []struct {
		sysfs   map[string]string
		options Options
		want    string
	}{
		{map[string]string{"type": ""}, Options{}, "no Intel PT: use --engine soft"},
		{map[string]string{"caps/psb_cyc": "0"}, Options{Settings: Settings{Timing: TimingCycles}}, "use --timing normal"},
		{map[string]string{"nr_addr_filters": ""}, Options{Settings: Settings{Filters: []string{"main"}}}, "cannot filter"},
		{nil, Options{Settings: Settings{Timing: "fast"}}, "choose coarse, normal or cycles"},
		{nil, Options{Settings: Settings{Filters: []string{"main", "target", "_start"}}}, "3 address ranges, and this processor has 2"},
		{nil, Options{Settings: Settings{Filters: []string{"nowhere"}}}, "no such function"},
		{nil, Options{Settings: Settings{Filters: []string{"main@/no/file"}}}, "no such file"},
		{nil, Options{Settings: Settings{Filters: []string{"0x10-0x20"}}}, "not within the code"},
		{nil, Options{Settings: Settings{Filters: []string{"0x20-0x10"}}}, "END above START"},
		{nil, Options{Settings: Settings{Filters: []string{"0xffffffff81000000-0xffffffff81001000"}}}, "add --kernel"},
		{nil, Options{Last: 8 << 30}, "at most 4G"},
		{nil, Options{Last: 1 << 20}, "1024 KiB for each CPU: mmap: operation not permitted: raise 'ulimit -l'"},
		{nil, Options{Last: 1 << 20, Settings: Settings{PerThread: true}}, "1024 KiB for each thread"},
	} {
		k, options := simulate(t, c.sysfs), optionsFor(t, program, "abort")
		options.Last, options.Settings, k.lockable = c.options.Last, c.options.Settings, 256<<10
		result, err := k.run(options)
		wantError(t, err, c.want)
		if _, err := os.Stat(options.Output); err == nil || result.PID != 0 {
			t.Errorf("%s: a file or a program is left", c.want)
		}
	}
}

func TestBuffersShrinkToFit(t *testing.T) {
	k := simulate(t, nil)
	k.lockable = 256 << 10
	_, err := k.run(optionsFor(t, "true"))
	must(t, err)
	if size, watermark := len(k.rings[0].trace.Data), k.attrs[len(k.attrs)-1].Aux_watermark; size != k.lockable || watermark != 64<<10 {
		t.Errorf("the buffer has %d bytes, and wakes at %d", size, watermark)
	}
}

// The kernel checks an area's place and size, and the locked memory, before it asks
// whether the event can have one. Any mistake there is EINVAL.
func TestKernelTakesAreaUpToTheDriver(t *testing.T) {
	simulate(t, nil)
	for _, overwrite := range []bool{false, true} {
		e, err := openKernelEvent(idleAttr(), perfevent.ThisThread, perfevent.AnyCPU)
		must(t, err)
		const oldNotSupported = unix.Errno(524)
		if _, err := e.mapRing(minArea, minArea, overwrite); !errors.Is(err, unix.EOPNOTSUPP) && !errors.Is(err, oldNotSupported) {
			t.Errorf("mapping an area on a dummy event: %v", err)
		}
	}
}

func FuzzFilter(f *testing.F) {
	for _, seed := range []string{"main", "f@plt@./x", "0x10-0x20@/bin/ls", "@/", "0x-"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if got, err := parseFilter(text); err == nil && (got == filter{} || got.end != 0 && got.start >= got.end) {
			t.Errorf("%q gives %+v", text, got)
		}
	})
}
