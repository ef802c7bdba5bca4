package x86

// readEscape reads the REX2, VEX, XOP or EVEX prefix that may start at n. It
// returns the opcode's offset and layout or, if the prefix is invalid, how many
// bytes it took to know that.
func (i *Inst) readEscape(w *window, n uint) (next uint, form layout, ok bool) {
	escape, p0 := w.at(n), w.at(n+1)
	long := i.Mode == Mode64
	switch {
	case escape == 0xd5 && long:
		return i.readREX2(w, n)
	case escape == 0xd5, escape == 0x8f && p0&0x1f < 8, escape != 0x8f && !long && p0 < 0xc0:
		return n, legacyLayouts[escape], true // aad, pop, les, lds or bound
	case i.Prefixes&^(PrefixSegment|PrefixAddrSize) != 0:
		return n + 2, 0, false
	}

	p1 := w.at(n + 2)
	switch escape {
	case 0xc5:
		p0, p1 = p0|0x60, p0&0x7f // as the three-byte form would have them
		i.Encoding, i.Map, n = VEX, 1, n+2
	case 0xc4:
		i.Encoding, i.Map, n = VEX, p0&0x1f, n+3
	case 0x8f:
		i.Encoding, i.Map, n = XOP, p0&0x1f, n+3
	default:
		i.Encoding, i.Map, n = EVEX, p0&7, n+4
	}
	i.Ext = Ext(^p0>>5 | p1>>7<<3)
	i.Vector = Vector{PP: p1 & 3, V: ^p1 >> 3 & 15, L: p1 >> 2 & 1}
	if i.Encoding == EVEX {
		p2 := w.at(n - 1)
		i.Ext |= Ext(^p0&0x10<<2 | p0&8<<1 | ^p1&4<<3)
		i.Vector.V |= ^p2 & 8 << 1
		i.Vector.L, i.Vector.Mask = p2>>5&3, p2&7
		i.Vector.Zeroing, i.Vector.Broadcast = p2&0x80 != 0, p2&0x10 != 0
		if !long && (i.Ext&(ExtB4|ExtX4) != 0 || i.Vector.V >= 16) {
			return n, 0, false
		}
	}
	if !long {
		i.Ext &= ExtW
	}
	i.OpSize = 4
	if long {
		i.setOpSize(i.Map == 4 && i.Vector.PP == 1)
	}
	return n, vectorLayout(i.Map, w.at(n)), true
}

// rex2Reserved has a bit for each row of 16 opcodes, in maps 0 and 1, that
// REX2 may not precede.
var rex2Reserved = [2]uint16{1<<0x4 | 1<<0x7 | 1<<0xa | 1<<0xe, 1<<0x3 | 1<<0x8}

func (i *Inst) readREX2(w *window, n uint) (next uint, form layout, ok bool) {
	if i.Prefixes&PrefixREX != 0 {
		return n + 1, 0, false
	}
	payload, opcode := w.at(n+1), w.at(n+2)
	i.Prefixes |= PrefixREX2
	i.Map, i.Ext, i.Opcode = payload>>7, Ext(payload&0x7f), opcode
	i.setOpSize(i.Prefixes&PrefixOpSize != 0)
	if i.isJmpAbs() {
		ok = i.Ext&ExtW == 0 && i.Prefixes&^(PrefixSegment|PrefixREX2) == 0
	} else {
		ok = rex2Reserved[payload>>7]>>(opcode>>4)&1 == 0
	}
	if !ok {
		return n + 3, 0, false
	}
	return n + 2, legacyLayouts[uint(payload>>7)<<8|uint(opcode)], true
}
