package x86

import (
	"slices"
	"strings"
)

// badText stands in for the text of an Inst that Decode did not fill.
const badText = "(bad)"

// Mnemonic returns the instruction's name in Intel syntax, without prefixes or
// a size suffix. For an Inst that was not decoded it returns "(bad)".
func (i *Inst) Mnemonic() string {
	r := i.row()
	if r == nil {
		return badText
	}
	return r.mnemonic(i, Intel)
}

var (
	conditions = [16]string{"o", "no", "b", "ae", "e", "ne", "be", "a", "s", "ns", "p", "np", "l", "ge", "le", "g"}
	// APX's source conditions have true and false in place of parity.
	sourceConditions = [16]string{"o", "no", "b", "ae", "e", "ne", "be", "a", "s", "ns", "t", "f", "l", "ge", "le", "g"}
)

var predicateSets = map[string]map[byte]string{
	"float": {
		0: "eq", 1: "lt", 2: "le", 3: "unord", 4: "neq", 5: "nlt", 6: "nle", 7: "ord",
		8: "eq_uq", 9: "nge", 10: "ngt", 11: "false", 12: "neq_oq", 13: "ge", 14: "gt", 15: "true",
		16: "eq_os", 17: "lt_oq", 18: "le_oq", 19: "unord_s", 20: "neq_us", 21: "nlt_uq", 22: "nle_uq", 23: "ord_s",
		24: "eq_us", 25: "nge_uq", 26: "ngt_uq", 27: "false_os", 28: "neq_os", 29: "ge_oq", 30: "gt_oq", 31: "true_us",
	},
	"int":   {0: "eq", 1: "lt", 2: "le", 4: "neq", 5: "nlt", 6: "nle"},
	"xop":   {0: "lt", 1: "le", 2: "gt", 3: "ge", 4: "eq", 5: "neq", 6: "false", 7: "true"},
	"clmul": {0x00: "lqlq", 0x01: "hqlq", 0x10: "lqhq", 0x11: "hqhq"},
}

// predicate returns the name of i's immediate, if the mnemonic absorbs it.
func (r *row) predicate(i *Inst) (name string, ok bool) {
	if i.is(1, 0xc2) && byte(i.Imm) > 7 { // SSE has only the first eight
		return "", false
	}
	name, ok = r.predicates[byte(i.Imm)]
	return name, ok
}

func (r *row) mnemonic(i *Inst, syntax Syntax) string {
	names := r.names
	if syntax == ATT && r.attNames != nil {
		names = r.attNames
	}
	name := names[0]
	switch len(names) {
	case 2:
		// W widens a general register only in 64-bit mode.
		general := slices.ContainsFunc(r.operands, func(o operand) bool { return o.size == sizeY })
		if i.Ext&ExtW != 0 && (i.Mode == Mode64 || !general) {
			name = names[1]
		}
	case 3:
		name = names[min(i.OpSize/4, 2)]
	}

	switch {
	case r.predicates != nil:
		predicate, ok := r.predicate(i)
		if !ok && i.Opcode == 0x44 { // pclmulqdq
			predicate = "q"
		}
		return strings.Replace(name, "?", predicate, 1)
	case r.flags&flagSCC != 0:
		return strings.Replace(name, "*", sourceConditions[(^i.Vector.V&16>>1|i.Vector.Mask)&15], 1)
	case r.flags&flagZeroUpper != 0 && i.Vector.Broadcast:
		return name + "zu"
	}
	return strings.Replace(name, "*", conditions[i.Opcode&15], 1)
}
