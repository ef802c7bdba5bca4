package x86

// MaxLen is the length of the longest valid instruction, in bytes.
const MaxLen = 15

// Mode is the default address width of the code, in bits.
type Mode uint8

// The processor modes.
const (
	Mode16 Mode = 16
	Mode32 Mode = 32
	Mode64 Mode = 64
)

// Encoding is the scheme that introduces an opcode.
type Encoding uint8

// The encodings. Legacy covers x87, 3DNow!, REX and REX2.
const (
	Legacy Encoding = iota
	VEX
	XOP
	EVEX
)

// Prefixes is a set of prefixes.
type Prefixes uint8

// The prefixes. Of Rep and RepNE only the later one in the instruction is set.
const (
	PrefixOpSize   Prefixes = 1 << iota // 66
	PrefixRep                           // F3
	PrefixRepNE                         // F2
	PrefixAddrSize                      // 67
	PrefixLock                          // F0
	PrefixSegment                       // see [Inst.Segment]
	PrefixREX                           // 40 to 4F, directly before the opcode
	PrefixREX2                          // D5
)

// Ext holds the operand-width and register-extension bits of a REX, REX2, VEX,
// XOP or EVEX prefix, never inverted.
type Ext uint8

// The extension bits, placed as in REX2. B, X and R are bit 3 of a register's
// number; B4, X4 and R4 are bit 4.
const (
	ExtB Ext = 1 << iota
	ExtX
	ExtR
	ExtW
	ExtB4
	ExtX4
	ExtR4
)

// Inst is a decoded instruction. Sizes are in bytes, and offsets count from its
// first byte. A field that the instruction lacks is zero.
type Inst struct {
	raw [MaxLen + 1]byte

	// Disp is the memory operand's displacement, sign-extended, or the address
	// in a mov with opcode A0 to A3. EVEX scales a one-byte displacement; Disp
	// is unscaled, and [Inst.Memory] gives the scaled value.
	Disp int64
	// Imm is the first immediate, sign-extended. A relative branch's
	// displacement is an immediate too.
	Imm int64
	// Rel is the distance from the instruction's end to the target of a
	// relative branch or of xbegin.
	Rel int32
	// Imm2 is the immediate after Imm: a far pointer's selector, enter's
	// nesting level, or the index of extrq and insertq.
	Imm2 uint16

	Len    uint8
	Op     Op
	Branch Branch
	// Far marks a far transfer: far call, jmp and ret, interrupts, system
	// calls, their returns, vmcall and VM entries.
	Far bool

	Mode Mode
	// OpSize is 2, 4 or 8, as the mode, a 66 prefix and W select it. Byte
	// operations and those that default to 64 bits, such as push, don't alter it.
	OpSize   uint8
	AddrSize uint8

	Prefixes Prefixes
	// PrefixLen counts the legacy prefix bytes, and so is the offset of the
	// REX, REX2, VEX, XOP or EVEX prefix, if there is one.
	PrefixLen uint8
	// Segment is the segment prefix in force: 26, 2E, 36, 3E, 64 or 65.
	Segment  byte
	Encoding Encoding
	Ext      Ext

	// Map is the opcode map: 0 for one-byte opcodes, 1 for 0F, 2 for 0F 38,
	// 3 for 0F 3A, else the number in the VEX, XOP or EVEX prefix.
	Map          uint8
	Opcode       byte
	OpcodeOffset uint8

	// ModRM lies at OpcodeOffset+1, and SIB follows it.
	HasModRM, HasSIB bool
	ModRM, SIB       byte

	DispOffset, DispSize uint8
	ImmOffset, ImmSize   uint8
	Imm2Size             uint8

	// Vector holds the remaining fields of a VEX, XOP or EVEX prefix.
	Vector Vector
}

// Vector holds the fields that only VEX, XOP and EVEX prefixes have.
type Vector struct {
	PP        uint8 // the implied prefix: 0 none, 1 for 66, 2 for F3, 3 for F2
	V         uint8 // the extra register, V'vvvv, not inverted
	L         uint8 // the vector length, 16<<L bytes, or EVEX's rounding mode
	Mask      uint8 // EVEX.aaa; APX keeps NF in bit 2
	Zeroing   bool  // EVEX.z
	Broadcast bool  // EVEX.b: broadcast, rounding control, or APX's ND
}

// Bytes returns the instruction's encoding. The slice points into i.
func (i *Inst) Bytes() []byte {
	n := min(i.Len, MaxLen)
	return i.raw[:n:n]
}

// Target returns where the instruction, placed at addr, branches to, if its
// bytes say so: for relative branches, jmpabs, and xbegin's fallback address.
// Direct far branches have no target here, since it depends on a segment's base.
func (i *Inst) Target(addr uint64) (target uint64, direct bool) {
	if i.isJmpAbs() {
		return uint64(i.Imm), true
	}
	mask := uint64(ones)
	if i.Mode != Mode64 {
		mask = 0xffffffff
		if i.OpSize == 2 && !i.isXBegin() { // xbegin never wraps at 16 bits
			mask = 0xffff
		}
	}
	// Whether an instruction branches is hard to predict, so this only masks.
	relative := bit(i.Branch.isRelative())
	if i.isXBegin() {
		relative = 1
	}
	return (addr + uint64(i.Len) + uint64(i.Rel)) & mask & -uint64(relative), relative != 0
}

// RIPTarget returns the address of the RIP-relative memory operand of the
// instruction placed at addr, if it has one.
func (i *Inst) RIPTarget(addr uint64) (uint64, bool) {
	if !i.isRIPRelative() {
		return 0, false
	}
	target := addr + uint64(i.Len) + uint64(i.Disp)
	if i.AddrSize == 4 {
		target &= 0xffffffff
	}
	return target, true
}

// IsRepString reports whether i is a string instruction with a rep or repne prefix.
func (i *Inst) IsRepString() bool {
	return i.Prefixes&(PrefixRep|PrefixRepNE) != 0 && i.isString()
}

// IsPTWrite reports whether i is ptwrite.
func (i *Inst) IsPTWrite() bool {
	return i.is(1, 0xae) && i.ModRM>>3&7 == 4 && i.Prefixes&(PrefixRep|PrefixOpSize) == PrefixRep
}

// WritesCR3 reports whether i is a mov to CR3, which switches address spaces.
func (i *Inst) WritesCR3() bool { return i.is(1, 0x22) && i.Reg() == 3 }

// Reg returns the register number in ModRM's reg field, with its extension bits.
func (i *Inst) Reg() uint8 { return i.ModRM>>3&7 | i.extend(ExtR, ExtR4) }

// RM returns the general register that ModRM's r/m field names when its mod
// field is 3. Without ModRM, it returns the one in the opcode's low bits.
func (i *Inst) RM() uint8 {
	low := i.ModRM
	if !i.HasModRM {
		low = i.Opcode
	}
	return low&7 | i.extend(ExtB, ExtB4)
}

func (i *Inst) extend(bit3, bit4 Ext) (high uint8) {
	if i.Ext&bit3 != 0 {
		high = 8
	}
	if i.Ext&bit4 != 0 {
		high |= 16
	}
	return high
}

// is reports whether i has this legacy opcode.
func (i *Inst) is(opcodeMap uint8, opcode byte) bool {
	return i.Opcode == opcode && i.Map == opcodeMap && i.Encoding == Legacy
}

func (i *Inst) isXBegin() bool { return i.ModRM == 0xf8 && i.is(0, 0xc7) }

func (i *Inst) isJmpAbs() bool { return i.Prefixes&PrefixREX2 != 0 && i.is(0, 0xa1) }

func (i *Inst) isRIPRelative() bool {
	return i.Mode == Mode64 && i.ModRM&0xc7 == 5 && i.DispSize != 0
}

func (i *Inst) isString() bool {
	op := i.Opcode
	return i.Map == 0 && (op&0xfc == 0x6c || op&0xfc == 0xa4 || 0xaa <= op && op <= 0xaf)
}
