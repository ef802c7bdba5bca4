package x86

import "encoding/binary"

// decodePlain decodes the nine instructions in ten that have no prefix but REX
// and are valid on sight, in 32- or 64-bit mode. It reports false for the rest.
//
// Which fields an instruction has can't be predicted, so this computes them all
// and masks away the absent ones, rather than branching on each.
func (i *Inst) decodePlain(w *window, mode Mode) bool {
	long := uint(mode) >> 6 & 1
	head := binary.LittleEndian.Uint64(w[:8])
	rex := bit(head&0xf0 == 0x40) & long
	ext := uint(head) & 15 & -rex
	head >>= 8 * rex & 63
	escape := bit(byte(head) == 0x0f)
	head >>= 8 * escape & 63
	opcode, modrm, sib := byte(head), byte(head>>8), byte(head>>16)

	index := (escape<<8 | uint(opcode)) & 511
	if plainForms[long][index]>>formOf(modrm)&1 == 0 {
		return false
	}
	form := legacyLayouts[index]
	hasModRM := uint(form/withModRM) & 1
	modrm &= byte(-hasModRM) // 0 has no SIB byte or displacement
	addressing := uint(addressings[modrm])
	hasSIB, dispSize := addressing&1, uint8(addressing>>1)
	if uint16(head>>8)&0x07c7&uint16(-hasModRM) == 0x0504 { // a SIB byte with no base
		dispSize = 4
	}

	*i = Inst{}
	i.Mode, i.OpSize, i.AddrSize = mode, uint8(4+ext>>1&4), uint8(mode/8)
	i.Prefixes, i.Ext = Prefixes(rex)*PrefixREX, Ext(ext)
	i.Map, i.Opcode, i.OpcodeOffset = uint8(escape), opcode, uint8(rex+escape)
	i.HasModRM, i.ModRM, i.HasSIB, i.SIB = hasModRM != 0, modrm, hasSIB != 0, sib&byte(-hasSIB)
	n := i.readDisp(w, rex+escape+1+hasModRM+hasSIB, dispSize)
	size := immSizes[form&immMask][1+ext>>3&1]
	if form&irregular != 0 {
		n = i.finishIrregular(w, n, size)
	} else {
		n = i.readImm(w, n, size)
	}
	i.setBytes(w, n)
	return true
}

// bit compiles to a flag-setting instruction, not a branch.
func bit(condition bool) uint {
	if condition {
		return 1
	}
	return 0
}

// formOf numbers a ModRM byte for plainForms: its reg field, plus 8 if mod is 3.
func formOf(modrm byte) uint { return (uint(modrm)>>3&7 | (uint(modrm)+0x40)>>5&8) & 15 }

// addressings gives, for a ModRM byte in 32- or 64-bit addressing, twice the
// displacement's size, plus 1 if a SIB byte follows.
var addressings = func() (table [256]uint8) {
	for modrm := range uint8(0xc0) {
		mod := modrm >> 6
		size := mod*mod + 4*uint8(bit(modrm&0xc7 == 5))
		table[modrm] = size<<1 | uint8(bit(modrm&7 == 4))
	}
	return table
}()
