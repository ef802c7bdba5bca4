package isa

import (
	"encoding/binary"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/internal/linux/regset"
)

type s390Family struct{ arch abi.Arch }

// relativeSize returns the size of the distance, in halfwords from the instruction,
// that follows its first two bytes, or 0 if there is none.
func relativeSize(code []byte) int {
	switch op, low := code[0], code[1]&15; {
	case op == 0xa7 && low >= 4 && low <= 7, op == 0x84, op == 0x85:
		return 2
	case op == 0xc0 && (low == 0 || low == 4 || low == 5), op == 0xc4, op == 0xc6, op == 0xcc && low == 6:
		return 4
	case op == 0xec:
		switch code[5] {
		case 0x44, 0x45, 0x64, 0x65, 0x76, 0x77, 0x7c, 0x7d, 0x7e, 0x7f:
			return 2
		}
	}
	return 0
}

func (f s390Family) decode(code []byte, addr uint64) (inst, error) {
	if len(code) == 0 {
		return inst{}, errInvalid
	}
	i := inst{len: [...]int{2, 4, 4, 6}[code[0]>>6]}
	if len(code) < i.len {
		return inst{}, errInvalid
	}
	switch relativeSize(code) {
	case 2:
		i.target = addr + 2*uint64(int16(binary.BigEndian.Uint16(code[2:])))
	case 4:
		i.target = addr + 2*uint64(int32(binary.BigEndian.Uint32(code[2:])))
	}
	op, high, low := code[0], code[1]>>4, code[1]&15
	ri := op == 0xa7 || op == 0xc0 // these have the same branches, in two lengths
	switch {
	case op == 0:
		i.flow = halt
	case high == 0 && (ri && low == 4 || op == 0x07 || op == 0x47):
		i.flow = padding
	case ri && low == 4 && high == 15:
		i.flow = jump
	case (op == 0x0d || op == 0x05) && low == 0, ri && low == 5 && high != 14 && high != 0: // finds a literal pool
		i.data = addr + uint64(i.len)
	case ri && low == 5, op == 0x0d, op == 0x05, op == 0x4d, op == 0x45, op == 0x0c:
		i.flow = call
	case op == 0xc0 && low == 0, op == 0xc4, op == 0xc6:
		i.data = i.target
	case relativeSize(code) != 0:
		i.flow = branch
	case op == 0x07 && code[1] == 0xfe:
		i.flow = ret
	case branchesByRegister(code):
		i.flow = indirect
	}
	return i, nil
}

func branchesByRegister(code []byte) bool {
	switch code[0] {
	case 0x06, 0x07, 0x0b: // bctr, bcr, bsm
		return code[1]&15 != 0
	case 0x46, 0x47, 0x86, 0x87: // bct, bc, bxh, bxle
		return true
	case 0xb9: // bctgr
		return code[1] == 0x46
	case 0xe3: // bctg, bic
		return code[5] == 0x46 || code[5] == 0x47
	case 0xeb: // bxhg, bxleg
		return code[5] == 0x44 || code[5] == 0x45
	case 0xec: // compare and branch
		return code[5] >= 0xe4
	}
	return false
}

func (f s390Family) displace(d *Detour, code []byte) error {
	const jumpLen = 6
	i, _ := f.decode(code, d.From)
	op, link, via := code[0], regset.S390R0+regset.Reg(code[1]>>4), regset.S390R0+regset.Reg(code[1]&15)
	d.Blocks = op == 0x0a
	switch {
	case i.flow == jump:
		d.emulateJump(i.target)
		return nil
	case i.flow == padding, op == 0xc5, op == 0xc7: // the last two are hints about branches
		d.emulateJump(d.next())
		return nil
	case op == 0x0d || (op == 0xa7 || op == 0xc0) && code[1]&15 == 5: // basr, bras, brasl
		d.Emulate = func(r *regset.Regs) {
			target := i.target
			if op == 0x0d && via == regset.S390R0 {
				target = d.next()
			} else if op == 0x0d {
				target = r.Address(via)
			}
			r.Set(link, r.InMode(d.next()))
			r.SetPC(target)
		}
		return nil
	case i.flow == call, i.flow == halt, op == 0x05:
		return errUnmovable
	}
	d.emit(code...)
	target := i.target
	if i.flow == branch {
		target = d.here() + jumpLen
	}
	switch distance := target - d.At; {
	case relativeSize(code) == 2:
		binary.BigEndian.PutUint16(d.Code[2:], uint16(distance>>1))
	case relativeSize(code) == 4 && !fits(distance, 33):
		return errTooFar
	case relativeSize(code) == 4:
		binary.BigEndian.PutUint32(d.Code[2:], uint32(distance>>1))
	}
	if err := f.jump(d, d.next()); err != nil || i.flow != branch {
		return err
	}
	return f.jump(d, i.target)
}

func (f s390Family) jump(d *Detour, target uint64) error {
	d.mark(f.arch.Address(target), 0)
	distance := target - d.here()
	if !fits(distance, 33) {
		return errTooFar
	}
	d.emit(binary.BigEndian.AppendUint32([]byte{0xc0, 0xf4}, uint32(distance>>1))...)
	return nil
}
