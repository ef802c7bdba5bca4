package x86

import (
	"fmt"
	"strings"
)

// An operand says where in the encoding an operand is, and of what kind.
type operand struct {
	field      field
	class      class
	size       size // of the register or immediate
	memorySize size
	unsized    bool   // Intel syntax names no size for the memory form
	literal    string // for fieldLiteral
}

type field uint8

const (
	fieldLiteral field = iota
	fieldAccumulator
	fieldOpcode
	fieldReg
	fieldV
	fieldImmRegister // the immediate's high nibble
	fieldRegisterRM  // r/m, which must be a register
	fieldForcedRM    // r/m, a register whatever mod says
	fieldRM
	fieldMemory
	fieldSIB
	fieldVSIB     // the index is a full vector
	fieldHalfVSIB // the index is half a vector
	fieldOffset   // an absolute address
	fieldSource   // ds:[rsi]
	fieldDest     // es:[rdi]
	fieldTable    // ds:[rbx]
	fieldImm
	fieldImm2
	fieldImmNibble
	fieldRelative
	fieldFarPointer
)

// A class is a register file.
type class uint8

const (
	classNone class = iota
	classGeneral
	classVector
	classMMX
	classMask
	classTile
	classBound
	classX87
	classSegment
	classControl
	classDebug
)

// methods are the upper-case part of an operand. Most follow the opcode maps in
// Intel's manual.
var methods = map[string]operand{
	"A": {field: fieldAccumulator, class: classGeneral}, "Z": {field: fieldOpcode, class: classGeneral},
	"G": {field: fieldReg, class: classGeneral}, "B": {field: fieldV, class: classGeneral},
	"E": {field: fieldRM, class: classGeneral}, "R": {field: fieldRegisterRM, class: classGeneral},
	"RC": {field: fieldForcedRM, class: classGeneral},

	"V": {field: fieldReg, class: classVector}, "H": {field: fieldV, class: classVector},
	"W": {field: fieldRM, class: classVector}, "U": {field: fieldRegisterRM, class: classVector},
	"L": {field: fieldImmRegister, class: classVector},

	"P": {field: fieldReg, class: classMMX}, "Q": {field: fieldRM, class: classMMX},
	"N": {field: fieldRegisterRM, class: classMMX},

	"K": {field: fieldReg, class: classMask}, "KH": {field: fieldV, class: classMask},
	"KW": {field: fieldRM, class: classMask}, "KU": {field: fieldRegisterRM, class: classMask},
	"T": {field: fieldReg, class: classTile}, "TH": {field: fieldV, class: classTile},
	"TU": {field: fieldRegisterRM, class: classTile},
	"BV": {field: fieldReg, class: classBound}, "BW": {field: fieldRM, class: classBound},
	"S": {field: fieldReg, class: classSegment}, "C": {field: fieldReg, class: classControl},
	"D": {field: fieldReg, class: classDebug},

	"M": {field: fieldMemory}, "MS": {field: fieldSIB}, "MX": {field: fieldVSIB}, "MH": {field: fieldHalfVSIB},
	"O": {field: fieldOffset}, "X": {field: fieldSource}, "Y": {field: fieldDest}, "XB": {field: fieldTable},
	"I": {field: fieldImm}, "I2": {field: fieldImm2}, "I4": {field: fieldImmNibble},
	"J": {field: fieldRelative}, "F": {field: fieldFarPointer},
}

// A size is an operand's width, or a rule that gives it.
type size uint8

const (
	sizeNone size = iota
	sizeB
	sizeW
	sizeD
	sizeQ
	sizeT
	sizeO
	sizeQQ
	sizeV       // the operand size
	sizeVV      // twice that
	sizeZ       // the operand size, up to 4
	sizeY       // the operand size, at least 4
	sizeStack   // as sizeV, but 8 rather than 4 in 64-bit mode
	sizeJump    // as sizeV, but always 8 in 64-bit mode
	sizeNative  // 8 in 64-bit mode, else 4
	sizeAddress // the address size
	sizePointer // a selector and an offset
	sizeU       // 4 or 8 by W, in any mode
	sizeX       // the vector length
	sizeHalf
	sizeFourth
	sizeEighth
)

var sizeNames = map[string]size{
	"": sizeNone, "b": sizeB, "w": sizeW, "d": sizeD, "q": sizeQ, "t": sizeT, "o": sizeO, "qq": sizeQQ,
	"v": sizeV, "vv": sizeVV, "z": sizeZ, "y": sizeY, "s": sizeStack, "j": sizeJump, "n": sizeNative,
	"a": sizeAddress, "p": sizePointer, "u": sizeU, "x": sizeX, "h": sizeHalf, "f": sizeFourth, "e": sizeEighth,
}

var fixedSizes = [...]int{sizeB: 1, sizeW: 2, sizeD: 4, sizeQ: 8, sizeT: 10, sizeO: 16, sizeQQ: 32}

// parseOperand parses a method and a size, such as "Ev". "Ed/b" gives the memory
// form another size, and "Mx/" prints none. A lower-case word stands for itself.
func parseOperand(text string) (operand, error) {
	if text == "STi" {
		return operand{field: fieldRegisterRM, class: classX87}, nil
	}
	if text != "" && text == strings.ToLower(text) {
		return operand{field: fieldLiteral, literal: text}, nil
	}
	register, memory, split := strings.Cut(text, "/")
	method := strings.TrimRight(register, "abcdefghijklmnopqrstuvwxyz")
	o, methodKnown := methods[method]
	registerSize, sizeKnown := sizeNames[register[len(method):]]
	memorySize, memoryKnown := sizeNames[memory]
	if !methodKnown || !sizeKnown || !memoryKnown {
		return o, fmt.Errorf("bad operand %q", text)
	}
	o.size, o.memorySize, o.unsized = registerSize, memorySize, split && memory == ""
	if memory == "" {
		o.memorySize = registerSize
	}
	return o, nil
}

// isMemory reports whether o is a memory operand in i.
func (o *operand) isMemory(i *Inst) bool {
	return o.field == fieldRM && i.ModRM < 0xc0 || fieldMemory <= o.field && o.field <= fieldTable
}

// bytes resolves a size for i.
func (s size) bytes(i *Inst) int {
	opSize, long := int(i.OpSize), i.Mode == Mode64
	switch s {
	case sizeV:
		return opSize
	case sizeVV:
		return 2 * opSize
	case sizeZ:
		return min(opSize, 4)
	case sizeY:
		return max(opSize, 4)
	case sizeStack, sizeJump:
		if long && (opSize != 2 || s == sizeJump) {
			return 8
		}
		return opSize
	case sizeNative:
		return max(int(i.Mode)/8, 4)
	case sizeAddress:
		return int(i.AddrSize)
	case sizePointer:
		return opSize + 2
	case sizeU:
		return 4 + int(i.Ext&ExtW)/2
	case sizeX, sizeHalf, sizeFourth, sizeEighth:
		length := 16 << (i.Vector.L & 3)
		if i.Vector.Broadcast && i.ModRM >= 0xc0 { // L is the rounding mode
			length = 64
		}
		return length >> (s - sizeX)
	}
	return fixedSizes[s]
}
