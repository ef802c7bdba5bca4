// Package x86 decodes 16-, 32- and 64-bit x86 instructions: legacy, x87,
// 3DNow!, VEX, XOP, EVEX and APX encodings.
//
// [Decode] gives an instruction's length, its effect on control flow and the
// place of each of its fields. It is fast because it names nothing, and because
// for common instructions it doesn't branch on their form: a few look-ups prove
// one valid and choose a ready-made [Inst], into which its values are masked.
// [Inst.Mnemonic] and [Inst.Text] use the full instruction table, which is
// parsed on first use.
//
// Where Intel and AMD differ, the package follows Intel: in 64-bit mode an
// operand-size prefix does not shorten a near branch.
package x86
