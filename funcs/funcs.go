// Package funcs finds the bounds of a binary's functions.
package funcs

import "github.com/backtrail/backtrail/image"

// Func is a function, or a part of one that the compiler moved away from the rest.
type Func struct {
	Start, End uint64 // link addresses; End is exclusive
	Name       string // as in the file, or ""
	Parent     uint64 // for a cold part, the Start of its function; else 0
}

// Table holds a file's functions. It is safe for concurrent use.
type Table struct{ file *image.File }

// Of returns the functions of a file.
func Of(file *image.File) *Table { return &Table{file} }

// At returns the function that covers a link address.
func (t *Table) At(addr uint64) (Func, bool) {
	s, ok := t.file.Symbols().At(addr)
	return Func{Start: s.Start, End: s.End, Name: s.Name}, ok
}

// All returns the functions, sorted and not overlapping.
func (t *Table) All() []Func {
	var all []Func
	for _, s := range t.file.Symbols().All() {
		all = append(all, Func{Start: s.Start, End: s.End, Name: s.Name})
	}
	return all
}
