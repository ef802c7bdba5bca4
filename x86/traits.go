package x86

// traits is a set of facts about an encoding. An instruction has some; a table
// row allows some; the row matches if it allows all that the instruction has.
// Facts that a row may demand come in groups, of which an instruction has
// exactly one, so a match is a single mask test.
type traits uint64

const (
	hasReg0 traits = 1 << iota // ModRM.reg is 0; seven more follow
	_
	_
	_
	_
	_
	_
	_
	hasRM0 // a register form whose ModRM.rm is 0; seven more follow
	_
	_
	_
	_
	_
	_
	_
	hasMemory // a memory form that is neither of the next two
	hasSIB
	hasRIP

	hasNP // the mandatory prefix, in the order of VEX.pp
	has66
	hasF3
	hasF2

	hasW0
	hasW1

	hasL0 // none of these four is set when L holds a rounding mode
	hasL1
	hasL2
	hasL3

	hasAddr16
	hasAddr32
	hasAddr64

	hasLongMode
	hasShortMode

	hasNoREX2
	hasREX2

	hasNoB     // EVEX.b is clear
	hasBMemory // set on a memory form
	hasBRegL0  // set on a register form with L = 0
	hasBRegLx  // or with another L

	hasNoMask
	hasMask4 // also APX's NF
	hasMaskOther

	// The rest can be forbidden, but not demanded.
	hasZeroReg
	hasZeroMemory
	hasZeroUnmasked
	hasLockReg
	hasLockMemory
	hasOpSizePrefix
	hasR3    // ModRM.reg is extended
	hasR4    // to 16 or more
	hasB3    // a register in ModRM.rm or in the opcode is extended
	hasB4    // to 16 or more
	hasX3Reg // EVEX.X extends a vector register in ModRM.rm
	hasX4Reg // EVEX.U is clear on a register form
	hasX4Memory
	hasV  // vvvv is not 0
	hasV3 // and is 8 or more
	hasV4

	allTraits = hasV4<<1 - 1
	anyReg    = hasRM0 - hasReg0
	anyRM     = hasMemory - hasRM0
	anyMemory = hasMemory | hasSIB | hasRIP
	anyPrefix = hasNP | has66 | hasF3 | hasF2
	anyL      = hasL0 | hasL1 | hasL2 | hasL3
	anyAddr   = hasAddr16 | hasAddr32 | hasAddr64
	anyBReg   = hasBRegL0 | hasBRegLx
	anyMask   = hasMask4 | hasMaskOther
	anyZero   = hasZeroReg | hasZeroMemory
)

func (t traits) when(condition bool) traits {
	if condition {
		return t
	}
	return 0
}

func (t traits) or(other traits, useOther bool) traits {
	if useOther {
		return other
	}
	return t
}

// traits returns the facts by which the table tells i from its neighbours.
func (i *Inst) traits() traits {
	register := i.ModRM >= 0xc0
	t := hasReg0<<(i.ModRM>>3&7) | hasAddr16<<(i.AddrSize>>2&3) |
		hasW0.or(hasW1, i.Ext&ExtW != 0) | hasShortMode.or(hasLongMode, i.Mode == Mode64) |
		hasR3.when(i.Ext&ExtR != 0) | hasR4.when(i.Ext&ExtR4 != 0)
	if register || !i.HasModRM {
		t |= hasRM0<<(i.ModRM&7) | hasB3.when(i.Ext&ExtB != 0) | hasB4.when(i.Ext&ExtB4 != 0)
	} else {
		t |= hasMemory.or(hasSIB, i.HasSIB).or(hasRIP, i.isRIPRelative())
	}

	if i.Encoding == Legacy {
		p := i.Prefixes
		t |= hasNP.or(has66, p&PrefixOpSize != 0).or(hasF3, p&PrefixRep != 0).or(hasF2, p&PrefixRepNE != 0)
		return t | hasL0 | hasNoB | hasNoMask | hasNoREX2.or(hasREX2, p&PrefixREX2 != 0) |
			hasOpSizePrefix.when(p&PrefixOpSize != 0) |
			hasLockMemory.or(hasLockReg, register).when(p&PrefixLock != 0)
	}

	v := &i.Vector
	t |= hasNoREX2 | hasNP<<(v.PP&3) | hasV.when(v.V&15 != 0) | hasV4.when(v.V&16 != 0) |
		hasV3.when(v.V&8 != 0 && i.Mode == Mode64) |
		hasNoMask.or(hasMaskOther, v.Mask != 0).or(hasMask4, v.Mask == 4) |
		hasZeroMemory.or(hasZeroReg, register).or(hasZeroUnmasked, v.Mask == 0).when(v.Zeroing) |
		hasX3Reg.when(register && i.Encoding == EVEX && i.Ext&ExtX != 0) |
		hasX4Memory.or(hasX4Reg, register).when(i.Ext&ExtX4 != 0)
	if v.Broadcast && register {
		return t | hasBRegL0.or(hasBRegLx, v.L != 0)
	}
	return t | hasL0<<(v.L&3) | hasNoB.or(hasBMemory, v.Broadcast)
}

// An opcode space is one map of one encoding. spaces numbers them from 1;
// space 0 is empty.
var spaces = [4][32]uint8{
	Legacy: {0: 1, 1: 2, 2: 3, 3: 4, map3DNow: 5},
	VEX:    {1: 6, 2: 7, 3: 8, 5: 9, 7: 10},
	XOP:    {8: 11, 9: 12, 10: 13},
	EVEX:   {1: 14, 2: 15, 3: 16, 4: 17, 5: 18, 6: 19, 7: 20},
}

const (
	map3DNow  = 4 // not a map of the architecture: the opcodes that follow 0F 0F
	slotCount = 21 * 256
)

// slotOf gives each opcode of each space a number below slotCount.
func slotOf(encoding Encoding, opcodeMap uint8, opcode byte) int {
	return int(spaces[encoding&3][opcodeMap&31])<<8 | int(opcode)
}

func (i *Inst) slot() int {
	if i.is(1, 0x0f) {
		return slotOf(Legacy, map3DNow, byte(i.Imm))
	}
	return slotOf(i.Encoding, i.Map, i.Opcode)
}
