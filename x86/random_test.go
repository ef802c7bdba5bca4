package x86

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
)

var modes = []Mode{Mode16, Mode32, Mode64}

// A generator makes byte strings that look like instructions. It knows the
// prefix formats but not the table's rows, so it also finds what the table lacks.
type generator struct {
	*rand.Rand
	mode Mode
}

func newGenerator(seed uint64, mode Mode) generator {
	return generator{rand.New(rand.NewPCG(seed, uint64(mode))), mode}
}

const cellSize = 16

// bits returns n random bits.
func (g generator) bits(n uint) byte { return byte(g.Uint32() & (1<<n - 1)) }

// rarely returns n random bits once in odds times, else 0.
func (g generator) rarely(n uint, odds int) byte {
	if g.IntN(odds) != 0 {
		return 0
	}
	return g.bits(n)
}

func pick[T any](g generator, choices ...T) T { return choices[g.IntN(len(choices))] }

// next returns a cell with a random opcode of a random space.
func (g generator) next() [cellSize]byte {
	encoding := pick(g, Legacy, Legacy, VEX, VEX, VEX, XOP, EVEX, EVEX, EVEX, EVEX, EVEX, EVEX)
	opcodeMap := pick(g, [][]uint8{
		Legacy: {0, 0, 1, 1, 1, 2, 3, map3DNow},
		VEX:    {1, 1, 1, 2, 2, 2, 3, 3, 3, 5, 7},
		XOP:    {8, 9, 10},
		EVEX:   {1, 1, 2, 2, 2, 3, 3, 4, 5, 6, 7},
	}[encoding]...)
	return g.withOpcode(encoding, opcodeMap, g.bits(8))
}

// withOpcode returns a cell whose other fields are random, and mostly plausible.
func (g generator) withOpcode(encoding Encoding, opcodeMap uint8, opcode byte) (cell [cellSize]byte) {
	for k := range cell {
		cell[k] = g.bits(8)
	}
	code := cell[:0]
	for g.IntN(6) == 0 && len(code) < 6 {
		code = append(code, pick[byte](g, 0x26, 0x2e, 0x36, 0x3e, 0x64, 0x65, 0x66, 0x67, 0x67, 0xf0, 0xf2, 0xf3))
	}
	rxb, w, pp, vvvv := g.rarely(3, 2), g.bits(1), g.bits(2), g.rarely(4, 3)
	if g.mode != Mode64 {
		rxb &= 1
	}
	tail := w<<7 | ^vvvv&15<<3 | pp
	switch encoding {
	case Legacy:
		code = g.appendLegacy(code, opcodeMap)
	case VEX:
		if opcodeMap == 1 && g.bits(1) == 0 {
			code = append(code, 0xc5, ^rxb>>2<<7|tail&0x7f|g.bits(1)<<2)
		} else {
			code = append(code, 0xc4, ^rxb<<5|opcodeMap, tail|g.bits(1)<<2)
		}
	case XOP:
		code = append(code, 0x8f, ^rxb<<5|opcodeMap, tail&^3|g.rarely(3, 3))
	case EVEX:
		p2 := g.rarely(1, 4)<<7 | pick[byte](g, 0, 0, 0, 1, 1, 2, 2, 2, 3)<<5 | g.rarely(1, 2)<<4 |
			^g.rarely(1, 8)&1<<3 | pick(g, 0, 0, 4, g.bits(3))
		code = append(code, 0x62, ^rxb<<5|^g.rarely(1, 4)&1<<4|g.rarely(1, 12)<<3|opcodeMap, tail|^g.rarely(1, 12)&1<<2, p2)
	}
	modrm := pick(g, g.bits(8), g.bits(8), g.bits(8)|0xc0, g.bits(8)&^7|4, g.bits(3)<<3|5)
	if encoding == Legacy && opcodeMap == map3DNow {
		for k := len(code); k < cellSize; k++ { // wherever the addressing ends
			cell[k] = opcode
		}
		cell[len(code)] = modrm
	} else {
		cell[len(code)], cell[len(code)+1] = opcode, modrm
	}
	return cell
}

func (g generator) appendLegacy(code []byte, opcodeMap uint8) []byte {
	if g.IntN(4) < 1+2*min(int(opcodeMap), 1) {
		code = append(code, pick[byte](g, 0x66, 0xf2, 0xf3))
	}
	if g.mode == Mode64 {
		if opcodeMap < 2 && g.IntN(8) == 0 {
			return append(code, 0xd5, opcodeMap<<7|g.bits(7))
		}
		if g.bits(1) == 0 {
			code = append(code, 0x40|g.bits(4))
		}
	}
	return append(code, []string{"", "\x0f", "\x0f\x38", "\x0f\x3a", map3DNow: "\x0f\x0f"}[opcodeMap]...)
}

// forEachOpcode calls visit for each opcode that the table has rows for.
func forEachOpcode(visit func(encoding Encoding, opcodeMap uint8, opcode byte, rows []*row)) {
	for encoding := range EVEX + 1 {
		for opcodeMap := range uint8(32) {
			for opcode := range 256 {
				if rows := instructions()[slotOf(encoding, opcodeMap, byte(opcode))]; rows != nil {
					visit(encoding, opcodeMap, byte(opcode), rows)
				}
			}
		}
	}
}

// everyRow returns up to each examples of every row that the mode can reach,
// as far as a bounded search finds them, and adds the rows to found.
func (g generator) everyRow(each int, found map[*row]bool) (cells [][cellSize]byte) {
	otherMode := hasLongMode.or(hasShortMode, g.mode == Mode64)
	forEachOpcode(func(encoding Encoding, opcodeMap uint8, opcode byte, rows []*row) {
		wanted := map[*row]int{}
		for _, r := range rows {
			if r.allows&(hasLongMode|hasShortMode) != otherMode {
				wanted[r] = each
			}
		}
		for try := 0; try < 30000+2000*each && len(wanted) > 0; try++ {
			cell := g.withOpcode(encoding, opcodeMap, opcode)
			var inst Inst
			if Decode(cell[:], g.mode, &inst) != nil {
				continue
			}
			if r := inst.row(); wanted[r] > 0 {
				cells, found[r] = append(cells, cell), true
				if wanted[r]--; wanted[r] == 0 {
					delete(wanted, r)
				}
			}
		}
	})
	return cells
}

// differences gathers failures by kind, so that one wrong row is one line.
type differences map[string]*difference

type difference struct {
	count   int
	example string
}

func (d differences) add(kind, format string, args ...any) {
	if d[kind] == nil {
		d[kind] = &difference{example: fmt.Sprintf(format, args...)}
	}
	d[kind].count++
}

func (d differences) report(t *testing.T) {
	t.Helper()
	for _, kind := range slices.Sorted(maps.Keys(d)) {
		t.Errorf("%s (%d times): %s", kind, d[kind].count, d[kind].example)
	}
}
