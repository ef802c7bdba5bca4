package x86

import (
	"bytes"
	"flag"
	"fmt"
	"go/format"
	"os"
	"slices"
	"strings"
	"testing"
)

var update = flag.Bool("update", false, "rewrite valid_gen.go from the instruction table")

func TestGeneratedTablesAreCurrent(t *testing.T) {
	rows, err := parseTable(tableFiles)
	if err != nil {
		t.Fatal(err)
	}
	want, err := format.Source(generateValidity(rows))
	if err != nil {
		t.Fatal(err)
	}
	if *update {
		if err := os.WriteFile("valid_gen.go", want, 0o644); err != nil {
			t.Fatal(err)
		}
	}
	got, err := os.ReadFile("valid_gen.go")
	if err != nil {
		t.Fatal(err)
	}
	if !bytes.Equal(bytes.ReplaceAll(got, []byte("\r"), nil), want) {
		t.Error("valid_gen.go is stale: run go generate ./x86")
	}
}

func generateValidity(rows *table) []byte {
	var out bytes.Buffer
	out.WriteString(`// Code generated from table/*.txt by "go generate"; DO NOT EDIT.

package x86

// plainForms has, outside and in 64-bit mode, for each opcode of maps 0 and 1,
// a bit for each ModRM.reg of the memory forms and then of the register forms.
var plainForms = [2][512]uint16{
`)
	for _, mode := range []traits{hasShortMode | hasAddr16 | hasAddr32, hasLongMode | hasAddr32 | hasAddr64} {
		out.WriteString("{")
		writeList(&out, "%#x", 16, plainFormsOf(rows, mode))
		out.WriteString("},\n")
	}

	first, allowed := shareTraitLists(rows)
	out.WriteString("}\n\n// firstAllowed gives each opcode slot the start of its list in allowedTraits.\nvar firstAllowed = [slotCount]uint16{")
	writeList(&out, "%d", 32, first)
	out.WriteString("}\n\n// allowedTraits holds what each row allows, in lists that end in 0.\nvar allowedTraits = [...]traits{")
	writeList(&out, "%#x", 8, allowed)
	out.WriteString("}\n\n// writers holds, by slot, the rows up to the last that writes a general register.\nvar writers = [...]writer{")
	writeList(&out, "%s", 4, writersOf(rows))
	out.WriteString("}\n")
	return out.Bytes()
}

// writersOf leaves out the legacy maps 0 and 1, which effects covers.
func writersOf(rows *table) (list []string) {
	for slot := slotOf(Legacy, 2, 0); slot < slotCount; slot++ {
		needed := len(list)
		for _, r := range rows[slot] {
			e := effectOf(r)
			if list = append(list, fmt.Sprintf("{%#x, %#x, %#x}", slot, e, r.allows)); e != 0 {
				needed = len(list)
			}
		}
		list = list[:needed]
	}
	return list
}

// onlyRead are the beginnings of the mnemonics, outside the legacy maps 0 and 1,
// whose first operand is a general register that they leave alone.
var onlyRead = []string{"ccmp", "ctest", "inv", "enqcmd", "movdir", "uwrmsr", "push", "llwp", "lwp"}

// effectOf relies on the rarer instructions writing their first operand, as a rule.
func effectOf(r *row) (e effect) {
	name, written := r.names[0], 1
	switch {
	case len(r.operands) == 0:
		return 0
	case name == "mulx", name == "cmp*xadd":
		written = 2
	case name == "pop2":
		e, written = toSP, 2
	case r.operands[0].class != classGeneral:
		return 0
	case name == "push2":
		e = toSP
	}
	if slices.ContainsFunc(onlyRead, func(stem string) bool { return strings.HasPrefix(name, stem) }) {
		return e
	}
	for _, o := range r.operands[:written] {
		switch o.field {
		case fieldReg:
			e |= toReg
		case fieldV:
			e |= toV
		default:
			e |= toRM
		}
	}
	return e
}

func writeList[T any](out *bytes.Buffer, verb string, perLine int, values []T) {
	out.WriteString("\n")
	for line := range slices.Chunk(values, perLine) {
		for _, v := range line {
			fmt.Fprintf(out, verb+",", v)
		}
		out.WriteString("\n")
	}
}

func plainFormsOf(rows *table, mode traits) []uint16 {
	plain := mode | hasNP | hasW0 | hasW1 | hasL0 | hasNoB | hasNoMask | hasNoREX2 | hasR3 | hasB3
	forms := make([]uint16, 512)
	for k := range forms {
		for form := range 16 {
			has := plain | (anyPrefix | hasOpSizePrefix).when(k < 256) | hasReg0<<(form&7) | anyMemory.or(anyRM, form >= 8)
			for _, r := range rows[slotOf(Legacy, uint8(k>>8), byte(k))] {
				if has&^r.allows == 0 {
					forms[k] |= 1 << form
				}
			}
		}
	}
	return forms
}

// shareTraitLists stores each distinct list of a slot's rows once.
func shareTraitLists(rows *table) (first []int, allowed []traits) {
	seen := map[string]int{}
	for _, slot := range rows {
		var list []traits
		for _, r := range slot {
			list = append(list, r.allows)
		}
		key := fmt.Sprint(list)
		if _, ok := seen[key]; !ok {
			seen[key] = len(allowed)
			allowed = append(append(allowed, list...), 0)
		}
		first = append(first, seen[key])
	}
	return first, allowed
}
