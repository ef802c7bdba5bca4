package unwind

import (
	"math/bits"
	"slices"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/internal/cfi"
	"github.com/backtrail/backtrail/x86"
)

// Registers in the numbering of x86 instructions.
const x86SP, x86BP = 4, 5

var amd64Regs = [16]abi.Reg{0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15}

// path is a way through the code from a site on. It holds each register's value
// in terms of those at the site: IsReg, AtReg or Undefined.
type path struct {
	addr   uint64
	regs   [16]cfi.Location
	stores [12]struct{ addr, value cfi.Location } // the first few
	stored int

	passedCall bool
}

// How many instructions to look at: to check a table, and for want of one.
const shortLook, longLook = 48, 512

// lookAhead runs the x86 code from s to a return, on paper, and gives the rule
// that this implies, or nil. Unlike the analysis of a whole function it needs no
// bounds, so it works in generated code too. The rule is proved unless the way
// passed a call, which may not return.
func (u *Unwinder) lookAhead(s *site, within part, budget int) (r *rule, passedCall bool) {
	t := &u.target
	if !t.isX86() {
		return nil, false
	}
	p := path{addr: s.pc, passedCall: !s.interrupted}
	for n := range p.regs {
		p.regs[n] = isReg(t.dwarf(uint8(n)), 0)
	}
	seen, pending := make([]uint64, 0, 16), u.paths[:0]
	defer func() { u.paths = pending }()
	var code []byte
	var inst x86.Inst
	for ; budget > 0; budget-- {
		if len(code) < x86.MaxLen {
			code = u.code(s, p.addr, maxCode)
		}
		var f flow
		if within.holds(p.addr) && x86.Decode(code, t.mode, &inst) == nil {
			f = x86Flow(&inst, p.addr)
		}
		p.addr, code = p.addr+uint64(f.size), code[f.size:]
		if (f.kind == jump || f.kind == branch) && !slices.Contains(seen, f.target) {
			seen, pending = append(seen, f.target), append(pending, p)
			pending[len(pending)-1].addr = f.target
		}
		switch f.kind {
		case ret:
			if r := u.ruleAtReturn(&p); r != nil && !inst.Far {
				return r, p.passedCall
			}
		case call, callIndirect:
			if p.passedCall = true; f.target != p.addr {
				pending = slices.Insert(pending, 0, p) // after the ways that need no call
			}
		case ordinary, branch, padding:
			p.passedCall = p.passedCall || inst.Far // a system call may not return either
			p.execute(&inst, int32(t.word))
			if legacyOpcode(&inst) != 0xcc && (p.regs[x86SP].Kind == cfi.IsReg || p.regs[x86BP].Kind == cfi.IsReg) {
				continue
			}
		}
		if len(pending) == 0 {
			break
		}
		p, pending, code = pending[len(pending)-1], pending[:len(pending)-1], nil
	}
	return nil, false
}

func (t *target) dwarf(n uint8) abi.Reg {
	if t.arch == abi.AMD64 {
		return amd64Regs[n%16]
	}
	return abi.Reg(n)
}

func (u *Unwinder) ruleAtReturn(p *path) *rule {
	t := &u.target
	word, sp := int32(t.word), p.regs[x86SP]
	if sp.Kind != cfi.IsReg || p.load(sp) != atReg(sp.Reg, sp.Offset) || sp.Reg == t.sp && sp.Offset < 0 {
		return nil
	}
	full := cfi.Rule{CFA: isReg(sp.Reg, sp.Offset+word), Return: atCFA(-word)}
	for n, l := range p.regs[:2*word] {
		switch reg := t.dwarf(uint8(n)); {
		case n == x86SP || l == isReg(reg, 0):
		case l.Kind == cfi.AtReg && l.Reg == sp.Reg:
			full.Regs[reg] = atCFA(l.Offset - full.CFA.Offset)
		default:
			full.Regs[reg] = undefined
		}
	}
	return u.intern(&full)
}

func offsetBy(l cfi.Location, offset int64) cfi.Location {
	if l.Kind != cfi.IsReg {
		return undefined
	}
	return isReg(l.Reg, l.Offset+int32(offset))
}

func (p *path) load(addr cfi.Location) cfi.Location {
	if addr.Kind != cfi.IsReg {
		return undefined
	}
	for _, store := range p.stores[:p.stored] {
		if store.addr == addr {
			return store.value
		}
	}
	return atReg(addr.Reg, addr.Offset)
}

func (p *path) store(addr, value cfi.Location) {
	for i := range p.stores {
		if i == p.stored || p.stores[i].addr == addr {
			p.stores[i].addr, p.stores[i].value, p.stored = addr, value, max(p.stored, i+1)
			return
		}
	}
}

func (p *path) push(value cfi.Location, word int32) {
	p.regs[x86SP] = offsetBy(p.regs[x86SP], -int64(word))
	p.store(p.regs[x86SP], value)
}

func (p *path) pop(n uint8, word int32) {
	value := p.load(p.regs[x86SP])
	p.regs[x86SP] = offsetBy(p.regs[x86SP], int64(word))
	p.regs[n%16] = value
}

func (p *path) execute(inst *x86.Inst, word int32) {
	op, reg, rm := legacyOpcode(inst), inst.Reg(), inst.RM()
	whole := int32(inst.OpSize) == word && reg < 16 && rm < 16
	direct, stacked := whole && inst.ModRM >= 0xc0, inst.OpSize != 2 && rm < 16
	address := undefined
	if (op == 0x89 || op == 0x8b || op == 0x8d) && whole && !direct {
		if m, ok := inst.Memory(); ok && m.Base < 16 && m.Index == x86.NoRegister && inst.Segment == 0 {
			address = offsetBy(p.regs[m.Base], m.Disp)
		}
	}
	switch {
	case op&^7 == 0x50 && stacked:
		p.push(p.regs[rm], word)
	case (op == 0x68 || op == 0x6a || op == 0xff && reg&7 == 6) && stacked:
		p.push(undefined, word)
	case op&^7 == 0x58 && stacked:
		p.pop(rm, word)
	case op == 0xc9: // leave
		p.regs[x86SP] = p.regs[x86BP]
		p.pop(x86BP, word)
	case op == 0x89 && direct:
		p.regs[rm] = p.regs[reg]
	case op == 0x89 && whole && address.Kind == cfi.IsReg:
		p.store(address, p.regs[reg])
	case op == 0x8b && direct:
		p.regs[reg] = p.regs[rm]
	case op == 0x8b && whole:
		p.regs[reg] = p.load(address)
	case op == 0x8d && whole:
		p.regs[reg] = address
	case (op == 0x81 || op == 0x83) && direct && reg == 0:
		p.regs[rm] = offsetBy(p.regs[rm], inst.Imm)
	case (op == 0x81 || op == 0x83) && direct && reg == 5:
		p.regs[rm] = offsetBy(p.regs[rm], -inst.Imm)
	case (op == 0x39 || op == 0x3b) && direct && (reg == x86SP || rm == x86SP):
		p.regs[x86SP] = undefined // a loop that probes the stack, any number of times
	default:
		for written := uint16(inst.Writes()); written != 0; written &= written - 1 {
			p.regs[bits.TrailingZeros16(written)] = undefined
		}
	}
}
