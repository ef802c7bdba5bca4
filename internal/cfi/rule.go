// Package cfi reads DWARF call frame information, and defines the unwind rule
// that tables and code analysis both produce.
package cfi

import "github.com/backtrail/backtrail/abi"

// Kind says where a value is found.
type Kind uint8

// The kinds of location. The CFA, or canonical frame address, is the caller's
// stack pointer at the call, plus a constant on s390.
const (
	Same      Kind = iota // the register still holds it
	Undefined             // it is lost; as a return address, there is no caller
	AtCFA                 // in memory at CFA+Offset
	IsCFA                 // it is CFA+Offset
	IsReg                 // it is Reg+Offset
	AtReg                 // in memory at Reg+Offset
	AtExpr                // in memory at the value of Exprs[Offset]
	IsExpr                // it is the value of Exprs[Offset]
)

// Location says how to find one value of the caller's, from the callee's registers.
type Location struct {
	Kind   Kind
	Reg    abi.Reg
	Offset int32
}

// Rule says how to step from an instruction's frame to its caller's.
type Rule struct {
	CFA    Location // IsReg, AtReg or IsExpr; Undefined if the rule is not known
	Return Location
	Regs   [abi.NumRegs]Location
	// Exprs holds the DWARF expressions that the locations refer to.
	Exprs [][]byte
	// Signal marks a signal frame: its "return address" is the interrupted instruction.
	Signal bool
	// Signed means that arm64 pointer authentication has signed the return address.
	Signed bool
}

// Row is the rule of the instructions that start in [Start, End), as link addresses.
type Row struct {
	Start, End uint64
	Rule       Rule
}
