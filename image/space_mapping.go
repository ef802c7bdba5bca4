package image

import (
	"fmt"
	"path"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/backtrail/backtrail/internal/mangled"
	"github.com/backtrail/backtrail/internal/regular"
)

// Module is a binary that a program mapped. Its file is looked for only when
// it is first needed, and may turn out to be missing.
type Module struct {
	Path    string // as recorded
	BuildID []byte // as recorded, or nil
	Names   *Names // of generated code, or nil

	open   func() (*File, error)
	opened atomic.Pointer[File]
}

// NewModule returns a module whose file comes from open, which is called at most once.
func NewModule(path string, buildID []byte, open func() (*File, error)) *Module {
	m := &Module{Path: path, BuildID: buildID}
	m.open = sync.OnceValues(func() (*File, error) {
		file, err := open()
		m.opened.Store(file)
		return file, err
	})
	return m
}

// Name returns the base name of the module's path. That of nil is "[unknown]".
func (m *Module) Name() string {
	switch {
	case m == nil:
		return "[unknown]"
	case m.Path == "//anon":
		return "[anon]"
	}
	return path.Base(strings.ReplaceAll(regular.Undeleted(m.Path), `\`, "/"))
}

// File returns the module's file, or the reason that there is none.
func (m *Module) File() (*File, error) { return m.open() }

// Opened returns the module's file if it has been needed and found, or else nil.
func (m *Module) Opened() *File { return m.opened.Load() }

// Mapping is a range of addresses that holds part of a module. Its fields must
// not change once it is in a [Space].
type Mapping struct {
	Start, End uint64
	Offset     uint64 // in the module's file, of the byte at Start
	Module     *Module

	// Bytes, if not nil, is what the range held, whatever the file says.
	Bytes []byte

	allSegments bool // it spans the file as loaded, and not a range of its bytes

	whole *Mapping // the mapping that this one was cut from
	once  sync.Once
	code  []byte
	err   error
}

// Code returns the bytes from Start on. They may end before End does.
func (m *Mapping) Code() ([]byte, error) {
	m.once.Do(func() {
		m.code, m.err = m.load()
		m.code = m.code[:min(uint64(len(m.code)), m.End-m.Start)]
	})
	return m.code, m.err
}

func (m *Mapping) load() ([]byte, error) {
	if m.whole != nil {
		code, err := m.whole.Code()
		return code[min(uint64(len(code)), m.Start-m.whole.Start):], err
	}
	if m.Bytes != nil {
		return m.Bytes, nil
	}
	file, err := m.Module.File()
	if err != nil {
		return nil, err
	} else if m.allSegments {
		return file.layOutCode(m.End - m.Start)
	}
	return inner{file}.MovedBytes(m.Offset, m.End-m.Start, m.Bias())
}

func (m *Mapping) part(start, end uint64) *Mapping {
	whole := m
	if m.whole != nil {
		whole = m.whole
	}
	return &Mapping{Start: start, End: end, Offset: m.Offset + start - m.Start, Module: m.Module, whole: whole}
}

// Bias returns what to subtract from an address in the mapping to get the
// address in the module's file, as its symbols have it. If the file is missing,
// the difference is an offset into it.
func (m *Mapping) Bias() uint64 {
	if m.whole != nil {
		return m.whole.Bias()
	}
	if m.Module == nil {
		return m.Start - m.Offset
	}
	if file, err := m.Module.File(); err == nil && m.allSegments {
		return m.Start - file.Base()
	} else if err == nil {
		if addr, ok := file.AddrOf(m.Offset); ok {
			return m.Start - addr
		}
	}
	return m.Start - m.Offset
}

// Describe names an address in the mapping, which may be nil: by its demangled
// symbol and the distance from that, or else by "" and the distance from the
// module's load address.
func (m *Mapping) Describe(addr uint64) (symbol string, offset uint64) {
	if m == nil {
		return "", addr
	}
	addr -= m.Bias()
	if symbol, ok := m.Module.Names.At(addr); ok {
		return mangled.Demangle(symbol.Name), addr - symbol.Start
	}
	file, err := m.Module.File()
	if err != nil {
		return "", addr
	}
	if symbol, ok := file.Symbols().At(addr); ok && symbol.Name != "" {
		return mangled.Demangle(symbol.Name), addr - symbol.Start
	}
	return "", addr - file.Base()
}

// Load returns the mappings of a file whose lowest segment, or first byte if it
// is flat, was loaded at addr.
func Load(file *File, addr uint64) ([]*Mapping, error) {
	module := NewModule(file.Path, file.BuildID, func() (*File, error) { return file, nil })
	var mappings []*Mapping
	for _, segment := range file.Segments {
		if segment.Size == 0 {
			continue
		}
		start := addr + segment.Addr - file.Base()
		if start < addr || start+segment.Size < start {
			return nil, fmt.Errorf("%s does not fit in the address space at %#x", file.Path, addr)
		}
		mappings = append(mappings, &Mapping{Start: start, End: start + segment.Size, Offset: segment.Offset, Module: module})
	}
	if len(mappings) == 0 {
		return nil, fmt.Errorf("%s has nothing to load", file.Path)
	}
	return mappings, nil
}
