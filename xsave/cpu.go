package xsave

import (
	"errors"
	"fmt"
	"runtime"
	"sync"

	"github.com/backtrail/backtrail/xsave/internal/native"
)

// CPUID answers as the instruction does.
type CPUID func(leaf, subleaf uint32) (eax, ebx, ecx, edx uint32)

// A CPU is what CPUID leaf 0xD says of a processor.
type CPU struct {
	Layout Layout
	// User and Supervisor are the bits that XCR0 and IA32_XSS allow.
	User, Supervisor Mask
	// Enabled is XCR0. Only [Host] sets it, since CPUID does not tell.
	Enabled Mask
	// The instructions beyond XSAVE and XRSTOR, and extended feature disable.
	XSAVEOPT, XSAVEC, XGETBV1, XSAVES, XFD bool
	// UserSize is that of a standard area with every user component, and
	// CurrentSize of one with those in XCR0. SupervisorSize is that of the area
	// that XSAVES writes, for those in XCR0 and IA32_XSS.
	UserSize, CurrentSize, SupervisorSize int
}

// ErrNoXSAVE wraps [errors.ErrUnsupported].
var ErrNoXSAVE = fmt.Errorf("%w: no XSAVE", errors.ErrUnsupported)

const (
	xsaveLeaf = 0xd
	hasXSAVE  = 1 << 26 // in leaf 1's ECX
	osXSAVE   = 1 << 27
)

// Describe asks a processor, or a record of one.
func Describe(cpuid CPUID) (*CPU, error) {
	lastLeaf, _, _, _ := cpuid(0, 0)
	if _, _, features, _ := cpuid(1, 0); lastLeaf < xsaveLeaf || features&hasXSAVE == 0 {
		return nil, fmt.Errorf("%w: the processor lacks it", ErrNoXSAVE)
	}
	userLow, currentSize, userSize, userHigh := cpuid(xsaveLeaf, 0)
	extras, supervisorSize, supervisorLow, supervisorHigh := cpuid(xsaveLeaf, 1)
	cpu := &CPU{
		User: Mask(userHigh)<<32 | Mask(userLow), Supervisor: Mask(supervisorHigh)<<32 | Mask(supervisorLow),
		XSAVEOPT: extras&1 != 0, XSAVEC: extras&2 != 0, XGETBV1: extras&4 != 0, XSAVES: extras&8 != 0, XFD: extras&16 != 0,
		UserSize: int(userSize), CurrentSize: int(currentSize), SupervisorSize: int(supervisorSize),
	}
	for c := range ((cpu.User | cpu.Supervisor) &^ legacyMask).All() {
		size, offset, flags, _ := cpuid(xsaveLeaf, uint32(c))
		if cpu.Supervisor.Has(c) {
			offset = 0
		}
		cpu.Layout.Slots[c] = Slot{Offset: int(offset), Size: int(size), Aligned: flags&2 != 0}
	}
	if err := cpu.Layout.check(); err != nil {
		return nil, fmt.Errorf("CPUID leaf 0xD: %w", err)
	}
	return cpu, nil
}

// HostCPUID runs the instruction. On other processors than x86 it returns zeros.
func HostCPUID(leaf, subleaf uint32) (eax, ebx, ecx, edx uint32) { return native.CPUID(leaf, subleaf) }

// Host describes the processor that this program runs on.
func Host() (*CPU, error) {
	cpu, err := host()
	if err != nil {
		return nil, err
	}
	return new(*cpu), nil
}

// host is cached because a hypervisor takes microseconds over each CPUID.
var host = sync.OnceValues(func() (*CPU, error) {
	if !native.X86 {
		return nil, fmt.Errorf("%w: it needs an x86 processor, and this is %s", ErrNoXSAVE, runtime.GOARCH)
	}
	cpu, err := Describe(native.CPUID)
	if err != nil {
		return nil, err
	}
	if _, _, features, _ := native.CPUID(1, 0); features&osXSAVE == 0 {
		return nil, fmt.Errorf("%w: the operating system has not enabled it", ErrNoXSAVE)
	}
	cpu.Enabled = Mask(native.XCR0())
	return cpu, nil
})

// CanSavePT returns nil if XSAVES can save the PT component, or else the reason.
// Its size is then in Layout.Slots[PT].
func (c *CPU) CanSavePT() error {
	switch {
	case c.User&legacyMask != legacyMask:
		return errors.New("XSAVE does not cover the x87 and SSE state")
	case !c.XSAVES:
		return errors.New("the processor lacks XSAVES")
	case !c.Supervisor.Has(PT):
		return errors.New("the processor does not allow bit 8 of IA32_XSS")
	}
	return nil
}
