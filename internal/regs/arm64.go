package regs

import (
	"encoding/binary"
	"fmt"

	"github.com/backtrail/backtrail/abi"
)

func (t *Thread) addARM64(sets abi.Regsets) {
	const vectorsEnd = 32 * 16
	if data := t.regset(sets, abi.Float, "floating-point", vectorsEnd+8); data != nil {
		t.registers = append(t.registers,
			fromLittleEndian("fpsr", scalar, floatGroup, data[vectorsEnd:][:4]),
			fromLittleEndian("fpcr", scalar, floatGroup, data[vectorsEnd+4:][:4]))
		for i := range 32 {
			t.registers = append(t.registers, fromLittleEndian(fmt.Sprint("v", i), vector, vectorGroup, data[16*i:][:16]))
		}
	}
	t.addSVE(sets)
}

// addSVE reads Linux's user_sve_header and what follows. Outside SVE code the
// kernel keeps only the v registers, and the header says so.
func (t *Thread) addSVE(sets abi.Regsets) {
	const headerSize, holdsSVE, maxLength = 16, 1, 256
	header := t.regset(sets, abi.ARM64SVE, "SVE", headerSize)
	if header == nil || binary.LittleEndian.Uint16(header[12:])&holdsSVE == 0 {
		return
	}
	length := int(binary.LittleEndian.Uint16(header[8:]))
	if length == 0 || length%16 != 0 || length > maxLength {
		t.warnf("the SVE registers claim a length of %d bytes, which no processor has", length)
		return
	}
	data := t.regset(sets, abi.ARM64SVE, "SVE", headerSize+32*length+17*length/8)
	if data == nil {
		return
	}
	data = data[headerSize:]
	for i := range 32 {
		z := fromLittleEndian(fmt.Sprint("z", i), vector, vectorGroup, data[i*length:][:length])
		z.widens = fmt.Sprint("v", i)
		t.registers = append(t.registers, z)
	}
	for i := range 17 {
		name := fmt.Sprint("p", i)
		if i == 16 {
			name = "ffr"
		}
		t.registers = append(t.registers, fromLittleEndian(name, blob, vectorGroup, data[32*length+i*length/8:][:length/8]))
	}
}
