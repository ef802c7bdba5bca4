package flow

import (
	"bytes"
	"slices"

	"github.com/backtrail/backtrail/x86"
)

// stretch is code up to a transfer of control. Jumps into it make it several blocks.
type stretch struct {
	end    uint32 // a position
	target uint32 // an address, or a slot of the GOT if flags has imports
	flags  flags
	pops   uint16
	exit   exit
	aimed  bool // target is set
}

// sweeper decodes all the code in order, and builds its graph.
type sweeper struct {
	*graph
	stretches []stretch
	named     []uint32 // addresses in code that instructions take
	fixed     bool
	low, size uint32 // of the program's code
}

// sweep decodes the pieces. It starts anew at each of the sorted restarts, so
// that data before a function can't swallow its first instruction.
func (s *sweeper) sweep(restarts []uint32) {
	for i := range s.pieces {
		p := &s.pieces[i]
		next, _ := slices.BinarySearch(restarts, p.start)
		for at := 0; at < len(p.code); {
			for next < len(restarts) && restarts[next] <= p.start+uint32(at) {
				next++
			}
			limit := len(p.code)
			if next < len(restarts) && p.has(restarts[next]) {
				limit = int(restarts[next] - p.start)
			}
			for at < limit {
				at = s.stretch(p, at, limit)
			}
		}
		end := p.position + uint32(len(p.code))
		s.leaders.set(end)
		s.starts.set(end)
		s.stretches = append(s.stretches, stretch{end: end + 1, flags: void, exit: halts})
	}
}

// stretch decodes one stretch, or one run of padding, and returns its end.
func (s *sweeper) stretch(p *piece, start, limit int) int {
	var inst x86.Inst
	var st stretch
	s.leaders.set(p.position + uint32(start))
	at := start
	for at < limit {
		n := s.paddingAt(p, at, limit, &inst)
		if n == 0 {
			break
		}
		s.starts.set(p.position + uint32(at))
		at, st.flags = at+n, padding|filler
	}
	for st.flags&padding == 0 && at < limit && st.exit == falls {
		s.starts.set(p.position + uint32(at))
		if x86.Decode(p.code[at:], s.mode, &inst) != nil || at+int(inst.Len) > limit {
			st.flags, st.exit = st.flags|junk, halts
			at++
			break
		}
		addr := p.start + uint32(at)
		at += int(inst.Len)
		if inst.Op != x86.OpOther || inst.ModRM == 0xf8 && inst.Opcode == 0xc7 {
			s.transfer(&st, &inst, addr, p.code[start:at], p.code[at:])
			continue
		}
		if inst.DispSize >= 4 || inst.ImmSize >= 4 {
			s.operands(&inst, addr)
		}
		switch kinds[opcodeOf(&inst)] {
		case stops:
			st.exit = halts
		case unlikely:
			st.flags |= junk
		case zeros:
			if inst.ModRM == 0 {
				st.flags |= junk
			}
		}
	}
	st.end = p.position + uint32(at)
	s.stretches = append(s.stretches, st)
	return at
}

// opcodeOf gives legacy maps 0 and 1 the numbers below otherOpcode.
func opcodeOf(inst *x86.Inst) uint {
	if inst.Encoding != x86.Legacy || inst.Map > 1 {
		return otherOpcode
	}
	return uint(inst.Map)<<8 | uint(inst.Opcode)
}

const otherOpcode = 0x200

const (
	stops = iota + 1
	unlikely
	zeros
)

var kinds = func() (table [otherOpcode + 1]uint8) {
	for _, opcode := range []int{0xf4, 0x10b, 0x1b9, 0x1ff} { // hlt, ud2, ud1, ud0
		table[opcode] = stops
	}
	// Port strings, which are common letters, and segment and decimal arithmetic.
	for _, opcode := range []int{0x6c, 0x6d, 0x6e, 0x6f, 0x07, 0x0e, 0x16, 0x17, 0x27, 0x2f, 0x37, 0x3f, 0x62, 0xd4, 0xd5, 0xd6} {
		table[opcode] = unlikely
	}
	table[0] = zeros
	return table
}()

// operands notes the addresses that an instruction names. Only lea and a constant
// can take that of a function.
func (s *sweeper) operands(inst *x86.Inst, addr uint32) {
	note := s.datum
	if opcodeOf(inst) == 0x8d {
		note = s.name
	}
	if target, ok := inst.RIPTarget(uint64(addr)); ok {
		note(uint32(target))
	} else if inst.DispSize >= 4 && s.fixed {
		s.datum(uint32(inst.Disp))
	}
	if s.mode == x86.Mode32 && inst.ModRM>>6 == 2 { // the base may be the GOT's address
		note(s.got + uint32(inst.Disp))
	}
	if inst.ImmSize >= 4 && s.fixed {
		s.name(uint32(inst.Imm))
	}
}

func (s *sweeper) name(addr uint32) {
	if addr-s.low < s.size {
		s.named = append(s.named, addr)
	}
	s.datum(addr)
}

func (s *sweeper) datum(addr uint32) {
	if addr%4 == 0 {
		s.data = append(s.data, addr)
	}
}

// transfer ends a stretch, whose bytes are code, if inst transfers control.
func (s *sweeper) transfer(st *stretch, inst *x86.Inst, addr uint32, code, rest []byte) {
	target, direct := inst.Target(uint64(addr))
	switch {
	case inst.Op == x86.OpSyscall || inst.Op == x86.OpInt:
		if returnsFromSignal(code) {
			st.flags, st.exit = st.flags|trampoline, halts
		}
		return
	case inst.Far:
		st.flags, st.exit = st.flags|junk, halts
	case inst.Op == x86.OpRet:
		st.exit, st.pops = returns, uint16(inst.Imm)
	case inst.Op == x86.OpCall && pushesPC(inst, rest):
		return
	case inst.Op == x86.OpCall:
		st.exit = calls
	case inst.Op != x86.OpJmp:
		st.exit = branches
	case direct:
		st.exit = jumps
	default:
		st.exit = switches
	}
	if direct {
		st.target, st.aimed = uint32(target), true
		if at, ok := s.position(st.target); ok && (st.flags&junk == 0 || st.exit != calls) {
			s.leaders.set(at)
		}
		if st.exit == branches && s.isProbeLoop(code, inst) {
			st.flags |= probes
		}
	} else if st.exit == calls || st.exit == switches {
		st.flags |= imports
		if st.target, st.aimed = s.slotOf(inst, addr, len(code)-int(inst.Len)); st.aimed && st.exit == switches {
			st.exit = forwards
		} else if inst.DispSize == 4 {
			s.operands(inst, addr)
		}
	}
}

// pushesPC reports whether a call, which rest follows, only serves to pop its own address.
func pushesPC(call *x86.Inst, rest []byte) bool {
	return call.Opcode == 0xe8 && call.Rel == 0 && len(rest) > 0 && rest[0]&^7 == 0x58
}

// slotOf returns the one word through which an indirect branch goes. before
// counts the bytes of its stretch that precede it.
func (g *graph) slotOf(inst *x86.Inst, addr uint32, before int) (uint32, bool) {
	if slot, ok := inst.RIPTarget(uint64(addr)); ok {
		return uint32(slot), true
	}
	m, ok := inst.Memory()
	switch {
	case !ok || m.Index != x86.NoRegister || inst.Segment >= 0x64:
		return 0, false
	case m.Base == x86.NoRegister:
		return uint32(m.Disp), true
	// The register may point to anything, unless this is a stub, or the offset is
	// one that a field would not have, or not in four bytes.
	case g.mode == x86.Mode32 && inst.DispSize == 4 && (m.Disp < 0x80 || inst.ModRM == 0xa3 && before&^4 == 0):
		_, ok := g.links().Imports[uint64(g.got+uint32(m.Disp))]
		return g.got + uint32(m.Disp), ok
	}
	return 0, false
}

func returnsFromSignal(code []byte) bool {
	for _, end := range []string{"\x0f\x00\x00\x00\x0f\x05", "\xb8\x77\x00\x00\x00\xcd\x80", "\xb8\xad\x00\x00\x00\xcd\x80"} {
		if bytes.HasSuffix(code, []byte(end)) {
			return true
		}
	}
	return false
}

// isProbeLoop reports whether code ends in a short loop that compares the stack
// pointer with a register.
func (s *sweeper) isProbeLoop(code []byte, jump *x86.Inst) bool {
	const maxLoop = 32
	if jump.Rel >= 0 || jump.Rel < -maxLoop || int(-jump.Rel) > len(code) || jump.Len != 2 || jump.Opcode != 0x75 {
		return false
	}
	_, ok := probeLimit(code[len(code)+int(jump.Rel):], s.mode)
	return ok
}

// probeLimit returns the register with which a loop's last steps compare the stack pointer.
func probeLimit(loop []byte, mode x86.Mode) (reg uint8, ok bool) {
	size := 2 + int(mode/x86.Mode64)
	var inst x86.Inst
	if len(loop) < size+2 || x86.Decode(loop[len(loop)-2-size:], mode, &inst) != nil || opcodeOf(&inst)&^2 != 0x39 || inst.ModRM < 0xc0 {
		return 0, false
	}
	reg = inst.Reg() ^ inst.RM() ^ sp
	return reg, (inst.Reg() == sp) != (inst.RM() == sp) && reg < numRegs
}
