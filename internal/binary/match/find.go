package match

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/binary/symbolize"
	"github.com/backtrail/backtrail/internal/innards"
	"github.com/backtrail/backtrail/internal/mangled"
)

// Kind says what the code is to the function that was asked for.
type Kind uint8

const (
	// Body is the function, or a clone or part of it that is entered like one.
	Body Kind = iota
	// Cold is a rarely run piece that the function jumps to.
	Cold
	// Resolver is the code that chooses the implementation of an indirect function.
	Resolver
	// Variant is an implementation that the resolver may choose. It has no size.
	Variant
	// Address is the place that an offset gives. It has no size.
	Address
)

// Code is a piece of a file that a pattern names.
type Code struct {
	// Symbol has the name that matched, as the file spells it.
	image.Symbol
	Kind Kind
	// Title is the name to report it by.
	Title string
}

// Find returns, by address, all code of a module that the pattern names. It fails
// for an offset that is outside the module's code.
func (p *Pattern) Find(module *image.Module) ([]Code, error) {
	file, err := module.File()
	switch {
	case err != nil && p.inModule(module):
		return []Code{p.address(p.Offset)}, nil
	case err != nil:
		return nil, nil
	case p.Module != "":
		return p.findOffset(module, file)
	}
	// A Go method or a C++ operator may have wildcards in its own name.
	found := p.findName(file)
	if len(found) == 0 && p.IsGlob() {
		found = collect(file, func(symbol string) (string, rank) {
			if !p.fitsGlob(symbol) {
				return "", noFit
			}
			return SourceName(symbol), wholeFit
		})
	}
	return found, nil
}

// FindIn is like Find for a file that is not mapped.
func (p *Pattern) FindIn(file *image.File) ([]Code, error) { return p.Find(symbolize.ModuleOf(file)) }

func (p *Pattern) findName(file *image.File) []Code {
	best := noFit
	found := collect(file, func(symbol string) (string, rank) {
		fit := p.rank(symbol)
		if best = max(best, fit); fit == tailFit {
			return SourceName(symbol), fit
		}
		return p.Function, fit
	})
	// To a program that calls the C library's open, File::open is not "open".
	if best == tailFit && slices.Contains(FactsOf(file).Imports, p.name) {
		return nil
	}
	return found
}

// collect returns the code whose symbols fit best.
func collect(file *image.File, judge func(symbol string) (title string, fit rank)) (found []Code) {
	facts, best := FactsOf(file), anyInstanceFit
	consider := func(symbol image.Symbol, kind Kind) {
		if title, fit := judge(symbol.Name); fit >= best {
			if fit > best {
				best, found = fit, found[:0]
			}
			found = append(found, Code{symbol, kind, title})
		}
	}
	for symbol := range file.Symbols().Aliases() {
		if symbol.Name != "" {
			consider(symbol, Body)
		}
	}
	for _, v := range facts.Variants {
		if v.Start != 0 {
			consider(image.Symbol{Start: v.Start, End: v.Start, Name: v.Name}, Variant)
		}
	}
	for i := range found {
		switch c := &found[i]; {
		case c.Kind != Body:
		case facts.isIndirect(c.Symbol):
			c.Kind = Resolver
		case isCold(file, c.Symbol):
			c.Kind = Cold
		}
	}
	// Of the names of one address, that of an indirect function tells the most, and a variant's the least.
	order := [...]int{Resolver: 0, Body: 1, Cold: 1, Variant: 2}
	slices.SortStableFunc(found, func(a, b Code) int {
		return cmp.Or(cmp.Compare(a.Start, b.Start), cmp.Compare(order[a.Kind], order[b.Kind]))
	})
	return slices.CompactFunc(found, func(a, b Code) bool { return a.Start == b.Start })
}

func isCold(file *image.File, symbol image.Symbol) bool {
	_, cold := mangled.CutCold(symbol.Name)
	return cold && !IsGo(file, symbol.Start)
}

// IsGo reports whether the function at a link address is Go's.
func IsGo(file *image.File, addr uint64) bool {
	_, listed := innards.Of(file).GoFunc(addr)
	s, _ := file.Symbols().At(addr)
	return listed && strings.Contains(s.Name, ".") // Go's own linker lists C functions too
}

func (p *Pattern) address(addr uint64) Code {
	return Code{image.Symbol{Start: addr, End: addr}, Address, p.Function}
}

// findOffset takes FUNC+0xOFFSET if that is inside the function, and else MODULE+0xOFFSET.
func (p *Pattern) findOffset(module *image.Module, file *image.File) (found []Code, err error) {
	named := p.findName(file)
	// An offset that a report prints after a plain name is not one into its clones.
	isClone := func(c Code) bool {
		_, suffix := mangled.CutClone(c.Name)
		return suffix != ""
	}
	if slices.ContainsFunc(named, func(c Code) bool { return !isClone(c) }) {
		named = slices.DeleteFunc(named, isClone)
	}
	for _, c := range named {
		if p.Offset < c.End-c.Start {
			found = append(found, p.address(c.Start+p.Offset))
		}
	}
	if len(found) > 0 || !p.inModule(module) {
		return found, nil
	}
	for _, addr := range []uint64{file.Base() + p.Offset, p.Offset} {
		if _, size := Extent(file, addr); size > 0 {
			return []Code{p.address(addr)}, nil
		}
	}
	return nil, fmt.Errorf("the offset is outside the code of %s", module.Path)
}

// Extent returns where the code at a link address lies in the file, and how much follows. That is 0 outside code.
func Extent(file *image.File, addr uint64) (offset, size uint64) {
	for _, s := range file.Segments {
		if into := addr - s.Addr; s.Exec && into < s.Size {
			return s.Offset + into, s.Size - into
		}
	}
	return 0, 0
}

// Bytes returns a file's bytes between two link addresses, as far as they are executable.
func Bytes(file *image.File, start, end uint64) []byte {
	offset, size := Extent(file, start)
	code, _ := file.Bytes(offset, min(end-start, size))
	return code
}
