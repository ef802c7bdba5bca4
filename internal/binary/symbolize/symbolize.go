// Package symbolize names addresses. Every listing, stack and report takes its
// functions and their names from here.
//
// A name that the program gave to generated code comes first, and then the file's
// symbol. Code that has neither is MODULE+0xOFFSET, from the module's load address.
package symbolize

import (
	"fmt"

	"github.com/backtrail/backtrail/funcs"
	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/cfi"
	"github.com/backtrail/backtrail/internal/mangled"
)

// Part returns the function, or the cold part of one, that covers a link address.
func Part(module *image.Module, addr uint64) (funcs.Func, bool) {
	if symbol, ok := module.Names.At(addr); ok {
		return partOf(symbol), true
	}
	file, err := module.File()
	if err != nil {
		return funcs.Func{}, false
	}
	return funcs.Of(file).At(addr)
}

// Function returns the function to which a link address counts: for a cold part,
// that is its parent.
func Function(module *image.Module, addr uint64) (funcs.Func, bool) {
	part, ok := Part(module, addr)
	if part.Parent != 0 {
		if parent, ok := Part(module, part.Parent); ok {
			return parent, true
		}
	}
	return part, ok
}

// Bounds is like [Part] for one who needs no parent, and so spares the reading of
// a whole table. The result is empty where no function is known.
func Bounds(module *image.Module, addr uint64) image.Symbol {
	symbol, named := symbolAt(module, addr)
	file, err := module.File()
	if named || err != nil {
		return symbol
	}
	if entry, ok := cfi.Open(file).Find(addr); ok && !entry.Signal() {
		if _, named := file.Symbols().At(entry.Start); !named {
			return image.Symbol{Start: entry.Start, End: entry.End}
		}
	}
	part, _ := Part(module, addr)
	return image.Symbol{Start: part.Start, End: part.End, Name: part.Name}
}

// AllBounds is like [Bounds] for several addresses. For a few, it does not load all symbols.
func AllBounds(module *image.Module, addrs []uint64) []image.Symbol {
	const few = 1000
	found := make([]image.Symbol, len(addrs))
	if file, err := module.File(); err == nil && module.Names == nil && len(addrs) <= few {
		found = file.SymbolsAt(addrs...)
	}
	for i, addr := range addrs {
		if found[i].Name == "" {
			found[i] = Bounds(module, addr)
		}
	}
	return found
}

func partOf(s image.Symbol) funcs.Func { return funcs.Func{Start: s.Start, End: s.End, Name: s.Name} }

func symbolAt(module *image.Module, addr uint64) (image.Symbol, bool) {
	if symbol, ok := module.Names.At(addr); ok {
		return symbol, true
	}
	file, err := module.File()
	if err != nil {
		return image.Symbol{}, false
	}
	return file.Symbols().At(addr)
}

// ModuleOf returns a file as a module of its own.
func ModuleOf(file *image.File) *image.Module {
	return image.NewModule(file.Path, file.BuildID, func() (*image.File, error) { return file, nil })
}

// Base returns the link address at which a module, which may be nil, is loaded.
func Base(module *image.Module) uint64 {
	if module != nil {
		if file, err := module.File(); err == nil {
			return file.Base()
		}
	}
	return 0
}

// Place is an address as a distance from its symbol or, without one, from its module's load address.
type Place struct {
	Module *image.Module // nil for code that no mapping covers
	Symbol string
	Offset uint64
}

// Start returns the place that names a function, from its symbol and its link address.
func Start(module *image.Module, symbol string, addr uint64) Place {
	if symbol != "" {
		return Place{module, symbol, 0}
	}
	return Place{module, "", addr - Base(module)}
}

// At returns the place of a link address in a module, which may be nil.
func At(module *image.Module, addr uint64) Place {
	if module != nil {
		if symbol, _ := symbolAt(module, addr); symbol.Name != "" {
			return Place{module, symbol.Name, addr - symbol.Start}
		}
	}
	return Start(module, "", addr)
}

// Mapped is like [At] for an address in a mapping, which may be nil.
func Mapped(m *image.Mapping, addr uint64) Place {
	if m == nil {
		return At(nil, addr)
	}
	return At(m.Module, addr-m.Bias())
}

// Function returns the demangled symbol, or "".
func (p Place) Function() string { return mangled.Demangle(p.Symbol) }

// Name returns FUNC, FUNC+0xOFFSET or MODULE+0xOFFSET.
func (p Place) Name() string { return p.after(p.Function()) }

// ShortName is like Name without C++ and Rust parameters.
func (p Place) ShortName() string {
	if p.Offset == 0 {
		return p.after(mangled.ShortName(p.Symbol))
	}
	return p.after(p.ShortSymbol())
}

// ShortSymbol returns the short name from which Offset counts, or "". It tells a function's clones apart.
func (p Place) ShortSymbol() string {
	name := mangled.ShortName(p.Symbol)
	if name == p.Symbol {
		return name
	}
	_, suffix := mangled.CutClone(p.Symbol)
	return name + suffix
}

func (p Place) after(name string) string {
	if name == "" {
		name = p.Module.Name()
	} else if p.Offset == 0 {
		return name
	}
	return fmt.Sprintf("%s+%#x", name, p.Offset)
}
