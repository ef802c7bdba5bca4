package x86

// Register numbers in a [Memory], besides those of the general registers:
// 0 to 31, with rax, rcx, rdx, rbx, rsp, rbp, rsi and rdi first.
const (
	NoRegister = 0xff
	RIP        = 0xfe
)

// Memory is the address Base + Index*Scale + Disp, computed in [Inst.AddrSize] bytes.
type Memory struct {
	Base, Index uint8 // register numbers, or NoRegister; Base may be RIP
	Scale       uint8
	VectorIndex bool // Index is a vector register, as in gathers and scatters
	Disp        int64
}

// Memory returns the memory operand that ModRM, or the address in a mov, encodes.
// It reports false if there is none. Implied operands, such as push's, don't count.
func (i *Inst) Memory() (Memory, bool) {
	m := Memory{Base: NoRegister, Index: NoRegister, Scale: 1, Disp: i.Disp}
	switch {
	case !i.HasModRM:
		return m, i.DispSize != 0
	case i.ModRM >= 0xc0, i.Encoding == Legacy && i.Map == 1 && i.Opcode&0xfc == 0x20:
		return m, false
	}
	if i.Encoding != Legacy {
		i.applyVectorAddressing(&m)
	}
	hasBase := i.ModRM >= 0x40 || i.DispSize == 0
	switch rm := i.ModRM & 7; {
	case i.AddrSize == 2:
		if hasBase {
			m.Base, m.Index = bases16[rm], indexes16[rm]
		}
	case i.HasSIB:
		if hasBase {
			m.Base = i.SIB&7 | i.extend(ExtB, ExtB4)
		}
		m.Scale = 1 << (i.SIB >> 6)
		if m.VectorIndex {
			m.Index = i.SIB>>3&7 | i.extend(ExtX, 0) | i.Vector.V&16
		} else if index := i.SIB>>3&7 | i.extend(ExtX, ExtX4); index != regSP {
			m.Index = index
		}
	case hasBase:
		m.Base = i.RM()
	case i.Mode == Mode64:
		m.Base = RIP
	}
	return m, true
}

const regBX, regSP, regBP, regSI, regDI = 3, 4, 5, 6, 7

var (
	bases16   = [8]uint8{regBX, regBX, regBP, regBP, regSI, regDI, regBP, regBX}
	indexes16 = [8]uint8{regSI, regDI, regSI, regDI, NoRegister, NoRegister, NoRegister, NoRegister}
)

// applyVectorAddressing adds what only the table knows: whether the index is a
// vector, and by how much EVEX scales a one-byte displacement.
func (i *Inst) applyVectorAddressing(m *Memory) {
	r := i.row()
	if r == nil {
		return
	}
	for k := range r.operands {
		o := &r.operands[k]
		if !o.isMemory(i) {
			continue
		}
		m.VectorIndex = o.field == fieldVSIB || o.field == fieldHalfVSIB
		if r.flags&flagVector != 0 && i.DispSize == 1 {
			scale := o.memorySize
			if i.Vector.Broadcast {
				scale = r.broadcast
			} else if r.dispScale != sizeNone {
				scale = r.dispScale
			}
			m.Disp *= int64(scale.bytes(i))
		}
	}
}
