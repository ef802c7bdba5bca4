package x86

// plainlyValid reports whether i is a legacy instruction of 16- or 32-bit code,
// where every one-byte opcode is defined.
func (i *Inst) plainlyValid() bool { return i.Mode != Mode64 && i.Map == 0 }

// valid rejects the one-byte opcodes that 64-bit mode dropped.
func (i *Inst) valid() bool {
	switch i.Opcode {
	case 0x06, 0x07, 0x0e, 0x16, 0x17, 0x1e, 0x1f, 0x27, 0x2f, 0x37, 0x3f, 0x60, 0x61, 0x82, 0x9a, 0xce, 0xd4, 0xd6, 0xea:
		return i.Map != 0
	}
	return true
}
