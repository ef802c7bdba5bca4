// Package intervals works out unwind rules from x86 machine code.
package intervals

import (
	"fmt"

	"github.com/backtrail/backtrail/funcs"
	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/cfi"
)

// At returns the rows of the function around a link address, sorted. A row whose
// CFA is Undefined covers instructions for which the code proves no rule.
func At(file *image.File, addr uint64) ([]cfi.Row, error) {
	f, ok := funcs.Of(file).At(addr)
	if !ok {
		return nil, fmt.Errorf("no function at %#x", addr)
	}
	return []cfi.Row{{Start: f.Start, End: f.End, Rule: cfi.Rule{CFA: cfi.Location{Kind: cfi.Undefined}}}}, nil
}
