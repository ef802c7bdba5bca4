package abi

import (
	"strconv"
	"strings"
	"sync"
)

// series repeats pattern for each number in [from, to), which replaces its #.
func series(pattern string, from, to int) string {
	var out strings.Builder
	for i := from; i < to; i++ {
		out.WriteString(strings.ReplaceAll(pattern, "#", strconv.Itoa(i)) + " ")
	}
	return out.String()
}

// A layout says where a kernel structure keeps the registers of a target.
type layout struct {
	arch   Arch
	size   int
	fields func() []field
	wide   bool    // only a 64-bit kernel has it
	compat *layout // the same bytes, read for a 32-bit program
	psw    int     // the offset of an s390 PSW
}

type field struct {
	slot         slot
	offset, size int
}

// A run is registers of one size that lie side by side. A name that the target
// lacks, such as "-", is a hole.
type run struct {
	offset, size int
	names        string
}

// newLayout defers its work, so that a program pays only for the layouts it meets.
func newLayout(arch Arch, size int, runs func(Arch) []run) *layout {
	return &layout{arch: arch, size: size, fields: sync.OnceValue(func() (fields []field) {
		for _, run := range runs(arch) {
			for i, name := range strings.Fields(run.names) {
				reg, ok := arch.file().byName[name]
				if !ok {
					continue
				}
				f := field{reg.slot, run.offset + i*run.size, min(run.size, reg.size)}
				if arch.bigEndian() {
					f.offset += run.size - f.size
				}
				fields = append(fields, f)
			}
		}
		return fields
	})}
}

// wideLayout describes a structure of a 64-bit kernel that serves programs of both sizes.
func wideLayout(arch, compat Arch, size, psw int, runs func(Arch) []run) *layout {
	l := newLayout(arch, size, runs)
	l.compat = newLayout(compat, size, runs)
	l.psw, l.compat.wide = psw, true
	return l
}

// The kernel's own names, which fit both sizes of x86.
const x86PtRegs = "r15 r14 r13 r12 bp bx r11 r10 r9 r8 ax cx dx si di orig_ax ip cs flags sp ss"

var (
	amd64General = wideLayout(AMD64, I386, 216, 0, func(Arch) []run {
		return []run{{0, 8, x86PtRegs + " fs_base gs_base ds es fs gs"}}
	})
	amd64PtRegs = wideLayout(AMD64, I386, 168, 0, func(Arch) []run { return []run{{0, 8, x86PtRegs}} })
	i386General = newLayout(I386, 68, func(Arch) []run {
		return []run{{0, 4, "bx cx dx si di bp ax ds es fs gs orig_ax ip cs flags sp ss"}}
	})
	amd64FXSave = newLayout(AMD64, 512, func(Arch) []run { return []run{{160, 8, series("xmm#.low -", 0, 16)}} })
	i386FXSave  = newLayout(I386, 512, func(Arch) []run { return []run{{32, 8, "st0.mantissa st0.exponent"}} })
	i386FSave   = newLayout(I386, 108, func(Arch) []run { return []run{{28, 8, "st0.mantissa st0.exponent"}} })

	arm64General = newLayout(ARM64, 272, func(Arch) []run { return []run{{0, 8, series("x#", 0, 31) + "sp pc pstate"}} })
	arm64PtRegs  = newLayout(ARM64, 284, func(Arch) []run {
		return []run{{0, 8, series("x#", 0, 31) + "sp pc pstate orig_x0"}, {280, 4, "syscallno"}}
	})
	arm64Float   = newLayout(ARM64, 520, func(Arch) []run { return []run{{0, 8, series("d# -", 0, 32)}} })
	arm64TLS     = newLayout(ARM64, 8, func(Arch) []run { return []run{{0, 8, "tpidr"}} })
	arm64Syscall = newLayout(ARM64, 4, func(Arch) []run { return []run{{0, 4, "syscallno"}} })

	s390xGeneral = wideLayout(S390X, S390, 216, 0, func(arch Arch) []run {
		return append(s390Wide(arch, 0), run{144, 4, series("a#", 0, 16)}, run{208, 8, "orig_gpr2"})
	})
	s390xPtRegs = wideLayout(S390X, S390, 164, 8, func(arch Arch) []run {
		return append(s390Wide(arch, 8), run{0, 8, "args"}, run{152, 8, "orig_gpr2"}, run{160, 2, "ilc trap"})
	})
	s390General = newLayout(S390, 140, func(Arch) []run {
		return []run{{0, 4, "psw.mask psw.addr " + series("r#", 0, 16) + series("a#", 0, 16) + "orig_gpr2"}}
	})
	s390High  = newLayout(S390, 64, func(Arch) []run { return []run{{0, 4, series("r#h", 0, 16)}} })
	s390Float = newLayout(S390X, 136, func(Arch) []run { return []run{{8, 8, series("f#", 0, 16)}} })
	// The slots of these two are the same for both sizes.
	s390LastBreak  = newLayout(S390X, 8, func(Arch) []run { return []run{{0, 8, "last_break"}} })
	s390SystemCall = newLayout(S390X, 4, func(Arch) []run { return []run{{0, 4, "system_call"}} })
)

// s390Wide describes a 128-bit PSW and the general registers after it.
func s390Wide(arch Arch, offset int) []run {
	if arch == S390 {
		return []run{{offset, 4, "psw.mask - - psw.addr " + series("r#h r#", 0, 16)}}
	}
	return []run{{offset, 8, "psw.mask psw.addr " + series("r#", 0, 16)}}
}

// generalLayout returns the layout that has the size, or nil. A pt_regs may be
// longer, since kernels add to its end.
func generalLayout(arch Arch, size int, ptRegs bool) *layout {
	x86, s390 := arch == AMD64 || arch == I386, arch.bigEndian()
	switch {
	case x86 && size == i386General.size && (arch == I386 || !ptRegs):
		return i386General
	case ptRegs && x86 && size >= amd64PtRegs.size:
		return amd64PtRegs
	case ptRegs && s390 && size >= s390xPtRegs.size:
		return s390xPtRegs
	case ptRegs && arch == ARM64 && size >= arm64PtRegs.size:
		return arm64PtRegs
	case ptRegs:
		return nil
	case x86 && size == amd64General.size:
		return amd64General
	case arch == ARM64 && size == arm64General.size:
		return arm64General
	case s390 && size == s390xGeneral.size:
		return s390xGeneral
	case s390 && (size == s390General.size || size == s390General.size+4): // padded to 8 bytes
		return s390General
	}
	return nil
}

// extraLayout returns the layout of a set other than General, or nil.
func extraLayout(arch Arch, set Regset, size int) *layout {
	x86Float := set == Float || set == FXSave || set == XSave
	switch {
	case arch == AMD64 && x86Float:
		return amd64FXSave
	case arch == I386 && set == Float && size < i386FXSave.size:
		return i386FSave
	case arch == I386 && x86Float:
		return i386FXSave
	case arch == ARM64 && set == Float:
		return arm64Float
	case arch == ARM64 && set == ARM64TLS:
		return arm64TLS
	case arch == ARM64 && set == ARM64Syscall:
		return arm64Syscall
	case arch == S390 && set == S390HighGPRs:
		return s390High
	case arch.bigEndian() && set == Float:
		return s390Float
	case arch.bigEndian() && set == S390LastBreak:
		return s390LastBreak
	case arch.bigEndian() && set == S390SystemCall:
		return s390SystemCall
	}
	return nil
}
