package x86

import (
	"slices"
	"testing"
	"testing/fstest"
)

// A row that no encoding reaches is shadowed by another or contradicts itself.
func TestEveryRowIsReachable(t *testing.T) {
	found := map[*row]bool{}
	for _, mode := range []Mode{Mode32, Mode64} {
		newGenerator(5, mode).everyRow(1, found)
	}
	names := map[string]bool{}
	forEachOpcode(func(encoding Encoding, opcodeMap uint8, opcode byte, rows []*row) {
		for _, r := range rows {
			if !found[r] {
				t.Errorf("%v (encoding %d, map %d, opcode %02X) is never matched", r.names, encoding, opcodeMap, opcode)
			}
			for _, name := range r.names {
				names[name] = true
			}
		}
	})
	t.Logf("%d rows, %d names", len(found), len(names))
}

// The layouts in Decode are kept apart from the table, so they could disagree.
func TestLayoutsAgreeWithRows(t *testing.T) {
	for _, cell := range newGenerator(6, Mode64).everyRow(2, map[*row]bool{}) {
		var inst Inst
		if err := Decode(cell[:], Mode64, &inst); err != nil {
			t.Fatal(err)
		}
		uses := func(fields ...field) bool {
			return slices.ContainsFunc(inst.row().operands, func(o operand) bool { return slices.Contains(fields, o.field) })
		}
		wantsImm := uses(fieldImm, fieldImmRegister, fieldRelative, fieldFarPointer) || inst.is(1, 0x0f)
		wantsModRM := uses(fieldReg, fieldRM, fieldRegisterRM, fieldMemory, fieldSIB, fieldVSIB, fieldHalfVSIB)
		if wantsImm != (inst.ImmSize != 0) || uses(fieldImm2, fieldFarPointer) != (inst.Imm2Size != 0) || wantsModRM && !inst.HasModRM {
			t.Errorf("% x (%s) was decoded as %+v", inst.Bytes(), inst.Mnemonic(), inst)
		}
	}
}

func TestTableMistakesAreReported(t *testing.T) {
	for _, line := range []string{
		"L - 00 add", "Q - 00 add -", "L 67 00 add -", "L - 0 add -", "L - 00/ add -", "L - FF+r add -",
		"L - 00 add Ek", "L - 00 add - fast", "L - {00|01} {a|b|c} -", "L - {00 add -", "V - 00 add -", "map x",
	} {
		if _, err := parseTable(fstest.MapFS{"table/a.txt": {Data: []byte(line)}}); err == nil {
			t.Errorf("%q was accepted", line)
		}
	}
}

func BenchmarkParseTable(b *testing.B) {
	for b.Loop() {
		if _, err := parseTable(tableFiles); err != nil {
			b.Fatal(err)
		}
	}
}
