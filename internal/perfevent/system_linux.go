package perfevent

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// A PMU is a source of events that the kernel describes in sysfs.
type PMU struct {
	Type uint32 // for perf_event_attr
	dir  string
}

// FindPMU looks up a source such as "uprobe" or "intel_pt". If there is none,
// the error matches [os.ErrNotExist].
func FindPMU(name string) (PMU, error) {
	return PMUAt(filepath.Join("/sys/bus/event_source/devices", name))
}

// PMUAt is like [FindPMU] for the source that a folder describes.
func PMUAt(dir string) (PMU, error) {
	p := PMU{dir: dir}
	text, err := p.Read("type")
	if err == nil {
		_, err = fmt.Sscan(text, &p.Type)
	}
	if err != nil {
		return PMU{}, fmt.Errorf("this kernel offers no %s events: %w", filepath.Base(dir), err)
	}
	return p, nil
}

// Read returns one of the PMU's files, such as "caps/mtc", without its newline.
func (p PMU) Read(name string) (string, error) {
	data, err := os.ReadFile(filepath.Join(p.dir, name))
	return strings.TrimSpace(string(data)), err
}

// ConfigMask returns the bits of perf_event_attr.config that hold a setting,
// such as "retprobe".
func (p PMU) ConfigMask(name string) (mask uint64, err error) {
	text, err := p.Read("format/" + name)
	if err != nil {
		return 0, err
	}
	list, err := parseList(strings.TrimPrefix(text, "config:"))
	for _, bit := range list {
		mask |= 1 << bit
	}
	return mask, err
}

// OnlineCPUs returns the numbers of the CPUs that can run threads.
func OnlineCPUs() ([]int, error) {
	data, err := os.ReadFile("/sys/devices/system/cpu/online")
	if err == nil {
		return parseList(strings.TrimSpace(string(data)))
	}
	// A chroot often has /proc and no /sys.
	data, _ = os.ReadFile("/proc/stat")
	var cpus []int
	for line := range strings.Lines(string(data)) {
		name, _, _ := strings.Cut(line, " ")
		if n, err := strconv.Atoi(strings.TrimPrefix(name, "cpu")); err == nil {
			cpus = append(cpus, n)
		}
	}
	if cpus == nil {
		return nil, fmt.Errorf("listing the CPUs: %w", err)
	}
	return cpus, nil
}

// parseList reads numbers and ranges, such as "0-3,8".
func parseList(text string) (list []int, err error) {
	for item := range strings.SplitSeq(text, ",") {
		from, to, isRange := strings.Cut(item, "-")
		if !isRange {
			to = from
		}
		first, errFirst := strconv.ParseUint(from, 10, 16)
		last, errLast := strconv.ParseUint(to, 10, 16)
		if errFirst != nil || errLast != nil || last < first {
			return nil, fmt.Errorf("%q is no list of numbers and ranges", text)
		}
		for n := first; n <= last; n++ {
			list = append(list, int(n))
		}
	}
	return list, nil
}
