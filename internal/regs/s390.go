package regs

import (
	"fmt"
	"slices"

	"github.com/backtrail/backtrail/abi"
)

func (t *Thread) addS390(sets abi.Regsets) {
	floats := t.regset(sets, abi.Float, "floating-point", 8+16*8)
	if floats == nil {
		return
	}
	t.registers = append(t.registers, register{name: "fpc", group: floatGroup, value: floats[:4]})
	floats = floats[8:]
	for i := range 16 {
		t.registers = append(t.registers, register{name: fmt.Sprint("f", i), kind: double, group: floatGroup, value: floats[8*i:][:8]})
	}
	addVector := func(i int, value []byte) {
		t.registers = append(t.registers, register{name: fmt.Sprint("v", i), kind: vector, group: vectorGroup, value: value, lanesFromTop: true})
	}
	// The floating-point registers are the left halves of the first 16 vectors.
	if right := t.regset(sets, abi.S390VectorLow, "vector", 16*8); right != nil {
		for i := range 16 {
			addVector(i, slices.Concat(floats[8*i:][:8], right[8*i:][:8]))
		}
	}
	if high := t.regset(sets, abi.S390VectorHigh, "vector", 16*16); high != nil {
		for i := range 16 {
			addVector(16+i, high[16*i:][:16])
		}
	}
}
