// Package choose finds the functions of a binary that a probe or a trigger names,
// and the convention by which each is called.
package choose

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/mangled"
)

// A Binary is a file to choose from.
type Binary struct {
	File *image.File
	// Path is the name under which a process has mapped it.
	Path string

	goABI     abi.Convention
	resolvers []uint64 // nil until they are needed
}

// Match returns the functions that a signature names, under the names to report.
// One that is given by its offset has no size.
func (b *Binary) Match(s *abi.Signature) (found []image.Symbol, err error) {
	if s.Module != "" {
		return b.matchOffset(s)
	}
	symbols := b.File.Symbols()
	// A Go method or a C++ operator may have wildcards in its own name.
	if found = symbols.Lookup(s.Function); len(found) > 0 || !s.IsGlob() {
		for i := range found {
			found[i].Name = s.Function
		}
		return slices.DeleteFunc(found, func(symbol image.Symbol) bool { return b.isPart(symbol.Start) }), nil
	}
	for symbol := range symbols.Aliases() {
		name, short := symbol.Name, mangled.ShortName(symbol.Name)
		if (s.Match(short) || short != name && (s.Match(name) || s.Match(mangled.Demangle(name)))) &&
			!strings.HasSuffix(name, "@plt") && !b.isPart(symbol.Start) {
			found = append(found, image.Symbol{Start: symbol.Start, End: symbol.End, Name: short})
		}
	}
	return found, nil
}

// isPart says whether a symbol names a rarely run piece of another function.
func (b *Binary) isPart(addr uint64) bool {
	s, _ := b.File.Symbols().At(addr)
	return !b.IsGo(addr) && (strings.HasSuffix(s.Name, ".cold") || strings.Contains(s.Name, ".cold."))
}

func (b *Binary) matchOffset(s *abi.Signature) ([]image.Symbol, error) {
	given, givenErr := os.Stat(s.Module)
	mapped, mappedErr := os.Stat(b.Path)
	name := strings.TrimSuffix(b.Path[strings.LastIndexByte(b.Path, '/')+1:], " (deleted)")
	// The name by which a library is loaded lacks the end of its version.
	if s.Module != b.Path && s.Module != name && (!strings.Contains(s.Module, ".so") || !strings.HasPrefix(name, s.Module+".")) &&
		(givenErr != nil || mappedErr != nil || !os.SameFile(given, mapped)) {
		return nil, nil
	}
	for _, addr := range []uint64{b.File.Base() + s.Offset, s.Offset} {
		if _, ok := b.Offset(addr); ok {
			return []image.Symbol{{Start: addr, End: addr, Name: s.Function}}, nil
		}
	}
	return nil, fmt.Errorf("the offset is outside the code of %s", b.Path)
}

// Offset returns where the code at a link address lies in the file.
func (b *Binary) Offset(addr uint64) (offset uint64, isCode bool) {
	offset, size := b.extent(addr)
	return offset, size > 0
}

// Code returns the file's bytes between two addresses, as far as they are executable.
func (b *Binary) Code(start, end uint64) []byte {
	offset, size := b.extent(start)
	code, _ := b.File.Bytes(offset, min(end-start, size))
	return code
}

func (b *Binary) extent(addr uint64) (offset, size uint64) {
	for _, s := range b.File.Segments {
		if into := addr - s.Addr; s.Exec && into < s.Size {
			return s.Offset + into, s.Size - into
		}
	}
	return 0, 0
}
