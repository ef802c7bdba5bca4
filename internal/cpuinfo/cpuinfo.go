// Package cpuinfo finds out what this machine offers, and which ways of tracing
// work on it, by trying each.
package cpuinfo

import (
	"encoding/binary"
	"io/fs"
	"os"
	"runtime"
	"strings"

	"github.com/backtrail/backtrail/xsave"
)

// A Report describes a machine.
type Report struct {
	// Platform is like "linux/amd64".
	Platform string `json:"platform"`
	Kernel   string `json:"kernel,omitempty"`
	// Processor is nil unless it is an x86 one.
	Processor *Processor `json:"processor,omitempty"`
	PT        PT         `json:"pt"`
	XSave     XSave      `json:"xsave"`
	Engines   []Check    `json:"engines"`
	// Facilities are what profile and probe need of the kernel.
	Facilities []Check `json:"facilities"`
}

// A Processor is what CPUID says of one.
type Processor struct {
	Vendor   string `json:"vendor"`
	Brand    string `json:"brand"`
	Family   uint32 `json:"family"`
	Model    uint32 `json:"model"`
	Stepping uint32 `json:"stepping"`
	Virtual  bool   `json:"virtual"`
}

// Examine describes this machine. It starts two short programs of its own.
func Examine() *Report {
	cpu, err := xsave.Host()
	r := describe(xsave.HostCPUID, os.DirFS("/sys/bus/event_source/devices/intel_pt"))
	r.XSave = describeXSave(cpu, err)
	r.Kernel = kernelRelease()
	r.Engines, r.Facilities = checkEngines(r), checkFacilities()
	return r
}

// describe reads CPUID, and the kernel's description of PT in pmu.
func describe(cpuid xsave.CPUID, pmu fs.FS) *Report {
	return &Report{Platform: runtime.GOOS + "/" + runtime.GOARCH, Processor: identify(cpuid), PT: describePT(cpuid, pmu)}
}

func identify(cpuid xsave.CPUID) *Processor {
	const brandLeaf, hypervisorBit = 0x8000_0002, 1 << 31
	lastLeaf, b, c, d := cpuid(0, 0)
	if lastLeaf == 0 {
		return nil
	}
	version, _, features, _ := cpuid(1, 0)
	p := &Processor{
		Vendor: characters(b, d, c), Virtual: features&hypervisorBit != 0,
		Family: version >> 8 & 15, Model: version >> 4 & 15, Stepping: version & 15,
	}
	if p.Family >= 6 {
		p.Model |= version >> 16 & 15 << 4
	}
	if p.Family == 15 {
		p.Family += version >> 20 & 0xff
	}
	if last, _, _, _ := cpuid(0x8000_0000, 0); last >= brandLeaf+2 {
		var words []uint32
		for i := range uint32(3) {
			a, b, c, d := cpuid(brandLeaf+i, 0)
			words = append(words, a, b, c, d)
		}
		p.Brand = characters(words...)
	}
	return p
}

func characters(words ...uint32) string {
	bytes, _ := binary.Append(nil, binary.LittleEndian, words)
	return strings.Trim(string(bytes), " \x00")
}
