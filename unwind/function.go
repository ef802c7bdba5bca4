package unwind

import (
	"fmt"

	"github.com/backtrail/backtrail/funcs"
	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/mangled"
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
	found, base := image.Symbol{Start: addr - bias}, uint64(0)
	file, err := m.Module.File()
	if symbol, ok := m.Module.Names.At(addr - bias); ok {
		found = symbol
	} else if err == nil {
		base = file.Base()
		if symbol, ok := file.Symbols().At(addr - bias); ok {
			found = symbol
		} else if f, ok := funcs.Of(file).At(addr - bias); ok {
			found.Start, found.Name = f.Start, f.Name
		}
	}
	return Function{m.Module, found.Name, found.Start - base, found.Start + bias}
}

// Name returns the demangled symbol or, without one, module+0xOFFSET.
func (f Function) Name() string { return f.name(mangled.Demangle) }

// ShortName is like Name without C++ and Rust parameters.
func (f Function) ShortName() string { return f.name(mangled.ShortName) }

func (f Function) name(demangle func(string) string) string {
	if f.Symbol != "" {
		return demangle(f.Symbol)
	}
	return fmt.Sprintf("%s+%#x", f.Module.Name(), f.Offset)
}
