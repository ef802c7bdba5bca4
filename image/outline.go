package image

import "slices"

// Layout is what relates an ELF file's offsets to its link addresses.
type Layout struct {
	Machine     Machine
	Base, Entry uint64
	Segments    []Segment
}

// Layout returns the file's layout.
func (f *File) Layout() Layout { return Layout{f.Machine, f.base, f.Entry, f.Segments} }

// Outline returns an ELF file of which only the layout and some symbols are
// known, as from a recording's perfdata.Binary and Symbols. It has no bytes.
func Outline(path string, buildID []byte, layout Layout, symbols []Symbol) *File {
	f := newFile(path, memorySource(nil))
	f.Name, f.Format, f.BuildID = baseName(path), FormatELF, buildID
	f.Machine, f.base, f.Entry = layout.Machine, layout.Base, layout.Entry
	f.Segments = slices.SortedStableFunc(slices.Values(layout.Segments), compareSegments)
	f.symbolsOnce.Do(func() { f.symbols = newSymbols(symbols) })
	return f
}
