package x86

//go:generate go test -run ^TestGeneratedTablesAreCurrent$ -update

// plainlyValid is the fast test of validity: it knows the opcodes of maps 0 and 1
// that are defined without a mandatory prefix, lock or REX2.
func (i *Inst) plainlyValid() bool {
	mandatory := i.Map == 1 && i.Prefixes&(PrefixOpSize|PrefixRep|PrefixRepNE) != 0
	if mandatory || i.Map > 1 || i.Encoding != Legacy || i.Prefixes&(PrefixLock|PrefixREX2) != 0 {
		return false
	}
	return plainForms[i.Mode>>6&1][uint(i.Map&1)<<8|uint(i.Opcode)]&formBits[i.ModRM] != 0
}

// invalidAfter returns how many of its n bytes show that i is invalid.
func (i *Inst) invalidAfter(n uint) uint {
	const knownAtOpcode = anyPrefix | hasW0 | hasW1 | hasLongMode | hasShortMode
	switch {
	case i.is(1, 0x0f): // 3DNow! keeps its opcode last
		return n
	case i.HasModRM && i.someRowAllows(i.traits()&knownAtOpcode):
		return uint(i.OpcodeOffset) + 2
	}
	return uint(i.OpcodeOffset) + 1
}

// someRowAllows reports whether the table has a row for i's opcode and these traits.
func (i *Inst) someRowAllows(has traits) bool {
	for _, allows := range allowedTraits[firstAllowed[i.slot()]:] {
		if has&^allows == 0 {
			return true
		}
		if allows == 0 {
			break
		}
	}
	return false
}
