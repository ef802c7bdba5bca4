// Package disasm lists the instructions of an x86 binary.
package disasm

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"sort"
	"strings"

	"github.com/backtrail/backtrail/funcs"
	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/binary/match"
	"github.com/backtrail/backtrail/internal/binary/symbolize"
	"github.com/backtrail/backtrail/internal/filekind"
	"github.com/backtrail/backtrail/internal/text"
	"github.com/backtrail/backtrail/x86"
)

// Program is a binary placed at an address.
type Program struct {
	File   *image.File
	module *image.Module
	bias   uint64 // listed address minus link address
	mode   x86.Mode
}

// Open opens FILE or FILE@0xADDR. A zero mode means the file's own, and 64-bit
// code for a flat file.
func Open(spec string, mode x86.Mode) (*Program, error) {
	path, addr, placed, err := splitSpec(spec)
	if err != nil {
		return nil, err
	}
	f, err := image.Open(path)
	if err != nil {
		return nil, err
	}
	// An address or a mode says that the user knows it for code.
	if head, _ := f.Bytes(0, filekind.HeadSize); f.Format == image.FormatFlat && len(head) > 0 && !placed && mode == 0 {
		if kind, ok := filekind.Of(head); ok {
			return nil, fmt.Errorf("%s: %w", path, kind.Instead("code", "--bits lists it all the same"))
		}
	}
	p := &Program{File: f, module: symbolize.ModuleOf(f), mode: x86.Mode64}
	switch f.Machine {
	case image.MachineX86_64, image.MachineUnknown:
	case image.MachineI386:
		p.mode = x86.Mode32
	case image.MachineOther:
		return nil, fmt.Errorf("%s: is not an x86 binary; disasm reads only x86 code", path)
	default:
		return nil, fmt.Errorf("%s: is an %v binary; disasm reads only x86 code", path, f.Machine)
	}
	if mode != 0 {
		p.mode = mode
	}
	if placed {
		p.bias = addr - f.Base()
		for _, s := range f.Segments {
			if s.Size > 0 && s.Addr+s.Size-1+p.bias < addr {
				return nil, fmt.Errorf("%s: does not fit in the address space at %#x", path, addr)
			}
		}
	}
	return p, nil
}

// splitSpec leaves alone the name of an existing file, which may contain an @.
func splitSpec(spec string) (path string, addr uint64, placed bool, err error) {
	at := strings.LastIndexByte(spec, '@')
	if at < 0 || exists(spec) {
		return spec, 0, false, nil
	}
	path, suffix := spec[:at], spec[at+1:]
	if addr, ok := text.ParseHex(suffix); ok {
		return path, addr, true, nil
	}
	if exists(path) {
		return "", 0, false, fmt.Errorf("%s: %w", spec, ErrBadPlacement)
	}
	return spec, 0, false, nil
}

// ErrBadPlacement means that what follows FILE@ is not an address.
var ErrBadPlacement = errors.New("the address after @ must be hex, such as 0x400000")

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// code returns the executable sections, or the segments if there are none.
func (p *Program) code() []image.Section {
	var code []image.Section
	for _, s := range p.File.Sections {
		if s.Exec {
			code = append(code, s)
		}
	}
	if code != nil {
		return code
	}
	for _, s := range p.File.Segments {
		if s.Exec && s.Size > 0 {
			code = append(code, image.Section{Segment: s})
		}
	}
	return code
}

// selection is the code to list.
type selection struct {
	parts  []image.Section
	marked bool
	mark   uint64 // link address of the instruction that was asked for
}

// narrow picks all code, the functions called at, or the one around address at.
func (p *Program) narrow(at string) (selection, error) {
	code := p.code()
	switch {
	case p.File.Size() == 0:
		return selection{}, errors.New("is empty")
	case code == nil:
		return selection{}, errors.New("holds no executable code")
	case at == "":
		return selection{parts: code}, nil
	}
	named, addr, isAddress, err := match.At(p.File, at, p.bias)
	if err != nil {
		return selection{}, err
	} else if len(named) == 0 {
		return p.around(code, at, addr, isAddress)
	}
	var sel selection
	for _, f := range named {
		if f.End == f.Start { // a label inside a function, or a variant of an indirect one
			f.End = max(symbolize.Bounds(p.module, f.Start).End, f.Start)
		}
		sel.parts = append(sel.parts, cut(code, f.Start, f.End)...)
	}
	if sel.parts == nil {
		return sel, fmt.Errorf("the code of %q is not in the file", at)
	}
	return sel, nil
}

// around picks the function around an address. Where none is known or can be found, the
// listing runs from the address to the next symbol.
func (p *Program) around(code []image.Section, at string, addr uint64, isHex bool) (selection, error) {
	holder := slices.IndexFunc(code, func(s image.Section) bool { return addr-s.Addr < s.Size })
	symbols := p.File.Symbols().All()
	switch {
	case isHex && holder >= 0:
	case isHex && at[0] <= '9':
		last := code[len(code)-1]
		return selection{}, fmt.Errorf("has no code at %#x; its code lies between %#x and %#x",
			addr+p.bias, code[0].Addr+p.bias, last.Addr+last.Size+p.bias)
	default:
		return selection{}, match.NoFunction(p.File, at)
	}
	start, end, named := addr, ^uint64(0), false
	if rest := from(symbols, addr); len(rest) > 0 {
		if end = rest[0].Start; end <= addr {
			start, end, named = rest[0].Start, rest[0].End, true
		}
	}
	if !named && p.File.Format != image.FormatFlat {
		if f, ok := funcs.Of(p.File).At(addr); ok {
			start, end = f.Start, f.End
		}
	}
	return selection{cut(code[holder:holder+1], start, end), start != addr, addr}, nil
}

// from returns the symbols that end after addr.
func from(symbols []image.Symbol, addr uint64) []image.Symbol {
	return symbols[sort.Search(len(symbols), func(i int) bool { return symbols[i].End > addr }):]
}

// cut returns the parts of code between start and end.
func cut(code []image.Section, start, end uint64) []image.Section {
	var parts []image.Section
	for _, s := range code {
		if low, high := max(start, s.Addr), min(end, s.Addr+s.Size); low < high {
			s.Addr, s.Offset, s.Size = low, s.Offset+low-s.Addr, high-low
			parts = append(parts, s)
		}
	}
	return parts
}
