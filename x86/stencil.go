package x86

// A lead is what an instruction's first byte says about it.
type lead struct {
	stencil   uint16 // where its stencils start
	skip      uint8  // 8 bits if the byte is REX or 0F
	opcodeMap uint8
	ext       Ext
	_         [3]byte // a size of 8 makes indexing free
}

// The stencils come in groups, each indexed by layout plus addressing.
const (
	stencils32 = iota * uint(irregular)
	stencils64
	stencilsREX
	stencilsREXW
	escapedStencils // the same four groups follow for map 0F
)

var (
	// stencils are instructions whose sizes, offsets and classes are final, and
	// whose ModRM, SIB, Disp, Imm and Rel are masks for the real values.
	stencils [2 * escapedStencils]Inst
	leads    [2][256]lead // in 32- and in 64-bit mode
	formBits [256]uint16  // a ModRM byte's bit in plainForms
)

func init() {
	for b := range 256 {
		formBits[b] = 1 << (uint(b)>>3&7 + 8*bit(b >= 0xc0))
		leads[1][b].stencil = uint16(stencils64)
	}
	for ext := range Ext(16) {
		leads[1][0x40+ext] = lead{stencil: uint16(stencilsREX + uint(ext/ExtW)*uint(irregular)), skip: 8, ext: ext}
	}
	leads[0][0x0f] = lead{stencil: uint16(stencils32 + escapedStencils), skip: 8, opcodeMap: 1}
	leads[1][0x0f] = lead{stencil: uint16(stencils64 + escapedStencils), skip: 8, opcodeMap: 1}
	for k := range uint(len(stencils)) {
		stencils[k].makeStencil(k)
	}
}

func (i *Inst) makeStencil(k uint) {
	form, address := layout(k)%irregular, noModRM
	i.Map, i.Mode, i.AddrSize, i.OpSize = uint8(k/escapedStencils), Mode64, 8, 4
	switch k%escapedStencils - uint(form) {
	case stencils32:
		i.Mode, i.AddrSize = Mode32, 4
	case stencilsREX:
		i.Prefixes, i.OpcodeOffset = PrefixREX, 1
	case stencilsREXW:
		i.Prefixes, i.OpcodeOffset, i.OpSize = PrefixREX, 1, 8
	}
	i.OpcodeOffset += i.Map
	n := uint(i.OpcodeOffset) + 1
	if form&withModRM != 0 {
		form, address = form&^7, addressing(form&7)
		i.HasModRM, i.ModRM, n = true, 0xff, n+1
	}
	if address.hasSIB() {
		i.HasSIB, i.SIB, n = true, 0xff, n+1
	}
	tail := &tails[form]
	i.Op, i.Branch, i.Rel = tail.op, tail.branch, -int32(bit(tail.branch.isRelative()))
	i.DispSize, i.ImmSize = address.dispSize(), tail.immSizes[i.OpSize/4]
	i.DispOffset, i.Disp = offsetIf(n, i.DispSize), fieldMask(i.DispSize)
	n += uint(i.DispSize)
	i.ImmOffset, i.Imm = offsetIf(n, i.ImmSize), fieldMask(i.ImmSize)
	i.Len = uint8(n) + i.ImmSize
}
