package abi

import (
	"fmt"
	"strings"
)

// Regset names a block of registers by its ELF note type, which is also what
// PTRACE_GETREGSET takes.
type Regset uint32

// The register sets. [Registers] decodes those that hold scalars.
const (
	General        Regset = 1 // elf_gregset_t alone, without the rest of NT_PRSTATUS
	Float          Regset = 2
	XSave          Regset = 0x202
	FXSave         Regset = 0x46e62b7f // i386 only: on x86-64, Float has this layout
	S390HighGPRs   Regset = 0x300
	S390LastBreak  Regset = 0x306
	S390SystemCall Regset = 0x307
	S390VectorLow  Regset = 0x309
	S390VectorHigh Regset = 0x30a
	ARM64TLS       Regset = 0x401
	ARM64Syscall   Regset = 0x404
	ARM64SVE       Regset = 0x405
	ARM64PACMask   Regset = 0x406
)

// Regsets holds a thread's register sets as the kernel wrote them.
type Regsets = map[Regset][]byte

// FromRegsets decodes the registers of ptrace or of a core; sets must have
// [General]. On x86 and s390, arch may name either word size: the registers
// themselves tell a 32-bit program, and [Registers.Arch] reports it.
func FromRegsets(arch Arch, sets Regsets) (*Registers, error) {
	r := new(Registers)
	if err := r.Load(arch, sets[General]); err != nil {
		return nil, err
	}
	// A damaged set costs only its own registers, which then read as absent.
	for _, set := range []Regset{XSave, FXSave, Float, S390HighGPRs, S390LastBreak, S390SystemCall, ARM64TLS, ARM64Syscall} {
		if data, ok := sets[set]; ok {
			_ = r.Add(set, data)
		}
	}
	return r, nil
}

// Load replaces all that r holds with a [General] set, without allocating.
// It takes arch as [FromRegsets] does.
func (r *Registers) Load(arch Arch, general []byte) error {
	*r = Registers{}
	if len(general) == 0 {
		return fmt.Errorf("the general registers are %w", ErrAbsent)
	}
	return r.load(arch, general, false)
}

// FromPtRegs decodes the struct pt_regs of a kernel that runs on arch. The
// context that it saved may be the kernel's, or a program's of either word size.
func FromPtRegs(arch Arch, data []byte) (*Registers, error) {
	r := new(Registers)
	if err := r.load(arch, data, true); err != nil {
		return nil, err
	}
	return r, nil
}

func (r *Registers) load(arch Arch, data []byte, ptRegs bool) error {
	l := generalLayout(arch, len(data), ptRegs)
	if l == nil {
		return fmt.Errorf("%d bytes fit no layout of the registers of %v", len(data), arch)
	}
	r.decode(l, data)
	if narrow := r.narrowed(arch); narrow != r.arch {
		*r = Registers{}
		r.decode(l.compat, data)
		if narrow == S390 {
			r.narrowPSW(data[l.psw:])
		}
	}
	return nil
}

// narrowed returns the program's target, where r holds a 64-bit kernel's view of it.
func (r *Registers) narrowed(given Arch) Arch {
	const user32CS, extendedAddressing, basicAddressing = 0x23, 1 << 32, 1 << 31
	mode := r.values[slotMode]
	switch {
	case r.arch == AMD64 && (given == I386 || mode == user32CS):
		return I386
	case r.arch == S390X && (given == S390 || mode&(extendedAddressing|basicAddressing) == basicAddressing):
		return S390
	}
	return r.arch
}

// narrowPSW gives a 128-bit PSW the form that a 31-bit program sees: the short
// format's bit is set, and the addressing mode moves into the address.
func (r *Registers) narrowPSW(psw []byte) {
	r.values[slotMode] |= 1 << 19
	r.values[slotPC] |= uint64(psw[4]&0x80) << 24
}

func (r *Registers) decode(l *layout, data []byte) {
	r.arch, r.layout = l.arch, l
	r.fill(l, data)
}

func (r *Registers) fill(l *layout, data []byte) {
	big := l.arch.bigEndian()
	for _, f := range l.fields() {
		r.set(f.slot, uintOf(data[f.offset:f.offset+f.size], big))
	}
}

// Add decodes one more set, after [Registers.Load]. It ignores a set that holds
// none of the registers that r knows by name.
func (r *Registers) Add(set Regset, data []byte) error {
	l := extraLayout(r.arch, set, len(data))
	if l == nil {
		return nil
	}
	if len(data) < l.size {
		return fmt.Errorf("register set %#x of %v has %d bytes, and needs %d", uint32(set), r.arch, len(data), l.size)
	}
	r.fill(l, data)
	return nil
}

// FromPerf decodes the registers of a perf sample: one value for each bit of
// mask, which is the event's sample_regs_user or sample_regs_intr. Pass [I386] or
// [S390] if the sample's ABI is PERF_SAMPLE_REGS_ABI_32.
func FromPerf(arch Arch, mask uint64, values []uint64) (*Registers, error) {
	names := strings.Fields(perfOrder(arch))
	if len(names) == 0 {
		return nil, fmt.Errorf("perf has no registers for the target %v", arch)
	}
	r := &Registers{arch: arch}
	used := 0
	for bit := range 64 {
		if mask>>bit&1 == 0 {
			continue
		}
		if used++; used > len(values) || bit >= len(names) {
			continue
		}
		if reg, ok := arch.file().byName[names[bit]]; ok {
			value := values[used-1]
			if arch == S390 && reg.slot == slotMode {
				value >>= 32
			}
			r.set(reg.slot, truncate(value, reg.size))
		}
	}
	if used != len(values) {
		return nil, fmt.Errorf("the sample has %d registers, and the mask %#x names %d", len(values), mask, used)
	}
	if narrow := r.narrowed(arch); narrow != arch {
		return FromPerf(narrow, mask, values)
	}
	return r, nil
}

func perfOrder(arch Arch) string {
	switch arch {
	case AMD64, I386:
		return "ax bx cx dx si di bp sp ip flags cs ss ds es fs gs " + series("r#", 8, 16) + strings.Repeat("- ", 8) +
			series("xmm#.low -", 0, 16)
	case ARM64:
		return series("x#", 0, 31) + "sp pc"
	case S390X, S390:
		return series("r#", 0, 16) + series("f#", 0, 16) + "psw.mask psw.addr"
	}
	return ""
}
