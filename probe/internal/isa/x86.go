package isa

import (
	"encoding/binary"

	"github.com/backtrail/backtrail/x86"
)

type x86Family struct{ mode x86.Mode }

func (f x86Family) decode(code []byte, addr uint64) (inst, error) {
	var x x86.Inst
	if x86.Decode(code, f.mode, &x) != nil {
		return inst{}, errInvalid
	}
	i := inst{len: int(x.Len)}
	target, direct := x.Target(addr)
	i.target = target
	i.data, _ = x.RIPTarget(addr)
	is := func(opcodeMap, opcode byte) bool {
		return x.Encoding == x86.Legacy && x.Map == opcodeMap && x.Opcode == opcode
	}
	switch {
	case is(0, 0xcc), is(0, 0xf4), is(1, 0x0b): // int3, hlt, ud2
		i.flow = halt
	case is(0, 0x90), is(1, 0x1f):
		i.flow = padding
	case x.Op == x86.OpSyscall, x.Op == x86.OpInt:
	case x.Far:
		i.flow = indirect
	case x.Op == x86.OpCall:
		i.flow = call
	case x.Op == x86.OpRet:
		i.flow = ret
	case x.Op == x86.OpJmp && direct:
		i.flow = jump
	case x.Op == x86.OpJmp:
		i.flow = indirect
	case direct:
		i.flow = branch
	}
	return i, nil
}

func (f x86Family) displace(d *Detour, code []byte) error {
	var x x86.Inst
	_ = x86.Decode(code, f.mode, &x) // it has been decoded once
	target, direct := x.Target(d.From)
	d.Blocks = x.Op == x86.OpSyscall && x.Opcode == 0x05 || x.Op == x86.OpInt && code[len(code)-1] == 0x80
	switch {
	case x.Far && !d.Blocks, direct && x.OpSize == 2, x.Op == x86.OpCall && x.OpSize == 2:
		return errUnmovable
	case x.Op == x86.OpJmp && direct:
		d.emulateJump(target)
		return nil
	case x.Op == x86.OpCall && direct:
		d.emit(binary.LittleEndian.AppendUint32([]byte{0x68}, uint32(d.next()))...) // push
		if f.mode == x86.Mode64 {
			d.mark(d.From, 8)
			storeOnStack(d, 4, d.next()>>32)
		}
		return f.jump(d, target)
	case x.Op == x86.OpCall:
		return f.indirectCall(d, &x)
	case x.Op == x86.OpJcc, x.Op == x86.OpLoop:
		const jumpLen = 5
		if x.Map == 1 {
			d.emit(x.Opcode-0x10, jumpLen)
		} else {
			d.emit(code[:x.OpcodeOffset+1]...)
			d.emit(jumpLen)
		}
		if err := f.jump(d, d.next()); err != nil {
			return err
		}
		return f.jump(d, target)
	case direct: // xbegin
		return errUnmovable
	}
	if err := copyX86(d, &x); err != nil {
		return err
	}
	return f.jump(d, d.next())
}

// indirectCall pushes the target twice, turns the first copy into the return
// address, and returns to the second. That needs no free register.
func (f x86Family) indirectCall(d *Detour, x *x86.Inst) error {
	word := uint64(f.mode / 8)
	if err := copyX86(d, x); err != nil {
		return err
	}
	d.Code[x.OpcodeOffset+1] ^= (2 ^ 6) << 3 // call becomes push
	d.mark(d.From, word)
	d.emit(0xff, 0x34, 0x24) // push [rsp]
	d.mark(d.From, 2*word)
	for offset := uint64(0); offset < word; offset += 4 {
		storeOnStack(d, word+offset, d.next()>>(8*offset))
	}
	d.emit(0xc3)
	return nil
}

func storeOnStack(d *Detour, offset, value uint64) {
	d.emit(binary.LittleEndian.AppendUint32([]byte{0xc7, 0x44, 0x24, byte(offset)}, uint32(value))...)
}

func copyX86(d *Detour, x *x86.Inst) error {
	d.emit(x.Bytes()...)
	if target, relative := x.RIPTarget(d.From); relative {
		if x.AddrSize == 8 && !fits(target-d.here(), 32) {
			return errTooFar
		}
		binary.LittleEndian.PutUint32(d.Code[x.DispOffset:], uint32(target-d.here()))
	}
	return nil
}

func (f x86Family) jump(d *Detour, target uint64) error {
	d.mark(target, 0)
	distance := target - d.here() - 5
	if f.mode == x86.Mode64 && !fits(distance, 32) {
		return errTooFar
	}
	d.emit(binary.LittleEndian.AppendUint32([]byte{0xe9}, uint32(distance))...)
	return nil
}
