package x86

//go:generate go test -run ^TestGeneratedTablesAreCurrent$ -update

// plainlyValid is the fast path of valid: it knows the opcodes of maps 0 and 1
// that are defined whatever their prefixes, lock and REX2 aside.
func (i *Inst) plainlyValid() bool {
	if i.Map>>1|uint8(i.Encoding)|uint8(i.Prefixes&(PrefixLock|PrefixREX2)) != 0 {
		return false
	}
	form := i.ModRM>>3&7 | i.ModRM>>4&(i.ModRM>>3)&8 // reg, plus 8 if mod is 3
	return plainForms[i.Mode>>6&1][uint(i.Map&1)<<8|uint(i.Opcode)]>>form&1 != 0
}

// valid reports whether a row of the table matches i.
func (i *Inst) valid() bool {
	has := i.traits()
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
