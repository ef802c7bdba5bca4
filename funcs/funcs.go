// Package funcs finds the bounds of a binary's functions: from its symbols and
// unwind tables where it has them, and for x86-64 and i386 files from the
// machine code where it doesn't.
package funcs

import (
	"cmp"
	"math"
	"slices"
	"sync"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/flow"
	"github.com/backtrail/backtrail/internal/innards"
)

// Func is a function, or a part of one that the compiler moved away from the rest.
type Func struct {
	Start, End uint64 // link addresses; End is exclusive
	Name       string // as in the file, or ""
	Parent     uint64 // for a cold part, the Start of its function; else 0
}

// Table holds a file's functions. It is safe for concurrent use.
type Table struct {
	file    *image.File
	program *flow.Program
	found   func() []flow.Part // those that only the code shows
}

type tableKey struct{}

// Of returns the functions of a file. Each file has one Table, which reads
// nothing until it is asked.
func Of(file *image.File) *Table {
	return innards.Memo(file, tableKey{}, func() *Table {
		t := &Table{file: file, program: flow.Of(file)}
		t.found = sync.OnceValue(t.program.Undeclared)
		return t
	})
}

// At returns the function that covers a link address. The first address that
// neither a symbol nor a table covers has all code without tables analysed.
func (t *Table) At(addr uint64) (Func, bool) {
	if part, ok := t.program.Declared(addr); ok {
		return t.name(part), true
	}
	found := t.found()
	if i, ok := flow.Find(found, addr); ok {
		return t.name(found[i]), true
	}
	return Func{}, false
}

// All returns the functions, sorted and not overlapping. The stubs of the PLT
// are among them.
func (t *Table) All() []Func { return t.Overlapping(0, math.MaxUint64) }

// Overlapping is like All for the functions that have code from start up to end.
func (t *Table) Overlapping(start, end uint64) []Func {
	var all []Func
	for _, part := range append(t.program.DeclaredIn(start, end), flow.Overlapping(t.found(), start, end)...) {
		all = append(all, t.name(part))
	}
	slices.SortFunc(all, func(a, b Func) int { return cmp.Compare(a.Start, b.Start) })
	return all
}

func (t *Table) name(part flow.Part) Func {
	symbol, _ := t.file.Symbols().At(part.Start)
	return Func{part.Start, part.End, symbol.Name, part.Parent}
}
