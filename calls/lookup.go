package calls

import (
	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/binary/symbolize"
)

// FunctionAt returns the function to which a link address in a module counts, or
// nil if no known function covers it. Each call returns a new value.
func FunctionAt(module *image.Module, addr uint64) *Function {
	f, ok := symbolize.Function(module, addr)
	if !ok {
		return nil
	}
	return &Function{Module: module, Addr: f.Start, Symbol: f.Name}
}
