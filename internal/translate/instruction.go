package translate

import "github.com/backtrail/backtrail/x86"

// UsesGS reports whether an instruction depends on GS, which translated code has taken.
func UsesGS(i *x86.Inst) bool {
	const gs = 5
	extension := i.ModRM >> 3 & 7
	switch {
	case i.Segment == prefixGS:
		return true
	case i.Encoding != x86.Legacy:
		return false
	case i.Map == 0:
		return i.Opcode == 0x8e && extension == gs // mov gs
	case i.Map == 1 && i.Opcode == 0xae: // rdgsbase, wrgsbase
		return i.ModRM >= 0xc0 && i.Prefixes&x86.PrefixRep != 0 && (extension == 1 || extension == 3)
	}
	return i.Map == 1 && (i.Opcode == 0xa9 || i.Opcode == 0xb5) // pop gs, lgs
}

func isSyscall(i *x86.Inst) bool {
	return i.Op == x86.OpSyscall && i.Opcode == 0x05 && i.Len == syscallSize
}

func isLegacy(i *x86.Inst, opcode byte) bool {
	return i.Encoding == x86.Legacy && i.Map == 0 && i.Opcode == opcode
}

// translatable reports whether an instruction can be part of a block. The others
// are rare, and the recorder runs them where they are.
func translatable(i *x86.Inst) bool {
	switch {
	case UsesGS(i):
		return false
	case i.Far:
		return isSyscall(i)
	case i.Branch == x86.BranchNone:
		return !isLegacy(i, 0xc7) || i.ModRM != 0xf8 // xbegin
	}
	// Intel and AMD disagree on 16-bit branches.
	return i.OpSize != 2 && (i.Prefixes&x86.PrefixREX2 == 0 || !i.HasModRM)
}

// mayUse reports whether an instruction may name a register. A vector register
// of the same number counts too, which only costs a little time.
func mayUse(i *x86.Inst, r register) bool {
	if r >= r8 && i.Encoding == x86.Legacy && i.Ext&(x86.ExtR|x86.ExtX|x86.ExtB) == 0 {
		return false
	}
	is := func(number uint8) bool { return number&15 == uint8(r) }
	if i.Encoding != x86.Legacy && is(i.Vector.V) || i.HasModRM && is(i.Reg()) {
		return true
	}
	// Memory would load the table of vector instructions, which takes milliseconds.
	if i.HasSIB {
		low := uint8(r & 7)
		return i.SIB&7 == low && (i.Ext&x86.ExtB != 0) == (r >= r8) || i.SIB>>3&7 == low && (i.Ext&x86.ExtX != 0) == (r >= r8)
	}
	if i.HasModRM && i.ModRM&0xc7 == 5 { // relative to rip
		return false
	}
	return is(i.RM())
}

// overwritesFlags reports whether an instruction sets all six arithmetic flags
// without reading one.
func overwritesFlags(i *x86.Inst) bool {
	if i.Encoding != x86.Legacy || i.Map != 0 {
		return false
	}
	const adc, sbb = 2, 3
	op, extension := i.Opcode, i.ModRM>>3&7
	switch {
	case op < 0x40:
		return op&7 < 6 && op>>3 != adc && op>>3 != sbb
	case op == 0x80, op == 0x81, op == 0x83:
		return extension != adc && extension != sbb
	case op == 0xf6, op == 0xf7:
		return extension == 0 || extension == 3 // test, neg
	}
	return op == 0x84 || op == 0x85 || op == 0xa8 || op == 0xa9
}

// ignoresFlags reports whether an instruction is one of the common moves, which
// neither read nor write a flag.
func ignoresFlags(i *x86.Inst) bool {
	op := i.Opcode
	switch {
	case i.Branch != x86.BranchNone:
		return i.Branch == x86.BranchUnconditional
	case i.Encoding == x86.Legacy && i.Map == 0:
		return op >= 0x50 && op <= 0x5f || op >= 0x88 && op <= 0x8b || op >= 0xb0 && op <= 0xbf ||
			op == 0x63 || op == opLea || op == opNop || op == 0x98 || op == 0xc6 || op == 0xc7
	case i.Map == 1 && (i.Encoding == x86.Legacy || i.Encoding == x86.VEX):
		switch op {
		case 0x10, 0x11, 0x1e, 0x1f, 0x28, 0x29, 0x6e, 0x6f, 0x7e, 0x7f, 0xb6, 0xb7, 0xbe, 0xbf, 0xd6, 0xef:
			return true
		}
	}
	return false
}

// mayStore reports whether an instruction may write to memory, and so to code.
func mayStore(i *x86.Inst) bool {
	_, hasMemory := i.Memory()
	op := i.Opcode
	switch {
	case i.Encoding != x86.Legacy || i.Map > 1:
		return hasMemory || op == 0xf7 || op == 0xf8 // maskmov and movdir64b store through a register
	case i.Map == 1:
		return hasMemory && op != 0x1f && op&0xf6 != 0xb6 || op == 0xf7
	case op == 0xa4, op == 0xa5, op == 0xaa, op == 0xab: // movs, stos
		return true
	}
	onlyLoads := op < 0x40 && (op&2 != 0 || op >= 0x38) || op == 0x63 || op == 0x84 || op == 0x85 ||
		op == 0x8a || op == opLoad || op == opLea
	return hasMemory && !onlyLoads
}
