package x86

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// A spec is a line of the table with its lists expanded. It yields a row for
// each letter of kinds.
type spec struct {
	kinds                          string
	opcodeMap                      uint8
	prefix, opcode, name, operands string
	flags                          []string
}

// The kinds of row.
const (
	kindLegacy   = 'L'
	kindMMX      = 'M' // the line's SSE form, without its prefix and on MMX registers
	kindVEX      = 'V'
	kindXOP      = 'X'
	kindEVEX     = 'E'
	kindAPX      = 'A' // a legacy instruction in EVEX map 4
	kindPromoted = 'P' // a VEX instruction that APX also encodes with EVEX
)

// optIn are the traits that a row has only if an operand or a flag allows them.
const optIn = hasL3 | hasBMemory | anyBReg | anyMask | anyZero | hasZeroUnmasked | hasLockReg | hasLockMemory |
	hasX4Reg | hasV | hasV3 | hasV4

var prefixTraits = map[string]traits{"-": anyPrefix, "NP": hasNP, "66": has66, "F3": hasF3, "F2": hasF2}

func (t *table) addSpec(s spec, kind byte) error {
	r := &row{allows: allTraits &^ optIn, names: strings.Split(s.name, "/")}
	encoding, opcodeMap := Legacy, s.opcodeMap
	switch kind {
	case kindLegacy:
	case kindMMX:
		s.prefix = "NP"
	case kindVEX:
		encoding = VEX
	case kindXOP:
		encoding = XOP
	case kindEVEX:
		encoding = EVEX
		r.allows |= anyMask | anyZero
		r.flags |= flagVector
	case kindAPX:
		encoding, opcodeMap = EVEX, 4
		r.allows &^= hasShortMode | hasL1 | hasL2
	case kindPromoted:
		encoding = EVEX
		r.allows &^= hasShortMode
	default:
		return fmt.Errorf("unknown kind %q", kind)
	}
	if (kind == kindVEX || kind == kindEVEX) && strings.Contains(s.kinds, "L") {
		for k := range r.names {
			r.names[k] = "v" + r.names[k]
		}
	}

	if err := r.setOperands(s.operands, kind); err != nil {
		return err
	}
	if err := r.setPrefix(s.prefix, kind); err != nil {
		return err
	}
	for _, flag := range s.flags {
		if err := r.setFlag(flag, kind); err != nil {
			return err
		}
	}
	first, count, err := r.setOpcode(s.opcode)
	if err != nil {
		return err
	}
	slot := slotOf(encoding, opcodeMap, first)
	if slot < 256 || int(first)+count > 256 {
		return fmt.Errorf("no opcode %s in map %d of kind %c", s.opcode, opcodeMap, kind)
	}
	for k := range count {
		t[slot+k] = append(t[slot+k], r.variants()...)
	}
	return nil
}

// variants splits a row on which APX's ND bit is optional in two: with a new
// destination in vvvv, and with vvvv unused.
func (r *row) variants() []*row {
	if r.flags&flagNewDest == 0 {
		return []*row{r}
	}
	nd := *r
	nd.allows = r.allows&^hasNoB | hasBMemory | hasBRegL0 | hasV | hasV3 | hasV4
	nd.flags &^= flagSuffix
	dest := operand{field: fieldV, class: classGeneral, size: r.operands[0].size}
	nd.operands = append([]operand{dest}, r.operands...)
	return []*row{r, &nd}
}

func (r *row) setPrefix(list string, kind byte) error {
	if list == "-" && kind == kindAPX { // here 66 can only be an operand size
		list = "NP"
		if slices.ContainsFunc(r.operands, func(o operand) bool { return o.size == sizeV }) {
			list = "NP,66"
		}
	}
	var allowed traits
	for name := range strings.SplitSeq(list, ",") {
		if prefixTraits[name] == 0 {
			return fmt.Errorf("unknown prefix %q", name)
		}
		allowed |= prefixTraits[name]
	}
	r.allows &^= anyPrefix &^ allowed
	if allowed&hasNP == 0 {
		r.flags |= flagMandatory
	}
	return nil
}

// setOpcode parses "8B", "50+r", "70+cc", "80/7", "8C/0-5" or "01/F8", and
// returns the opcodes covered.
func (r *row) setOpcode(text string) (first byte, count int, err error) {
	opcode, err := strconv.ParseUint(text[:min(2, len(text))], 16, 8)
	if err != nil || len(text) < 2 {
		return 0, 0, fmt.Errorf("bad opcode %q", text)
	}
	rest := text[2:]
	switch rest {
	case "":
		return byte(opcode), 1, nil
	case "+r":
		return byte(opcode), 8, nil
	case "+cc":
		return byte(opcode), 16, nil
	}
	low, high, isRange := strings.Cut(strings.TrimPrefix(rest, "/"), "-")
	if !isRange {
		high = low
	}
	from, errLow := strconv.ParseUint(low, 16, 8)
	to, errHigh := strconv.ParseUint(high, 16, 8)
	switch {
	case errLow != nil || errHigh != nil:
		return 0, 0, fmt.Errorf("bad ModRM in %q", text)
	case from >= 0xc0:
		r.allows &^= (anyReg | anyRM | anyMemory) &^ (hasReg0<<(from>>3&7) | hasRM0<<(from&7))
	default:
		r.allows &^= anyReg &^ (hasReg0<<(to+1) - hasReg0<<from)
	}
	return byte(opcode), 1, nil
}

func (r *row) setOperands(list string, kind byte) error {
	if list == "-" {
		return nil
	}
	for text := range strings.SplitSeq(list, ",") {
		o, err := parseOperand(text)
		if err != nil {
			return err
		}
		if o.field == fieldV && (kind == kindLegacy || kind == kindMMX) {
			continue
		}
		if kind == kindMMX && o.class == classVector {
			o.class, o.memorySize = classMMX, sizeQ
		}
		r.allowOperand(o, kind)
		r.operands = append(r.operands, o)
	}
	return nil
}

// allowOperand narrows or widens the row's traits to what o can encode.
func (r *row) allowOperand(o operand, kind byte) {
	eightOnly := o.class == classMask || o.class == classTile || o.class == classBound ||
		o.class == classControl || o.class == classDebug
	switch o.field {
	case fieldReg:
		r.allows &^= (hasR3 | hasR4).when(eightOnly)
	case fieldV:
		r.allows |= hasV | (hasV3 | hasV4).when(!eightOnly)
	case fieldRegisterRM:
		r.allows &^= anyMemory | (hasB3 | hasB4 | hasX3Reg).when(o.class == classTile)
	case fieldMemory:
		r.allows &^= anyRM
	case fieldSIB:
		r.allows &^= anyRM | hasMemory | hasRIP
	case fieldVSIB, fieldHalfVSIB:
		r.allows &^= anyRM | hasMemory | hasRIP
		if kind == kindEVEX { // the mask tracks progress, and V' extends the index
			r.allows = r.allows&^(hasNoMask|anyZero|hasX4Memory) | hasV4
		}
	}
	if o.class == classBound && o.field == fieldRM {
		r.allows &^= hasRM0*0xf0 | hasB3
	}
	if len(r.operands) == 0 { // only a vector register can be zeroed
		r.allows &^= anyZero.when(o.class != classVector) | hasZeroMemory.when(o.field == fieldRM)
	}
}

// A flagEffect is what a word in a line's last columns does to its rows.
type flagEffect struct {
	kinds         string // the kinds of row that it applies to; all if empty
	allow, forbid traits
	flags         rowFlags
	broadcast     size
}

var flagEffects = map[string]flagEffect{
	"no64":   {forbid: hasLongMode},
	"only64": {forbid: hasShortMode},
	"a16":    {forbid: anyAddr &^ hasAddr16},
	"a32":    {forbid: anyAddr &^ hasAddr32},
	"a64":    {forbid: anyAddr &^ hasAddr64},
	"no66":   {forbid: hasOpSizePrefix},
	"rex2":   {forbid: hasNoREX2},
	"norex2": {forbid: hasREX2},
	"rexw0":  {forbid: hasW1},
	"rexw1":  {forbid: hasW0},
	"reg":    {forbid: anyMemory},
	"rm0":    {forbid: anyMemory | anyRM&^hasRM0},
	"rip":    {forbid: hasMemory | hasSIB},
	"low":    {forbid: hasB3 | hasB4},
	"cr8":    {allow: hasR3},
	"lock":   {allow: hasLockMemory},

	"w0":  {kinds: "VXEAP", forbid: hasW1},
	"w1":  {kinds: "VXEAP", forbid: hasW0},
	"l0":  {forbid: anyL &^ hasL0},
	"l1":  {forbid: anyL &^ hasL1},
	"l2":  {forbid: anyL &^ hasL2},
	"l12": {forbid: hasL0},

	"e0":     {kinds: "E", forbid: hasW1},
	"e1":     {kinds: "E", forbid: hasW0},
	"b16":    {kinds: "E", allow: hasBMemory, forbid: hasW1, broadcast: sizeW},
	"b32":    {kinds: "E", allow: hasBMemory, forbid: hasW1, broadcast: sizeD},
	"b64":    {kinds: "E", allow: hasBMemory, forbid: hasW0, broadcast: sizeQ},
	"bw":     {kinds: "E", allow: hasBMemory, broadcast: sizeU},
	"er":     {kinds: "E", allow: anyBReg, flags: flagRounding},
	"sae":    {kinds: "E", allow: anyBReg, flags: flagSAE},
	"nomask": {forbid: anyMask | anyZero},

	"nd":  {kinds: "A", flags: flagNewDest},
	"nd1": {kinds: "A", allow: hasBMemory | hasBRegL0, forbid: hasNoB},
	"zu":  {kinds: "A", allow: hasBMemory | hasBRegL0, flags: flagZeroUpper},
	"nf":  {kinds: "AP", allow: hasMask4, flags: flagNoFlags},
	"nf1": {kinds: "A", allow: hasMask4, forbid: hasNoMask},
	"scc": {kinds: "A", allow: anyMask | hasV | hasV3 | hasV4, flags: flagSCC},

	"sfx":  {flags: flagSuffix},
	"osz":  {flags: flagOddSize},
	"keep": {flags: flagKeepOrder},
}

func (r *row) setFlag(flag string, kind byte) error {
	name, value, _ := strings.Cut(flag, "=")
	effect, known := flagEffects[flag]
	switch name {
	case "att":
		r.attNames, known = strings.Split(value, "/"), true
	case "pred":
		r.predicates, known = predicateSets[value]
	case "disp":
		r.dispScale, known = sizeNames[value]
	}
	if !known {
		return fmt.Errorf("unknown flag %q", flag)
	}
	if effect.kinds == "" || strings.IndexByte(effect.kinds, kind) >= 0 {
		r.allows = r.allows&^effect.forbid | effect.allow
		r.flags |= effect.flags
		r.broadcast = max(r.broadcast, effect.broadcast)
	}
	return nil
}
