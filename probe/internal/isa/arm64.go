package isa

import (
	"encoding/binary"

	"github.com/backtrail/backtrail/internal/linux/regset"
)

type arm64Family struct{}

const arm64Nop = 0xd503201f

// signedField returns the signed number in so many bits of w, from bit low up.
func signedField(w uint32, low, bits int) uint64 {
	return uint64(int32(w<<(32-low-bits)) >> (32 - bits))
}

func isConditional(w uint32) bool { return w&0xff000000 == 0x54000000 || w&0x7c000000 == 0x34000000 }
func isAdr(w uint32) bool         { return w&0x1f000000 == 0x10000000 }
func isLiteralLoad(w uint32) bool { return w&0x3b000000 == 0x18000000 }

// conditionalBits returns the width of a conditional branch's distance: tbz and
// tbnz have a short one.
func conditionalBits(w uint32) int {
	if w&0x7e000000 == 0x36000000 {
		return 14
	}
	return 19
}

func adrValue(w uint32, addr uint64) uint64 {
	distance := signedField(w, 5, 19)<<2 | uint64(w>>29&3)
	if w>>31 == 1 { // adrp
		return addr&^0xfff + distance<<12
	}
	return addr + distance
}

func (arm64Family) decode(code []byte, addr uint64) (inst, error) {
	if len(code) < 4 {
		return inst{}, errInvalid
	}
	w, i := binary.LittleEndian.Uint32(code), inst{len: 4}
	switch {
	case w&0x7c000000 == 0x14000000:
		i.flow, i.target = [...]flow{jump, call}[w>>31], addr+signedField(w, 0, 26)<<2
	case isConditional(w):
		i.flow, i.target = branch, addr+signedField(w, 5, conditionalBits(w))<<2
	case w == 0xd65f03c0, w&^0x400 == 0xd65f0bff: // ret, retaa, retab
		i.flow = ret
	case w&0xfeff0000 == 0xd63f0000:
		i.flow = call
	case w&0xfe000000 == 0xd6000000:
		i.flow = indirect
	case w&0xffe0001f == 0xd4200000, w>>16 == 0: // brk, udf
		i.flow = halt
	case w == arm64Nop:
		i.flow = padding
	case isLiteralLoad(w):
		i.data = addr + signedField(w, 5, 19)<<2
	case isAdr(w) && w>>31 == 0:
		i.data = adrValue(w, addr)
	}
	return i, nil
}

func (f arm64Family) displace(d *Detour, code []byte) error {
	const link, zero = 30, 31
	w := binary.LittleEndian.Uint32(code)
	i, _ := f.decode(code, d.From)
	low, middle := regset.Reg(w&31), regset.Reg(w>>5&31)
	d.Blocks = w&0xffe0001f == 0xd4000001
	switch {
	case i.flow == jump:
		d.emulateJump(i.target)
		return nil
	case i.flow == call && w>>26 == 0x25:
		d.Emulate = func(r *regset.Regs) { r.Set(link, d.next()); r.SetPC(i.target) }
		return nil
	case w&0xfffffc1f == 0xd63f0000 && middle != zero: // blr
		d.Emulate = func(r *regset.Regs) { r.SetPC(r.Get(middle)); r.Set(link, d.next()) }
		return nil
	case i.flow == call, i.flow == halt:
		return errUnmovable
	case i.flow == branch:
		emitWord(d, w&^((1<<conditionalBits(w)-1)<<5)|2<<5)
		if err := f.jump(d, d.next()); err != nil {
			return err
		}
		return f.jump(d, i.target)
	case isAdr(w) && low != zero:
		d.Emulate = func(r *regset.Regs) { r.Set(low, adrValue(w, d.From)); r.SetPC(d.next()) }
		return nil
	case isLiteralLoad(w) && w&(1<<26) != 0: // into a vector register, which can't hold the address first
		return errUnmovable
	case isLiteralLoad(w) && w>>30 != 3 && low != zero:
		for part := range uint32(4) { // movk
			emitWord(d, 0xf2800000|part<<21|uint32(i.data>>(16*part)&0xffff)<<5|uint32(low))
		}
		emitWord(d, [...]uint32{0xb9400000, 0xf9400000, 0xb9800000}[w>>30]|uint32(low)<<5|uint32(low))
	case isLiteralLoad(w): // it has no effect
		d.emulateJump(d.next())
		return nil
	default:
		emitWord(d, w)
	}
	return f.jump(d, d.next())
}

func emitWord(d *Detour, w uint32) { d.Code = binary.LittleEndian.AppendUint32(d.Code, w) }

func (arm64Family) jump(d *Detour, target uint64) error {
	d.mark(target, 0)
	distance := target - d.here()
	if !fits(distance, 28) {
		return errTooFar
	}
	emitWord(d, 0x14000000|uint32(distance>>2)&(1<<26-1))
	return nil
}
