package x86

func (p *printer) operand(o *operand) {
	i := p.inst
	p.putIf(p.att && i.Branch == BranchIndirect && i.HasModRM, "*")
	if o.isMemory(i) {
		p.memoryOperand(o)
		return
	}
	switch o.field {
	case fieldLiteral:
		p.literal(o.literal)
	case fieldImm:
		p.immediate(i.Imm, o.size.bytes(i))
	case fieldImm2:
		p.immediate(int64(i.Imm2), 1)
	case fieldImmNibble:
		p.immediate(i.Imm&15, 1)
	case fieldRelative:
		target, _ := i.Target(p.addr)
		p.hex(int64(target), 8)
	case fieldFarPointer:
		p.immediate(int64(i.Imm2), 2)
		p.putIf(p.att, ",")
		p.putIf(!p.att, ":")
		p.immediate(i.Imm, int(i.ImmSize))
	default:
		p.register(o.class, i.registerNumber(o), o.size.bytes(i))
	}
}

func (p *printer) literal(text string) {
	switch {
	case !p.att:
		p.put(text)
	case text == "1":
		p.put("$1")
	case text == "dx": // an I/O port
		p.put("(%dx)")
	default:
		p.put("%")
		p.put(text)
	}
}

func (p *printer) immediate(value int64, size int) {
	p.putIf(p.att, "$")
	p.hex(value, size)
}

func (i *Inst) registerNumber(o *operand) (n uint8) {
	switch o.field {
	case fieldAccumulator:
		return 0
	case fieldReg:
		n = i.Reg()
	case fieldV:
		n = i.Vector.V
	case fieldImmRegister:
		n = uint8(i.Imm) >> 4
	default:
		n = i.RM()
		if o.class == classVector && i.Encoding == EVEX {
			n = n&15 | i.extend(0, ExtX)
		}
	}
	switch {
	case i.Mode != Mode64:
	case o.class == classGeneral, o.class == classVector && i.Encoding == EVEX, o.class == classControl, o.class == classDebug:
		return n
	case o.class == classVector:
		return n & 15
	}
	return n & 7
}

var (
	wordRegisters    = [8]string{"ax", "cx", "dx", "bx", "sp", "bp", "si", "di"}
	byteRegisters    = [8]string{"al", "cl", "dl", "bl", "ah", "ch", "dh", "bh"}
	segmentRegisters = [8]string{"es", "cs", "ss", "ds", "fs", "gs"}
	registerStems    = [...]string{
		classVector: "mm", classMMX: "mm", classMask: "k", classTile: "tmm", classBound: "bnd",
		classControl: "cr", classDebug: "dr",
	}
)

func (p *printer) register(c class, n uint8, size int) {
	p.putIf(p.att, "%")
	switch {
	case c == classGeneral:
		p.generalRegister(n, size)
	case c == classSegment:
		p.put(segmentRegisters[n&7])
	case c == classX87:
		p.put("st(")
		p.decimal(int(n))
		p.put(")")
	case c == classDebug && p.att:
		p.put("db")
		p.decimal(int(n))
	default:
		p.putIf(c == classVector, vectorSuffixes[max(size, 16)])
		p.put(registerStems[c])
		p.decimal(int(n))
	}
}

func (p *printer) generalRegister(n uint8, size int) {
	hasREX := p.inst.Prefixes&(PrefixREX|PrefixREX2) != 0 || p.inst.Encoding != Legacy
	switch {
	case n >= 8:
		p.put("r")
		p.decimal(int(n))
		p.putIf(size == 1, "b")
		p.putIf(size == 2, "w")
		p.putIf(size == 4, "d")
	case size == 1 && (n < 4 || !hasREX):
		p.put(byteRegisters[n])
	default:
		p.putIf(size == 4, "e")
		p.putIf(size == 8, "r")
		p.put(wordRegisters[n])
		p.putIf(size == 1, "l")
	}
}

func segmentName(prefix byte) string {
	if prefix >= 0x64 {
		return segmentRegisters[4+prefix&1]
	}
	return segmentRegisters[prefix>>3&3]
}

// segmentOverride names the segment prefix, if it changes the address.
func (p *printer) segmentOverride() string {
	i := p.inst
	if i.Segment == 0 || i.Mode == Mode64 && i.Segment < 0x64 || p.noTrack() {
		return ""
	}
	return segmentName(i.Segment)
}

var memorySizeNames = map[int]string{
	1: "BYTE", 2: "WORD", 4: "DWORD", 6: "FWORD", 8: "QWORD", 10: "TBYTE", 16: "XMMWORD", 32: "YMMWORD", 64: "ZMMWORD",
}

func (p *printer) memoryOperand(o *operand) {
	i := p.inst
	size, broadcast := o.memorySize.bytes(i), p.row.broadcast != sizeNone && i.Vector.Broadcast
	switch {
	case p.att || size == 0 || o.unsized:
	case broadcast:
		p.put(memorySizeNames[p.row.broadcast.bytes(i)])
		p.put(" BCST ")
	default:
		p.put(memorySizeNames[size])
		p.put(" PTR ")
	}

	m, _ := i.Memory()
	segment, implied := p.segmentOverride(), ""
	switch o.field {
	case fieldSource:
		m.Base, implied = regSI, "ds"
	case fieldTable:
		m.Base, implied = regBX, "ds"
	case fieldDest:
		m.Base, segment = regDI, "es"
	}
	absolute := m.Base == NoRegister && m.Index == NoRegister
	if absolute && !p.att { // without a segment it would read as an immediate
		implied = "ds"
	}
	if segment == "" {
		segment = implied
	}
	if segment != "" {
		p.literal(segment)
		p.put(":")
	}
	switch {
	case absolute:
		p.hex(m.Disp, int(i.AddrSize))
	case p.att:
		p.attAddress(o, m)
	default:
		p.intelAddress(o, m)
	}

	if broadcast && (p.att || p.lengthIsHidden()) {
		p.put("{1to")
		p.decimal(size / p.row.broadcast.bytes(i))
		p.put("}")
	}
}

func (p *printer) attAddress(o *operand, m Memory) {
	p.displacement(m.Disp, "")
	p.put("(")
	p.base(m)
	if m.Index != NoRegister {
		p.put(",")
		p.index(o, m, ",")
	}
	p.put(")")
}

func (p *printer) intelAddress(o *operand, m Memory) {
	p.put("[")
	p.base(m)
	if m.Index != NoRegister {
		p.putIf(m.Base != NoRegister, "+")
		p.index(o, m, "*")
	}
	p.displacement(m.Disp, "+")
	p.put("]")
}

func (p *printer) base(m Memory) {
	switch size := int(p.inst.AddrSize); {
	case m.Base == RIP && size == 4:
		p.literal("eip")
	case m.Base == RIP:
		p.literal("rip")
	case m.Base != NoRegister:
		p.register(classGeneral, m.Base, size)
	}
}

func (p *printer) index(o *operand, m Memory, times string) {
	switch o.field {
	case fieldVSIB:
		p.register(classVector, m.Index, sizeX.bytes(p.inst))
	case fieldHalfVSIB:
		p.register(classVector, m.Index, sizeHalf.bytes(p.inst))
	default:
		p.register(classGeneral, m.Index, int(p.inst.AddrSize))
	}
	if p.inst.HasSIB {
		p.put(times)
		p.decimal(int(m.Scale))
	}
}

func (p *printer) displacement(disp int64, plus string) {
	if p.inst.DispSize == 0 {
		return
	}
	if disp < 0 {
		plus, disp = "-", -disp
	}
	p.put(plus)
	p.hex(disp, 8)
}
