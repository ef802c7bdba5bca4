package x86

// finishIrregular classifies a far or indirect branch and reads what follows ModRM, for the
// opcodes whose layout is marked irregular. size is the immediate's size
// according to that layout. It returns the instruction's length.
func (i *Inst) finishIrregular(w *window, n uint, size uint8) uint {
	opcode, reg := uint(i.Opcode), i.ModRM>>3&7
	if i.Map == 1 {
		opcode |= 0x0f00
	}
	var secondSize uint8
	switch opcode {
	case 0xff:
		switch reg {
		case 2, 3:
			i.Op, i.Branch, i.Far = OpCall, BranchIndirect, reg == 3
		case 4, 5:
			i.Op, i.Branch, i.Far = OpJmp, BranchIndirect, reg == 5
		}
	case 0x9a:
		i.setFar(OpCall)
		secondSize = 2
	case 0xea:
		i.setFar(OpJmp)
		secondSize = 2
	case 0xca, 0xcb:
		i.setFar(OpRet)
	case 0xcc, 0xcd, 0xce, 0xf1:
		i.setFar(OpInt)
	case 0xcf:
		i.setFar(OpIret)
	case 0x0f05, 0x0f34:
		i.setFar(OpSyscall)
	case 0x0f07, 0x0f35:
		i.setFar(OpSysret)
	case 0x0f01:
		i.classifySystem()

	case 0xa0, 0xa1, 0xa2, 0xa3:
		if !i.isJmpAbs() {
			return i.readDisp(w, n, i.AddrSize)
		}
		i.Op, i.Branch, size = OpJmp, BranchIndirect, 8
	case 0xc8: // enter
		secondSize = 1
	case 0xf6: // only test has an immediate
		if reg < 2 {
			size = 1
		}
	case 0xf7:
		if reg < 2 {
			size = min(i.OpSize, 4)
		}
	case 0x0f20, 0x0f21, 0x0f22, 0x0f23: // control and debug registers ignore mod
		i.HasModRM, i.ModRM = true, w.at(n)
		return n + 1
	case 0x0f78: // extrq and insertq, but not vmread
		if i.Prefixes&(PrefixOpSize|PrefixRepNE) != 0 {
			size, secondSize = 1, 1
		}
	}
	n = i.readImm(w, n, size)
	if secondSize != 0 {
		i.Imm2, i.Imm2Size = uint16(w.signed(n, -1)&fieldMask(secondSize)), secondSize
	}
	return n + uint(secondSize)
}

func (i *Inst) setFar(op Op) { i.Op, i.Branch, i.Far = op, BranchIndirect, true }

// classifySystem finds the far transfers among the instructions of opcode 0F 01.
func (i *Inst) classifySystem() {
	rep, repne := i.Prefixes&PrefixRep != 0, i.Prefixes&PrefixRepNE != 0
	switch {
	case i.ModRM == 0xc1:
		i.setFar(OpCall)
	case i.ModRM == 0xc2, i.ModRM == 0xc3:
		i.setFar(OpVMEntry)
	case i.ModRM == 0xca && repne:
		i.setFar(OpErets)
	case i.ModRM == 0xca && rep:
		i.setFar(OpEretu)
	case i.ModRM == 0xec && rep:
		i.setFar(OpIret)
	}
}
