package image

import "slices"

// Relabel returns flat code that has the bytes of f, but the given layout and
// symbols. It suits a file that holds code among other things, such as the log
// of a JIT compiler or a copy of the kernel's memory.
func (f *File) Relabel(name string, layout Layout, symbols []Symbol) *File {
	code := newFile(f.Path, f.src)
	code.Name, code.Machine, code.base, code.Entry = name, layout.Machine, layout.Base, layout.Entry
	for _, s := range slices.SortedStableFunc(slices.Values(layout.Segments), compareSegments) {
		code.Segments = append(code.Segments, code.clip(s))
	}
	code.symbolsOnce.Do(func() { code.symbols = newSymbols(symbols) })
	return code
}
