package x86

import (
	"slices"
	"strconv"
)

// Syntax is an assembly dialect.
type Syntax uint8

// The dialects, as GNU objdump prints them.
const (
	Intel Syntax = iota
	ATT
)

// Text returns the assembly text of the instruction placed at addr.
// For an Inst that was not decoded it returns "(bad)".
func (i *Inst) Text(addr uint64, syntax Syntax) string {
	var buf [96]byte
	return string(i.AppendText(buf[:0], addr, syntax))
}

// AppendText appends what [Inst.Text] returns to dst.
func (i *Inst) AppendText(dst []byte, addr uint64, syntax Syntax) []byte {
	r := i.row()
	if r == nil {
		return append(dst, badText...)
	}
	p := printer{out: dst, inst: i, row: r, addr: addr, att: syntax == ATT}
	for k := range r.operands {
		if o := &r.operands[k]; o.isMemory(i) && (p.memory == nil || o.field == fieldSource) {
			p.memory = o
		}
	}
	p.prefixes()
	p.put(r.mnemonic(i, syntax))
	p.suffix()
	p.defaultFlags()
	p.operands()
	return p.out
}

// A printer writes one instruction.
type printer struct {
	out    []byte
	inst   *Inst
	row    *row
	memory *operand // the one that a segment prefix would apply to, if any
	addr   uint64
	att    bool
}

func (p *printer) put(s string) { p.out = append(p.out, s...) }

func (p *printer) putIf(condition bool, s string) {
	if condition {
		p.put(s)
	}
}

func (p *printer) decimal(n int) { p.out = strconv.AppendInt(p.out, int64(n), 10) }

// hex prints the low size bytes of value.
func (p *printer) hex(value int64, size int) {
	p.put("0x")
	p.out = strconv.AppendUint(p.out, uint64(value)&(1<<(8*uint(size))-1), 16)
}

func (p *printer) has(flag rowFlags) bool { return p.row.flags&flag != 0 }

// prefixes prints those that no operand shows. Ones with no effect, such as a
// spare 66 or REX, are left out.
func (p *printer) prefixes() {
	i := p.inst
	if i.Prefixes&PrefixAddrSize != 0 && i.Op == OpLoop {
		p.put("addr")
		p.decimal(8 * int(i.AddrSize))
		p.put(" ")
	}
	if p.noTrack() {
		p.put("notrack ")
	} else if i.Segment != 0 && (p.memory == nil || p.memory.field == fieldDest || p.segmentOverride() == "") {
		p.put(segmentName(i.Segment))
		p.put(" ")
	}
	if !p.has(flagMandatory) {
		p.put(p.repeatPrefix())
	}
	p.putIf(i.Prefixes&PrefixLock != 0, "lock ")
	p.putIf(p.has(flagNoFlags) && i.Vector.Mask != 0, "{nf} ")
}

func (p *printer) noTrack() bool {
	i := p.inst
	return i.Segment == 0x3e && i.is(0, 0xff) && i.Branch == BranchIndirect && !i.Far
}

// repeatPrefix names an F2 or F3 prefix by what it means on this instruction.
func (p *printer) repeatPrefix() string {
	i := p.inst
	oneByte := i.Map == 0 && p.memory != nil
	locked := i.Prefixes&PrefixLock != 0 || oneByte && i.Opcode&^1 == 0x86
	store := oneByte && (i.Opcode&^1 == 0x88 || i.Opcode&^1 == 0xc6)
	compares := i.Opcode&^9 == 0xa6
	switch rep := i.Prefixes&PrefixRep != 0; {
	case i.Prefixes&(PrefixRep|PrefixRepNE) == 0:
		return ""
	case rep && (locked || store):
		return "xrelease "
	case rep && i.isString() && !compares:
		return "rep "
	case rep:
		return "repz "
	case locked:
		return "xacquire "
	case i.Branch != BranchNone && !i.Far && i.Opcode&^3 != 0xe0:
		return "bnd "
	}
	return "repnz "
}

var (
	integerSuffixes = map[int]string{1: "b", 2: "w", 4: "l", 8: "q"}
	vectorSuffixes  = map[int]string{16: "x", 32: "y", 64: "z"}
)

// suffix prints the operand size where the operands leave it open.
func (p *printer) suffix() {
	i := p.inst
	switch {
	case p.att && p.has(flagSuffix) && p.memory != nil:
		size := p.memory.memorySize
		p.putIf(size != sizeY || i.Mode == Mode64, integerSuffixes[size.bytes(i)])
	case p.att && p.lengthIsHidden() && !i.Vector.Broadcast:
		p.put(vectorSuffixes[sizeX.bytes(i)])
	case p.has(flagOddSize) && (!i.HasModRM || p.att && p.memory != nil):
		size, usual := int(i.OpSize), min(int(i.Mode)/8, 4)
		if i.Mode == Mode64 && !i.Far && (size == 8 || i.Branch != BranchNone) || size == usual {
			return
		}
		if size == 4 && !p.att {
			p.put("d")
		} else {
			p.put(integerSuffixes[size])
		}
	}
}

// lengthIsHidden reports whether the memory operand is a full vector whose
// length no register operand reveals.
func (p *printer) lengthIsHidden() bool {
	if p.memory == nil || p.memory.memorySize != sizeX {
		return false
	}
	return !slices.ContainsFunc(p.row.operands, func(o operand) bool {
		return o.class == classVector && o.field != fieldRM && (o.size == sizeX || o.size.bytes(p.inst) > 16)
	}) && p.inst.Encoding != Legacy
}

// defaultFlags prints the flags that ccmp and ctest set when their condition fails.
func (p *printer) defaultFlags() {
	if !p.has(flagSCC) {
		return
	}
	p.put(" {dfv=")
	start := len(p.out)
	for k, name := range [...]string{"of", "sf", "zf", "cf"} {
		if p.inst.Vector.V&(8>>k) == 0 { // these bits are stored uninverted
			p.putIf(len(p.out) > start, ",")
			p.put(name)
		}
	}
	p.put("}")
}

func (p *printer) operands() {
	operands := p.row.operands
	if _, absorbed := p.row.predicate(p.inst); absorbed {
		operands = operands[:len(operands)-1]
	}
	// Rounding goes with the last vector or mask operand. AT&T gives it a
	// place of its own, and Intel attaches it to the last register.
	rounded := -1
	if p.has(flagRounding|flagSAE) && p.inst.Vector.Broadcast && p.memory == nil {
		for k, o := range operands {
			if o.class != classNone && (!p.att || o.class != classGeneral) {
				rounded = k
			}
		}
	}
	separator := " "
	for k := range operands {
		if p.att && !p.has(flagKeepOrder) {
			k = len(operands) - 1 - k
		}
		p.put(separator)
		separator = ","
		if k == rounded && p.att {
			p.rounding()
			p.put(",")
		}
		p.operand(&operands[k])
		if k == 0 {
			p.masking()
		}
		if k == rounded && !p.att {
			p.rounding()
		}
	}
}

func (p *printer) rounding() {
	if p.has(flagSAE) {
		p.put("{sae}")
		return
	}
	p.put([...]string{"{rn-sae}", "{rd-sae}", "{ru-sae}", "{rz-sae}"}[p.inst.Vector.L&3])
}

func (p *printer) masking() {
	if v := p.inst.Vector; p.has(flagVector) && v.Mask != 0 {
		p.put("{")
		p.register(classMask, v.Mask, 0)
		p.put("}")
		p.putIf(v.Zeroing, "{z}")
	}
}
