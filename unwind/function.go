package unwind

import (
	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/binary/symbolize"
)

// Function identifies a function, with or without a symbol. It is comparable.
type Function struct {
	// Module is nil for code that no mapping covers.
	Module *image.Module
	// Symbol is the name in the file or the perf map, or "".
	Symbol string
	// Offset is the distance of the function's start from the module's load address.
	// If its bounds are unknown, it is that of the address that was asked for.
	Offset uint64
	// Start is the same place as an address in the process.
	Start uint64
}

// FunctionAt returns the function around an address in a mapping, which may be
// nil. For a frame, the address is its Site.
func FunctionAt(m *image.Mapping, addr uint64) Function {
	if m == nil {
		return Function{Offset: addr, Start: addr}
	}
	bias := m.Bias()
	found := symbolize.Bounds(m.Module, addr-bias)
	if found == (image.Symbol{}) {
		found.Start = addr - bias
	}
	return Function{m.Module, found.Name, found.Start - symbolize.Base(m.Module), found.Start + bias}
}

// Name returns the demangled symbol or, without one, module+0xOFFSET.
func (f Function) Name() string { return f.place().Name() }

// ShortName is like Name without C++ and Rust parameters.
func (f Function) ShortName() string { return f.place().ShortName() }

func (f Function) place() symbolize.Place {
	return symbolize.Start(f.Module, f.Symbol, f.Offset+symbolize.Base(f.Module))
}
