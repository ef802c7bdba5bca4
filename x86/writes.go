package x86

import (
	"cmp"
	"slices"
)

// RegSet is a set of general registers: bit N stands for register N, numbered as
// in a [Memory].
type RegSet uint32

// An effect says which registers an opcode writes: those in its low byte, which
// it implies, and those that its fields name.
type effect uint16

const (
	toAX effect = 1 << iota
	toCX
	toDX
	toBX
	toSP
	toBP
	toSI
	toDI
	toReg
	toRM // or the register in the opcode
	toV
	toByte
	byForm // ModRM or a prefix decides: see Inst.effectByForm
)

// effects covers the one-byte map and then map 0F.
var effects = func() (table [512]effect) {
	set := func(e effect, opcodes ...int) {
		for _, opcode := range opcodes {
			table[opcode] = e
		}
	}
	run := func(e effect, first, count int) {
		for k := range count {
			table[first+k] = e
		}
	}
	for op := 0; op < 0x38; op += 8 {
		copy(table[op:], []effect{toRM | toByte, toRM, toReg | toByte, toReg, toAX, toAX})
	}
	run(toRM, 0x40, 16)
	run(toSP, 0x50, 8)
	run(toSP|toRM, 0x58, 8)
	run(toRM|toAX, 0x91, 7)
	run(toRM|toByte, 0xb0, 8)
	run(toRM, 0xb8, 8)
	run(toReg, 0x140, 16)
	run(toRM|toByte, 0x190, 16)
	run(toRM, 0x1c8, 8)
	set(toSP, 0x06, 0x07, 0x0e, 0x16, 0x17, 0x1e, 0x1f, 0x60, 0x68, 0x6a, 0x9a, 0x9c, 0x9d, 0xc2, 0xc3, 0xca, 0xcb,
		0xcf, 0xe8, 0x1a0, 0x1a1, 0x1a8, 0x1a9, 0x134, 0x135)
	set(toAX, 0x27, 0x2f, 0x37, 0x3f, 0x98, 0x9f, 0xa0, 0xa1, 0xd4, 0xd5, 0xd6, 0xd7, 0xe4, 0xe5, 0xec, 0xed)
	set(toReg, 0x69, 0x6b, 0x8b, 0x8d, 0xc4, 0xc5, 0x102, 0x103, 0x150, 0x1af, 0x1b2, 0x1b4, 0x1b5, 0x1b6, 0x1b7,
		0x1b8, 0x1bc, 0x1bd, 0x1be, 0x1bf, 0x1c5, 0x1d7)
	set(toRM, 0x89, 0x8c, 0xc1, 0xd1, 0xd3, 0x120, 0x121, 0x1a4, 0x1a5, 0x1ab, 0x1ac, 0x1ad, 0x1b3, 0x1bb)
	set(toRM|toByte, 0x88, 0xc0, 0xd0, 0xd2, 0xfe)
	set(toReg|toByte, 0x8a)
	set(toReg|toRM, 0x87, 0x1c1)
	set(toReg|toRM|toByte, 0x86, 0x1c0)
	set(toRM|toAX|toByte, 0x1b0)
	set(toRM|toAX, 0x1b1)
	set(toRM|toSP, 0x8f)
	set(0xff, 0x61)
	set(toDX, 0x99)
	set(toCX, 0xe0, 0xe1, 0xe2)
	set(toSP|toBP, 0xc8, 0xc9)
	set(toAX|toDX, 0x131, 0x132, 0x133)
	set(toAX|toBX|toCX|toDX, 0x1a2)
	set(toAX|toBX, 0x137)
	set(toDI, 0x6c, 0x6d, 0xaa, 0xab, 0xae, 0xaf)
	set(toSI, 0x6e, 0x6f)
	set(toSI|toDI, 0xa4, 0xa5, 0xa6, 0xa7)
	set(toSI|toAX, 0xac, 0xad)
	set(byForm, 0x63, 0x80, 0x81, 0x82, 0x83, 0x90, 0xc6, 0xc7, 0xdf, 0xf6, 0xf7, 0xff,
		0x100, 0x101, 0x105, 0x11e, 0x12c, 0x12d, 0x178, 0x17e, 0x1a6, 0x1a7, 0x1ae, 0x1ba, 0x1c7)
	return table
}()

// Writes returns the general registers that i may change, wholly or in part.
// What a callee or the kernel goes on to change doesn't count.
func (i *Inst) Writes() RegSet {
	if i.Encoding != Legacy || i.Map > 1 {
		return i.writesByRow()
	}
	opcode := int(i.Map)<<8 | int(i.Opcode)
	e := effects[opcode]
	if e == byForm {
		if opcode == 0x105 { // syscall
			return RegSet(toCX) | RegSet(bit(i.Mode == Mode64))<<11
		}
		e = i.effectByForm(opcode)
	}
	set := RegSet(e & 0xff)
	if e&toReg != 0 {
		set |= i.holder(i.Reg(), e)
	}
	if e&toRM != 0 && (i.ModRM >= 0xc0 || !i.HasModRM || opcode&^1 == 0x120) {
		set |= i.holder(i.RM(), e)
	}
	if i.IsRepString() {
		set |= RegSet(toCX)
	}
	return set
}

// holder allows for ah to bh, which have the numbers of rsp to rdi.
func (i *Inst) holder(reg uint8, e effect) RegSet {
	if e&toByte != 0 && i.Prefixes&(PrefixREX|PrefixREX2) == 0 {
		reg &= 3
	}
	return 1 << (reg & 31)
}

func (e effect) when(condition bool) effect { return e * effect(bit(condition)) }

func (i *Inst) effectByForm(opcode int) effect {
	form, rep := i.ModRM>>3&7, i.Prefixes&PrefixRep != 0
	toOperand := toRM | toByte.when(opcode&1 == 0)
	switch opcode {
	case 0x80, 0x81, 0x82, 0x83:
		return toOperand.when(form != 7)
	case 0x63: // movsxd, or arpl
		return toReg.when(i.Mode == Mode64) | toRM.when(i.Mode != Mode64)
	case 0x90:
		return (toRM | toAX).when(i.RM() != 0 && !rep)
	case 0xc6, 0xc7: // mov, or xabort and xbegin
		return toOperand.when(form == 0) | toAX.when(form == 7)
	case 0xdf: // fnstsw
		return toAX.when(i.ModRM == 0xe0)
	case 0xf6, 0xf7:
		return toOperand.when(form&6 == 2) | (toAX | toDX.when(opcode == 0xf7)).when(form >= 4)
	case 0xff:
		return toRM.when(form < 2) | toSP.when(form&6 == 2 || form == 6)
	case 0x100:
		return toRM.when(form < 2)
	case 0x101:
		return systemEffect(i.ModRM) | toSP.when(i.Op != OpOther)
	case 0x11e: // rdssp
		return toRM.when(rep && form == 1)
	case 0x12c, 0x12d:
		return toReg.when(i.Prefixes&(PrefixRep|PrefixRepNE) != 0)
	case 0x178: // vmread
		return toRM.when(i.Prefixes&(PrefixOpSize|PrefixRepNE) == 0)
	case 0x17e: // movd
		return toRM.when(!rep)
	case 0x1a6, 0x1a7: // PadLock
		return toAX | toCX | toDX | toSI | toDI
	case 0x1ae: // rdfsbase, rdgsbase
		return toRM.when(rep && form < 2)
	case 0x1ba:
		return toRM.when(form > 4)
	}
	// cmpxchg8b; rdrand, rdseed and rdpid
	return (toAX | toDX).when(form == 1) | toRM.when(form == 7 || form == 6 && !rep)
}

// systemEffect serves opcode 0F 01.
func systemEffect(modrm byte) effect {
	switch modrm {
	case 0xd0, 0xee: // xgetbv, rdpkru
		return toAX | toDX
	case 0xf9: // rdtscp
		return toAX | toCX | toDX
	case 0xc8, 0xc9, 0xd1, 0xd5, 0xd6, 0xe8, 0xe9, 0xef, 0xf8, 0xfb, 0xfc:
		return 0
	}
	if form := modrm >> 3 & 7; modrm < 0xc0 || form&5 == 4 { // smsw, lmsw
		return toRM.when(form == 4)
	}
	return toAX | toBX | toCX | toDX // enclaves and hypervisors answer in any of these
}

// A writer is what Writes needs of a table's row. These are generated, because
// parsing the table takes longer than unwinding thousands of stacks.
type writer struct {
	slot   uint16
	effect effect
	allows traits
}

// writesByRow serves the rarer instructions.
func (i *Inst) writesByRow() RegSet {
	switch {
	case i.Len == 0:
		return 0
	case i.Map == 3 && i.Opcode&0xfd == 0x61: // pcmpestri, pcmpistri
		return RegSet(toCX)
	case i.Map == 4 && i.Opcode&0xfe == 0xf6 && i.ModRM>>3&7 >= 4: // mul, div
		return RegSet(toAX | toDX.when(i.Opcode == 0xf7))
	}
	e := i.effectByRow()
	set := RegSet(e & 0xff)
	if e&toReg != 0 {
		set |= 1 << i.Reg()
	}
	if e&toV != 0 {
		set |= 1 << i.Vector.V
	}
	if e&toRM != 0 && i.ModRM >= 0xc0 {
		set |= 1 << i.RM()
	}
	if i.Mode != Mode64 { // the extension bits are ignored
		set = (set | set>>8 | set>>16 | set>>24) & 0xff
	}
	return set
}

func (i *Inst) effectByRow() effect {
	slot := uint16(i.slot())
	k, found := slices.BinarySearchFunc(writers[:], slot, func(w writer, slot uint16) int { return cmp.Compare(w.slot, slot) })
	if !found {
		return 0
	}
	for has := i.traits(); k < len(writers) && writers[k].slot == slot; k++ {
		if has&^writers[k].allows == 0 {
			return writers[k].effect
		}
	}
	return 0
}
