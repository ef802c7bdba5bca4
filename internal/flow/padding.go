package flow

import (
	"bytes"

	"github.com/backtrail/backtrail/x86"
)

// paddingAt returns the length of the filler at an offset, or 0.
func (s *sweeper) paddingAt(p *piece, at, limit int, inst *x86.Inst) int {
	code := p.code[at:limit]
	switch code[0] {
	case 0x90, 0xcc:
		return 1
	case 0x00:
		if n := len(code) - len(bytes.TrimLeft(code, "\x00")); n > 1 || (p.start+uint32(at)+1)%4 == 0 && s.atRest() {
			return n
		}
	case 0x0f, 0x66, 0x2e, 0x8d, 0x89:
		if x86.Decode(p.code[at:], s.mode, inst) == nil && int(inst.Len) <= len(code) && isNop(inst) {
			return int(inst.Len)
		}
	case 0xeb: // the assembler jumps over a long run of nops
		if len(code) > 2 && s.mode == x86.Mode32 && s.atRest() {
			end := at + 2 + int(code[1])
			if code[1] < 0x80 && code[1] > 0 && end <= limit && (p.start+uint32(end))%functionAlign == 0 && s.allPadding(p, at+2, end, inst) {
				return end - at
			}
		}
	}
	return 0
}

func (s *sweeper) allPadding(p *piece, at, end int, inst *x86.Inst) bool {
	for n := 1; n > 0 && at < end && p.code[at] != 0xeb; at += n {
		n = s.paddingAt(p, at, end, inst)
	}
	return at == end
}

// atRest reports whether the last stretch can't fall through.
func (s *sweeper) atRest() bool {
	n := len(s.stretches)
	return n == 0 || s.stretches[n-1].exit != falls && s.stretches[n-1].exit != branches
}

func isNop(inst *x86.Inst) bool {
	switch opcodeOf(inst) {
	case 0x90:
		return inst.RM() == 0
	case 0x11f:
		return true
	case 0x89: // mov esi, esi
		return inst.Mode == x86.Mode32 && inst.ModRM == 0xf6
	case 0x8d: // lea esi, [esi+0]
		if inst.Mode == x86.Mode32 && inst.Disp == 0 {
			m, _ := inst.Memory()
			return m.Base == inst.Reg() && m.Index == x86.NoRegister
		}
	}
	return false
}
