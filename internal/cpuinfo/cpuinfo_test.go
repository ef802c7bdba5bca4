package cpuinfo

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"testing/fstest"

	"github.com/backtrail/backtrail/internal/testenv"
	"github.com/backtrail/backtrail/xsave"
)

type leaves map[[2]uint32][4]uint32

func (l leaves) cpuid(leaf, subleaf uint32) (a, b, c, d uint32) {
	r := l[[2]uint32{leaf, subleaf}]
	return r[0], r[1], r[2], r[3]
}

var (
	skylake = leaves{
		{0, 0}: {0x16, 0x756e6547, 0x6c65746e, 0x49656e69}, {1, 0}: {0x506e3}, {7, 0}: {0, 1 << 25},
		{0x14, 0}: {1, 0xf, 7}, {0x14, 1}: {0x2490002, 0x3f3fff},
	}
	zen4 = leaves{{0, 0}: {0x10, 0x68747541, 0x444d4163, 0x69746e65}, {1, 0}: {0xa10f11}}
)

func TestPTCapabilities(t *testing.T) {
	sysfs := fstest.MapFS{"type": {Data: []byte("8\n")}, "caps/mtc_periods": {Data: []byte("249\n")}, "caps/mtc": {Data: []byte("1\n")}}
	r := describe(skylake.cpuid, sysfs)
	var out bytes.Buffer
	_ = r.WriteText(&out)
	for _, line := range []string{
		`\(GenuineIntel 6/94/3\)`, "offered by the processor, offered by the kernel", `mtc_periods +0x249 +0x249`, `mtc +1 +1`,
		`psb_periods +0x3f +-`, `cycle_thresholds +0x3fff`, `num_address_ranges +2`, `ptwrite +0`, `single_range_output +1`,
	} {
		if !regexp.MustCompile(line).Match(out.Bytes()) {
			t.Errorf("no %q in:\n%s", line, &out)
		}
	}
	if problem, _ := r.ptObstacle(); problem != "" {
		t.Error(problem)
	}
}

func TestWhyThereIsNoPT(t *testing.T) {
	for want, cpu := range map[string]leaves{
		"the kernel offers no intel_pt": skylake,
		"this is AuthenticAMD":          zen4,
		"virtual machine":               {{0, 0}: skylake[[2]uint32{}], {1, 0}: {0x506e3, 0, 1 << 31}},
		"this processor has no":         {{0, 0}: skylake[[2]uint32{}]},
		"needs an Intel processor":      {},
	} {
		r := describe(cpu.cpuid, fstest.MapFS{})
		r.Platform = "linux/amd64"
		if problem, fix := r.ptObstacle(); !strings.Contains(problem, want) || fix == "" {
			t.Errorf("got %q, with the fix %q; want %q", problem, fix, want)
		}
	}
	if p := identify(zen4.cpuid); p.Family != 25 || p.Model != 17 {
		t.Errorf("Zen 4 is %+v", p)
	}
}

func TestThisMachine(t *testing.T) {
	testenv.LinuxAMD64(t)
	r := Examine()
	for _, c := range append(r.Engines, r.Facilities...) {
		if mustWork := c.Name == "soft" || c.Name == "step"; !c.Works && (mustWork || c.Fix == "") {
			t.Errorf("%+v", c)
		}
	}
	kernels, err := os.ReadFile(testenv.File(t, "/proc/cpuinfo"))
	if err != nil {
		t.Fatal(err)
	}
	p := r.Processor
	for _, line := range []string{"vendor_id\t: " + p.Vendor, fmt.Sprint("cpu family\t: ", p.Family), fmt.Sprint("model\t\t: ", p.Model)} {
		if !bytes.Contains(kernels, []byte(line+"\n")) {
			t.Errorf("/proc/cpuinfo lacks %q", line)
		}
	}
	if bytes.Contains(kernels, []byte(" intel_pt")) != r.PT.InProcessor {
		t.Errorf("/proc/cpuinfo disagrees with %+v", r.PT)
	}
	for name, value := range r.PT.Sysfs {
		if ours, ok := r.PT.CPUID[name]; ok && ours != value {
			t.Errorf("%s is %#x, and sysfs says %#x", name, ours, value)
		}
	}
}

// msrs answers as the msr device does.
type msrs map[int64]uint64

func (m msrs) ReadAt(buf []byte, number int64) (int, error) {
	value, ok := m[number]
	if !ok {
		return 0, syscall.EIO
	}
	return binary.Encode(buf, binary.LittleEndian, value)
}

func TestReadPTRegisters(t *testing.T) {
	device := msrs{0x570: 2, 0x560: 3, 0x561: 4, 0x571: 5, 0x572: 6, 0x580: 7, 0x581: 8, 0x582: 9, 0x583: 10, 0xda0: 0x100}
	want := xsave.PTState{Ctl: 2, OutputBase: 3, OutputMaskPtrs: 4, Status: 5, CR3Match: 6, Addr0A: 7, Addr0B: 8, Addr1A: 9, Addr1B: 10}
	state, err := readPTRegisters(device)
	if err != nil {
		t.Fatal(err)
	}
	if got, _ := state.State.PT(); got != want || !state.XSS.Has(xsave.PT) || state.Warnings != nil {
		t.Errorf("read %+v, %v, %q", got, state.XSS, state.Warnings)
	}

	delete(device, 0x583) // Broadwell has no address ranges, and no XSAVES
	delete(device, 0xda0)
	if state, err = readPTRegisters(device); err != nil || state.XSS != nil || !strings.Contains(fmt.Sprint(state.Warnings), "no IA32_RTIT_ADDR1_B") {
		t.Errorf("%+v, %v", state, err)
	}
	delete(device, 0x570)
	if _, err = readPTRegisters(device); err == nil || !strings.Contains(err.Error(), "IA32_RTIT_CTL (MSR 0x570)") {
		t.Error(err)
	}
}
