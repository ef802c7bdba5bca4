package x86

// A layout says what follows an opcode: an immediate kind and two flags.
type layout uint8

const (
	immNone  layout = iota
	immByte         // 1 byte
	immWord         // 2 bytes
	immDword        // 4 bytes
	immZ            // 2 or 4 bytes, by operand size
	immV            // 2, 4 or 8 bytes, by operand size
	immMask  layout = 7

	withModRM layout = 1 << 3
	// irregular opcodes branch, or have a layout that depends on more than the
	// opcode. Inst.finishIrregular completes them.
	irregular layout = 1 << 4
)

// immSizes is indexed by immediate kind and by operand size / 4.
var immSizes = [immMask + 1][4]uint8{
	immByte:  {1, 1, 1},
	immWord:  {2, 2, 2},
	immDword: {4, 4, 4},
	immZ:     {2, 4, 4},
	immV:     {2, 4, 8},
}

// Short names for the grids below.
const (
	no = immNone
	ib = immByte
	iz = immZ
	iv = immV
	mr = withModRM
	mb = withModRM | immByte
	mz = withModRM | immZ
	xx = irregular
	xb = irregular | immByte
	xw = irregular | immWord
	xz = irregular | immZ
	xm = irregular | withModRM
)

// legacyLayouts covers the one-byte map and then map 0F, a row per high nibble.
var legacyLayouts = [512]layout{
	mr, mr, mr, mr, ib, iz, no, no, mr, mr, mr, mr, ib, iz, no, no, // 00
	mr, mr, mr, mr, ib, iz, no, no, mr, mr, mr, mr, ib, iz, no, no, // 10
	mr, mr, mr, mr, ib, iz, no, no, mr, mr, mr, mr, ib, iz, no, no, // 20
	mr, mr, mr, mr, ib, iz, no, no, mr, mr, mr, mr, ib, iz, no, no, // 30
	no, no, no, no, no, no, no, no, no, no, no, no, no, no, no, no, // 40
	no, no, no, no, no, no, no, no, no, no, no, no, no, no, no, no, // 50
	no, no, mr, mr, no, no, no, no, iz, mz, ib, mb, no, no, no, no, // 60
	xb, xb, xb, xb, xb, xb, xb, xb, xb, xb, xb, xb, xb, xb, xb, xb, // 70
	mb, mz, mb, mb, mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, // 80
	no, no, no, no, no, no, no, no, no, no, xz, no, no, no, no, no, // 90
	xx, xx, xx, xx, no, no, no, no, ib, iz, no, no, no, no, no, no, // A0
	ib, ib, ib, ib, ib, ib, ib, ib, iv, iv, iv, iv, iv, iv, iv, iv, // B0
	mb, mb, xw, xx, mr, mr, mb, xm, xw, no, xw, xx, xx, xb, xx, xx, // C0
	mr, mr, mr, mr, ib, ib, no, no, mr, mr, mr, mr, mr, mr, mr, mr, // D0
	xb, xb, xb, xb, ib, ib, ib, ib, xz, xz, xz, xb, no, no, no, no, // E0
	no, xx, no, no, no, no, xm, xm, no, no, no, no, no, no, mr, xm, // F0

	mr, xm, mr, mr, no, xx, no, xx, no, no, no, no, no, mr, no, mb, // 0F 00
	mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, // 0F 10
	xx, xx, xx, xx, no, no, no, no, mr, mr, mr, mr, mr, mr, mr, mr, // 0F 20
	no, no, no, no, xx, xx, no, no, no, no, no, no, no, no, no, no, // 0F 30
	mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, // 0F 40
	mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, // 0F 50
	mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, // 0F 60
	mb, mb, mb, mb, mr, mr, mr, no, xm, mr, no, no, mr, mr, mr, mr, // 0F 70
	xz, xz, xz, xz, xz, xz, xz, xz, xz, xz, xz, xz, xz, xz, xz, xz, // 0F 80
	mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, // 0F 90
	no, no, no, mr, mb, mr, mr, mr, no, no, no, mr, mb, mr, mr, mr, // 0F A0
	mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, mb, mr, mr, mr, mr, mr, // 0F B0
	mr, mr, mb, mr, mb, mb, mb, mr, no, no, no, no, no, no, no, no, // 0F C0
	mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, // 0F D0
	mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, // 0F E0
	mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, // 0F F0
}

// vectorLayout returns the layout of a VEX, XOP or EVEX opcode.
func vectorLayout(opcodeMap uint8, opcode byte) layout {
	switch opcodeMap {
	case 1:
		if opcode == 0x77 {
			return no
		}
		if legacyLayouts[256+int(opcode)] == mb {
			return mb
		}
	case 3, 8:
		return mb
	case 4:
		switch opcode {
		case 0x24, 0x2c, 0x6b, 0x80, 0x83, 0xc0, 0xc1:
			return mb
		case 0x69, 0x81:
			return mz
		case 0xf6, 0xf7:
			return xm
		}
	case 7, 10:
		return withModRM | immDword
	}
	return mr
}

// legacyPrefixes maps a byte to the prefix that it is, or to 0.
var legacyPrefixes = [256]Prefixes{
	0x26: PrefixSegment, 0x2e: PrefixSegment, 0x36: PrefixSegment,
	0x3e: PrefixSegment, 0x64: PrefixSegment, 0x65: PrefixSegment,
	0x66: PrefixOpSize, 0x67: PrefixAddrSize,
	0xf0: PrefixLock, 0xf2: PrefixRepNE, 0xf3: PrefixRep,
}

// escapes marks the bytes that may start a REX2, VEX, XOP or EVEX prefix.
var escapes = [256]bool{0x62: true, 0x8f: true, 0xc4: true, 0xc5: true, 0xd5: true}
