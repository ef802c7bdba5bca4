package x86

// Syntax is an assembly dialect.
type Syntax uint8

// The dialects, as GNU objdump prints them.
const (
	Intel Syntax = iota
	ATT
)

// Mnemonic returns the instruction's name in Intel syntax, or "(unknown)".
func (i *Inst) Mnemonic() string { return "(unknown)" }

// AppendText appends the assembly text of the instruction, placed at addr, to dst.
func (i *Inst) AppendText(dst []byte, _ uint64, _ Syntax) []byte {
	return append(dst, i.Mnemonic()...)
}

// Text returns the assembly text of the instruction placed at addr.
func (i *Inst) Text(addr uint64, syntax Syntax) string {
	return string(i.AppendText(nil, addr, syntax))
}
