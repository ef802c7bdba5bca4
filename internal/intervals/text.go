package intervals

import (
	"strconv"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/internal/cfi"
)

// AppendLocation appends a location as rsp+8, [cfa-16], same, unknown or expr.
func AppendLocation(dst []byte, arch abi.Arch, l cfi.Location) []byte {
	sum := func(dst []byte, base string) []byte {
		if dst = append(dst, base...); l.Offset > 0 {
			dst = append(dst, '+')
		} else if l.Offset == 0 {
			return dst
		}
		return strconv.AppendInt(dst, int64(l.Offset), 10)
	}
	switch l.Kind {
	case cfi.Same:
		return append(dst, "same"...)
	case cfi.Undefined:
		return append(dst, "unknown"...)
	case cfi.AtCFA:
		return append(sum(dst, "[cfa"), ']')
	case cfi.IsCFA:
		return sum(dst, "cfa")
	case cfi.IsReg:
		return sum(dst, arch.RegName(l.Reg))
	case cfi.AtReg:
		return append(sum(append(dst, '['), arch.RegName(l.Reg)), ']')
	case cfi.AtExpr:
		return append(dst, "[expr]"...)
	}
	return append(dst, "expr"...)
}

// AppendRule appends a rule as cfa=rsp+16 rbx=[cfa-16]. It leaves out registers
// that are unchanged, and a return address that is where the call put it.
func AppendRule(dst []byte, arch abi.Arch, rule *cfi.Rule) []byte {
	switch {
	case rule.CFA.Kind == cfi.Undefined:
		return append(dst, "unknown"...)
	case rule.Return.Kind == cfi.Undefined:
		return append(dst, "outermost"...)
	}
	dst = AppendLocation(append(dst, "cfa="...), arch, rule.CFA)
	if rule.Return != (cfi.Location{Kind: cfi.AtCFA, Offset: -int32(arch.WordSize())}) {
		dst = AppendLocation(append(dst, " return="...), arch, rule.Return)
	}
	for reg := range calleeSaved(arch) {
		if n := dwarfNumber(arch, reg); rule.Regs[n].Kind != cfi.Same {
			dst = AppendLocation(append(append(append(dst, ' '), arch.RegName(n)...), '='), arch, rule.Regs[n])
		}
	}
	return dst
}
