package image

import "fmt"

// LoadLater is like [Load] for a module whose file should be looked for only if
// its code is needed. Its lowest segment is at start, and it reaches no further than end.
func LoadLater(module *Module, start, end uint64) *Mapping {
	return &Mapping{Start: start, End: end, Module: module, allSegments: true}
}

// layOutCode returns the file's memory up to the end of its code, and at most
// size bytes of it. What is not executable is left as zeros.
func (f *File) layOutCode(size uint64) (memory []byte, err error) {
	const maxHoles = 64 << 20
	for _, s := range f.Segments {
		start := s.Addr - f.base
		if !s.Exec || start >= size || start < uint64(len(memory)) {
			continue
		} else if start > f.Size()+maxHoles {
			return nil, fmt.Errorf("%s: its segments lie too far apart", f.Path)
		}
		code, err := f.Bytes(s.Offset, min(s.Size, size-start))
		if err != nil {
			return nil, err
		}
		memory = append(append(memory, make([]byte, start-uint64(len(memory)))...), code...)
	}
	return memory, nil
}
