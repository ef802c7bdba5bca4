package flow

import (
	"regexp"
	"strings"
)

// IsStub reports whether the function at addr is a part of the PLT.
func (p *Program) IsStub(addr uint64) bool {
	if symbol, ok := p.file.Symbols().At(addr); ok {
		return strings.HasSuffix(symbol.Name, "@plt")
	}
	for _, s := range p.file.Sections {
		if addr-s.Addr < s.Size {
			return strings.HasPrefix(s.Name, ".plt") || s.Name == ".iplt"
		}
	}
	code, _ := p.file.BytesAt(addr, maxStubStart)
	return startsPLTPart(code)
}

var thunkName = regexp.MustCompile(`^__(x86_(indirect_|return_thunk)|llvm_(retpoline|external_retpoline|lvi_thunk)_)`)

// IsThunkName reports whether a symbol is that of a compiler's stand-in for an indirect branch or a return.
func IsThunkName(symbol string) bool {
	return strings.HasPrefix(symbol, "__") && thunkName.MatchString(symbol)
}

// StartsStub reports whether x86 code begins as a retpoline does, or a part of the PLT that has no name.
func StartsStub(code []byte) bool {
	rest, calls := cutInstruction(code, "\xe8", 5)
	_, pauses := cutInstruction(rest, "\xf3\x90", 2)
	return calls && pauses || startsPLTPart(code)
}

const maxStubStart = 24

// startsPLTPart knows the head and the lazy entries, which push a slot or an index, and
// jump, and the entries of lld's retpoline PLT, which load a slot.
func startsPLTPart(code []byte) bool {
	skip := func(opcode string, size int) (found bool) {
		code, found = cutInstruction(code, opcode, size)
		return found
	}
	skip("\xf3\x0f\x1e", 4) // endbr
	skip("\x41\x53", 2)     // mold's head pushes r11
	pushes := skip("\x68", 5) || skip("\xff\x35", 6) || skip("\xff\xb3", 6)
	if skip("\x4c\x8b\x1d", 7) { // mov r11, [slot]
		return skip("\xe8", 5) || skip("\xe9", 5)
	}
	skip("\xf2", 1) // bnd
	return pushes && (skip("\xe9", 5) || skip("\xff\x25", 6) || skip("\xff\xa3", 6))
}

// cutInstruction returns code without its first instruction, if that has an opcode and a size.
func cutInstruction(code []byte, opcode string, size int) (rest []byte, found bool) {
	if len(code) < size || string(code[:len(opcode)]) != opcode {
		return code, false
	}
	return code[size:], true
}
