package unwind

import (
	"encoding/binary"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/x86"
)

// flow is what an instruction of any machine does to the flow of control.
type flow struct {
	kind   flowKind
	size   uint8
	target uint64 // of a direct call, jump or branch
}

type flowKind uint8

const (
	invalid flowKind = iota
	ordinary
	padding
	branch // conditional
	jump
	jumpIndirect
	call
	callIndirect
	ret
	halt

	// plantedStart is no instruction: it marks a return address that was put at
	// the top of a new stack.
	plantedStart
)

// flowAt decodes the instruction at the start of code, which lies at addr.
func (t *target) flowAt(code []byte, addr uint64) flow {
	switch {
	case t.isX86():
		var inst x86.Inst
		if x86.Decode(code, t.mode, &inst) == nil {
			return x86Flow(&inst, addr)
		}
	case t.arch == abi.ARM64 && len(code) >= 4:
		return arm64Flow(binary.LittleEndian.Uint32(code), addr)
	case t.isS390() && len(code) >= 2:
		// The first two bits give the length.
		if size := [...]uint8{2, 4, 4, 6}[code[0]>>6]; len(code) >= int(size) {
			kind, halfwords := s390Flow(code)
			return flow{kind, size, (addr + uint64(2*halfwords)) & t.addressMask}
		}
	}
	return flow{}
}

func x86Flow(inst *x86.Inst, addr uint64) flow {
	target, direct := inst.Target(addr)
	f := flow{ordinary, inst.Len, target}
	switch op := legacyOpcode(inst); {
	case inst.Op == x86.OpCall && direct:
		f.kind = call
	case inst.Op == x86.OpCall:
		f.kind = callIndirect
	case inst.Op == x86.OpJmp && direct:
		f.kind = jump
	case inst.Op == x86.OpJmp:
		f.kind = jumpIndirect
	case inst.Op == x86.OpRet:
		f.kind = ret
	case direct:
		f.kind = branch
	case op == 0xf4 || op == 0x0f0b:
		f.kind = halt
	case op == 0xcc || op == 0x0f1f || op == 0x90 && inst.Ext == 0 && inst.Prefixes&x86.PrefixRep == 0:
		f.kind = padding
	case op == 0x8d && inst.Mode == x86.Mode32: // assemblers pad with lea of a register to itself
		if m, _ := inst.Memory(); m.Base == inst.Reg() && m.Index == x86.NoRegister && m.Disp == 0 {
			f.kind = padding
		}
	}
	return f
}

// legacyOpcode returns a one-byte opcode, 0x0fXX, or -1 for all others.
func legacyOpcode(inst *x86.Inst) int {
	if inst.Encoding != x86.Legacy || inst.Map > 1 {
		return -1
	}
	return 0x0f00*int(inst.Map) | int(inst.Opcode)
}

func arm64Flow(word uint32, addr uint64) flow {
	relative := func(kind flowKind, low, bits int) flow {
		return flow{kind, 4, addr + uint64(4*int64(int32(word<<(32-low-bits))>>(32-bits)))}
	}
	switch {
	case word>>26 == 0x25:
		return relative(call, 0, 26)
	case word>>26 == 0x05:
		return relative(jump, 0, 26)
	case word>>24 == 0x54, word>>25&0x3f == 0x1a: // b.cond; cbz, cbnz
		return relative(branch, 5, 19)
	case word>>25&0x3f == 0x1b: // tbz, tbnz
		return relative(branch, 5, 14)
	case word&0xfe9f0000 == 0xd61f0000: // br, blr and ret, also with authentication
		return flow{kind: [...]flowKind{jumpIndirect, callIndirect, ret, invalid}[word>>21&3], size: 4}
	case word == 0xd503201f:
		return flow{kind: padding, size: 4}
	case word>>16 == 0, word&0xffe0001f == 0xd4200000: // udf, brk
		return flow{kind: halt, size: 4}
	}
	return flow{kind: ordinary, size: 4}
}

func s390Flow(code []byte) (kind flowKind, halfwords int64) {
	const always, link = 15, 14
	first, second := code[1]>>4, code[1]&15
	switch code[0] {
	case 0x00:
		return halt, 0
	case 0x05, 0x0d: // balr, basr: with register 0 they only load the address
		if second != 0 {
			return callIndirect, 0
		}
	case 0x45, 0x4d: // bal, bas
		return callIndirect, 0
	case 0x07: // bcr
		switch {
		case first == 0:
			return padding, 0
		case second == link && first == always:
			return ret, 0
		case second != link && second != 0:
			return jumpIndirect, 0
		}
	case 0x47: // bc
		if first != 0 {
			return jumpIndirect, 0
		}
	case 0xa7, 0xc0: // brc, bras; brcl, brasl
		if halfwords = int64(int16(binary.BigEndian.Uint16(code[2:]))); code[0] == 0xc0 {
			halfwords = int64(int32(binary.BigEndian.Uint32(code[2:])))
		}
		switch {
		case second == 5 && (first == link || code[0] == 0xc0):
			return call, halfwords
		case second == 5, second == 4 && first == always: // bras also skips a pool of constants
			return jump, halfwords
		case second == 4 && first != 0:
			return branch, halfwords
		}
	}
	return ordinary, 0
}
