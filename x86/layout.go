package x86

// A layout says what follows an opcode, and whether the instruction is a near
// branch. The names are short, for the grid below.
type layout uint8

const (
	no layout = iota // nothing
	ib               // an immediate byte
	iw               // an immediate word
	iz               // an immediate of 2 or 4 bytes, by operand size
	iv               // an immediate of 2, 4 or 8 bytes, by operand size
	cb               // jcc, with a distance of one byte
	cz               // jcc
	jb               // jmp
	jz               // jmp
	lb               // loop
	kz               // call
	rt               // ret
	rw               // ret, with a word

	// Layouts with ModRM lie 8 apart, so that an addressing can be added.
	withModRM layout = 1 << 5
	mr               = withModRM
	mb               = withModRM + 8
	mz               = withModRM + 16
	md               = withModRM + 24

	// irregular opcodes need more than a layout: see Inst.finishIrregular.
	irregular layout = 1 << 6
	xx               = irregular
	xb               = irregular | ib
	xw               = irregular | iw
	xz               = irregular | iz
	xm               = irregular | mr
)

// A tail describes the end of an instruction that has a given layout.
type tail struct {
	immSizes [4]uint8 // indexed by operand size / 4
	op       Op
	branch   Branch
}

var tails = [irregular]tail{
	ib: {immSizes: [4]uint8{1, 1, 1}},
	mb: {immSizes: [4]uint8{1, 1, 1}},
	iw: {immSizes: [4]uint8{2, 2, 2}},
	iz: {immSizes: [4]uint8{2, 4, 4}},
	mz: {immSizes: [4]uint8{2, 4, 4}},
	md: {immSizes: [4]uint8{4, 4, 4}},
	iv: {immSizes: [4]uint8{2, 4, 8}},
	cb: {[4]uint8{1, 1, 1}, OpJcc, BranchConditional},
	cz: {[4]uint8{2, 4, 4}, OpJcc, BranchConditional},
	jb: {[4]uint8{1, 1, 1}, OpJmp, BranchUnconditional},
	jz: {[4]uint8{2, 4, 4}, OpJmp, BranchUnconditional},
	lb: {[4]uint8{1, 1, 1}, OpLoop, BranchConditional},
	kz: {[4]uint8{2, 4, 4}, OpCall, BranchUnconditional},
	rt: {[4]uint8{}, OpRet, BranchIndirect},
	rw: {[4]uint8{2, 2, 2}, OpRet, BranchIndirect},
}

// legacyLayouts covers the one-byte map and then map 0F, a row per high nibble.
var legacyLayouts = [512]layout{
	mr, mr, mr, mr, ib, iz, no, no, mr, mr, mr, mr, ib, iz, no, no, // 00
	mr, mr, mr, mr, ib, iz, no, no, mr, mr, mr, mr, ib, iz, no, no, // 10
	mr, mr, mr, mr, ib, iz, no, no, mr, mr, mr, mr, ib, iz, no, no, // 20
	mr, mr, mr, mr, ib, iz, no, no, mr, mr, mr, mr, ib, iz, no, no, // 30
	no, no, no, no, no, no, no, no, no, no, no, no, no, no, no, no, // 40
	no, no, no, no, no, no, no, no, no, no, no, no, no, no, no, no, // 50
	no, no, mr, mr, no, no, no, no, iz, mz, ib, mb, no, no, no, no, // 60
	cb, cb, cb, cb, cb, cb, cb, cb, cb, cb, cb, cb, cb, cb, cb, cb, // 70
	mb, mz, mb, mb, mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, // 80
	no, no, no, no, no, no, no, no, no, no, xz, no, no, no, no, no, // 90
	xx, xx, xx, xx, no, no, no, no, ib, iz, no, no, no, no, no, no, // A0
	ib, ib, ib, ib, ib, ib, ib, ib, iv, iv, iv, iv, iv, iv, iv, iv, // B0
	mb, mb, rw, rt, mr, mr, mb, mz, xw, no, xw, xx, xx, xb, xx, xx, // C0
	mr, mr, mr, mr, ib, ib, no, no, mr, mr, mr, mr, mr, mr, mr, mr, // D0
	lb, lb, lb, cb, ib, ib, ib, ib, kz, jz, xz, jb, no, no, no, no, // E0
	no, xx, no, no, no, no, xm, xm, no, no, no, no, no, no, mr, xm, // F0

	mr, xm, mr, mr, no, xx, no, xx, no, no, no, no, no, mr, no, mb, // 0F 00
	mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, // 0F 10
	xx, xx, xx, xx, no, no, no, no, mr, mr, mr, mr, mr, mr, mr, mr, // 0F 20
	no, no, no, no, xx, xx, no, no, no, no, no, no, no, no, no, no, // 0F 30
	mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, // 0F 40
	mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, // 0F 50
	mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, mr, // 0F 60
	mb, mb, mb, mb, mr, mr, mr, no, xm, mr, no, no, mr, mr, mr, mr, // 0F 70
	cz, cz, cz, cz, cz, cz, cz, cz, cz, cz, cz, cz, cz, cz, cz, cz, // 0F 80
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
		return md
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

// An addressing says what follows ModRM when addresses have 32 or 64 bits.
type addressing uint8

const (
	noModRM addressing = iota
	modrmOnly
	disp8
	disp32
	_
	sibOnly
	sibDisp8
	sibDisp32
)

func (a addressing) hasSIB() bool { return a >= sibOnly }

func (a addressing) dispSize() uint8 { return [4]uint8{disp8: 1, disp32: 4}[a&3] }

// addressings is indexed by ModRM.
var addressings = func() (table [256]addressing) {
	for modrm := range table {
		mod, rm := addressing(modrm>>6), modrm&7
		switch {
		case mod == 3:
			table[modrm] = modrmOnly
		case rm == 4:
			table[modrm] = sibOnly + mod
		case rm == 5 && mod == 0:
			table[modrm] = disp32
		default:
			table[modrm] = modrmOnly + mod
		}
	}
	return table
}()
