package cpuinfo

import (
	"io/fs"
	"math/bits"
	"strings"

	"github.com/backtrail/backtrail/internal/perfevent"
	"github.com/backtrail/backtrail/xsave"
)

// PT says what the processor and the kernel offer of Intel PT.
type PT struct {
	InProcessor bool `json:"processor"`
	InKernel    bool `json:"kernel"`
	// Both hold capabilities under Linux's names: from CPUID leaf 0x14, and from sysfs.
	CPUID map[string]uint64 `json:"cpuid,omitempty"`
	Sysfs map[string]uint64 `json:"sysfs,omitempty"`
}

const eax, ebx, ecx = 0, 1, 2

var ptCapabilities = []struct {
	name              string
	subleaf, register int
	mask              uint32
	meaning           string
}{
	{"max_subleaf", 0, eax, 0xffff_ffff, "the last subleaf of CPUID leaf 0x14"},
	{"cr3_filtering", 0, ebx, 1 << 0, "tracing one address space"},
	{"psb_cyc", 0, ebx, 1 << 1, "cycle packets, and a choice of PSB period"},
	{"ip_filtering", 0, ebx, 1 << 2, "tracing or stopping inside address ranges"},
	{"mtc", 0, ebx, 1 << 3, "periodic time packets"},
	{"ptwrite", 0, ebx, 1 << 4, "the ptwrite instruction"},
	{"power_event_trace", 0, ebx, 1 << 5, "sleep state packets"},
	{"psb_pmi_preservation", 0, ebx, 1 << 6, "pending PSBs and interrupts survive a switch"},
	{"event_trace", 0, ebx, 1 << 7, "interrupt and exception packets"},
	{"tnt_disable", 0, ebx, 1 << 8, "leaving out conditional branches"},
	{"topa_output", 0, ecx, 1 << 0, "output to a table of regions"},
	{"topa_multiple_entries", 0, ecx, 1 << 1, "many regions in a table"},
	{"single_range_output", 0, ecx, 1 << 2, "output to one buffer"},
	{"output_subsys", 0, ecx, 1 << 3, "output to the trace transport"},
	{"payloads_lip", 0, ecx, 1 << 31, "addresses include the CS base"},
	{"num_address_ranges", 1, eax, 7, "address ranges"},
	{"mtc_periods", 1, eax, 0xffff_0000, "a bit for each MTCFreq allowed"},
	{"cycle_thresholds", 1, ebx, 0xffff, "a bit for each CycThresh allowed"},
	{"psb_periods", 1, ebx, 0xffff_0000, "a bit for each PSBFreq allowed"},
}

func hasPT(cpuid xsave.CPUID) bool {
	const ptLeaf, ptBit = 0x14, 1 << 25
	lastLeaf, _, _, _ := cpuid(0, 0)
	_, features, _, _ := cpuid(7, 0)
	return lastLeaf >= ptLeaf && features&ptBit != 0
}

func describePT(cpuid xsave.CPUID, pmu fs.FS) PT {
	p := PT{InProcessor: hasPT(cpuid), CPUID: map[string]uint64{}, Sysfs: perfevent.Capabilities(pmu)}
	if p.InProcessor {
		var leaves [2][3]uint32
		for subleaf := range leaves {
			if uint32(subleaf) <= leaves[0][eax] {
				a, b, c, _ := cpuid(0x14, uint32(subleaf))
				leaves[subleaf] = [3]uint32{a, b, c}
			}
		}
		for _, c := range ptCapabilities {
			p.CPUID[c.name] = uint64(leaves[c.subleaf][c.register] & c.mask >> bits.TrailingZeros32(c.mask))
		}
	}
	_, err := fs.Stat(pmu, "type")
	p.InKernel = err == nil
	return p
}

// ptObstacle says what keeps this machine from offering PT, and what would fix
// it. Both are empty if nothing does.
func (r *Report) ptObstacle() (problem, fix string) {
	const soft = "the soft engine needs no hardware"
	switch p := r.Processor; {
	case r.PT.InKernel:
		return "", ""
	case r.PT.InProcessor && strings.HasPrefix(r.Platform, "linux/"):
		return "the processor has Intel PT, but the kernel offers no intel_pt events", "use Linux 4.1 or later with CONFIG_PERF_EVENTS, and mount /sys"
	case r.PT.InProcessor:
		return "the processor has Intel PT, but recording needs Linux", "record on Linux, and read the file here"
	case p == nil:
		return "Intel PT needs an Intel processor", "record on x86-64, and read the file here"
	case p.Vendor != "GenuineIntel":
		return "Intel PT needs an Intel processor, and this is " + p.Vendor, "use an Intel machine; " + soft
	case p.Virtual:
		return "this virtual machine's processor offers no Intel PT", "use a bare-metal Intel machine; " + soft
	}
	return "this processor has no Intel PT", "use Broadwell or later, and see that the firmware enables it; " + soft
}
