// Package image reads binaries (ELF, PE and flat code) and their symbols, and
// places them in address spaces.
//
// Opening a file reads only its headers. Code and symbols are read on demand,
// never through mmap, so a file that shrinks gives an error and not a signal.
// No length field is trusted, and a broken optional part costs one warning.
package image

import (
	"bytes"
	"cmp"
	"debug/elf"
	"fmt"
	"path/filepath"
	"slices"
	"sync"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/internal/innards"
)

// pageSize is the smallest unit that any supported system maps.
const pageSize = 4096

// Format is a kind of binary file.
type Format uint8

// The formats. Whatever has no known magic number is flat code.
const (
	FormatFlat Format = iota
	FormatELF
	FormatPE
)

func (f Format) String() string {
	switch f {
	case FormatELF:
		return "ELF"
	case FormatPE:
		return "PE"
	}
	return "flat"
}

// Machine is the instruction set of a file's code.
type Machine uint8

// The machines. A flat file's is unknown.
const (
	MachineUnknown Machine = iota
	MachineX86_64
	MachineI386
	MachineS390X
	MachineARM64
	MachineOther
	MachineS390 // 31-bit
)

var machineArches = map[Machine]abi.Arch{
	MachineX86_64: abi.AMD64, MachineI386: abi.I386, MachineARM64: abi.ARM64, MachineS390X: abi.S390X, MachineS390: abi.S390,
}

// Arch returns the target whose registers and conventions the code uses.
func (m Machine) Arch() abi.Arch { return machineArches[m] }

func (m Machine) String() string {
	switch m {
	case MachineX86_64:
		return "x86-64"
	case MachineI386:
		return "i386"
	case MachineS390X:
		return "s390x"
	case MachineARM64:
		return "arm64"
	case MachineS390:
		return "s390"
	case MachineOther:
		return "other"
	}
	return "unknown"
}

// Segment is a run of file bytes that gets loaded.
type Segment struct {
	Addr   uint64 // link address
	Offset uint64 // position in the file
	Size   uint64 // bytes that are in the file
	Exec   bool
}

// Section is a named part of a file that gets loaded.
type Section struct {
	Name string
	Segment
}

// File is a binary. Its methods are safe for concurrent use.
type File struct {
	Path     string
	Name     string // base name: the "module" in reports
	Format   Format
	Machine  Machine
	BuildID  []byte    // nil if there is none
	Entry    uint64    // link address of the entry point
	Segments []Segment // sorted by address
	Sections []Section // sorted by address; empty if there are no section headers

	// Dump marks a copy of a loaded ELF file's memory. It has one segment, which
	// puts each byte at Base plus its offset.
	Dump bool

	holder //nolint:unused // package innards calls its method
	src    *source
	base   uint64
	elf    *elfFile
	pe     *peFile

	// Set by a Finder, for the search for debug files.
	debugDirs    []string
	recordedPath string

	symbolsOnce sync.Once
	symbols     *Symbols

	mu       sync.Mutex
	warnings []string
}

// holder embeds under a name that is not exported.
type holder = innards.Holder //nolint:unused // embedded in File

// inner implements [innards.Reader], whose methods are thus no part of File's.
type inner struct{ *File }

// Open reads the headers of the file at path and tells its format by magic
// number. It refuses directories, devices and pipes without blocking.
func Open(path string) (*File, error) {
	src, err := openSource(path)
	if err != nil {
		return nil, err
	}
	return load(path, src)
}

// Parse is like Open for a file in memory. The File keeps data.
func Parse(name string, data []byte) (*File, error) {
	return load(name, memorySource(data))
}

// Flat returns data as code at address 0, whatever it begins with.
func Flat(name string, data []byte) *File {
	f := newFile(name, memorySource(data))
	f.loadFlat()
	return f
}

func newFile(path string, src *source) *File {
	f := &File{Path: path, Name: filepath.Base(path), src: src}
	innards.Attach(f, inner{f})
	return f
}

func load(path string, src *source) (*File, error) {
	f := newFile(path, src)
	head, err := src.read(0, min(src.size, dosHeaderSize))
	switch {
	case err != nil:
	case bytes.HasPrefix(head, []byte(elf.ELFMAG)):
		err = f.loadELF(head)
	case isPE(src, head):
		err = f.loadPE(head)
	default:
		f.loadFlat()
	}
	if err != nil {
		f.Close()
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	slices.SortStableFunc(f.Segments, compareSegments)
	slices.SortStableFunc(f.Sections, func(a, b Section) int { return compareSegments(a.Segment, b.Segment) })
	return f, nil
}

func compareSegments(a, b Segment) int { return cmp.Compare(a.Addr, b.Addr) }

func (f *File) loadFlat() {
	f.Segments = []Segment{{Size: f.Size(), Exec: true}}
}

// clip returns the part of s that is in the file and in the address space.
func (f *File) clip(s Segment) Segment {
	s.Size = min(s.Size, f.Size()-min(s.Offset, f.Size()), ^s.Addr)
	return s
}

// Close releases the file's descriptor early. It is optional, since only the
// most recently opened files hold one, and a later read opens the file again.
func (f *File) Close() { f.src.release() }

// Size returns the length of the file in bytes.
func (f *File) Size() uint64 { return f.src.size }

// Base returns the link address of the lowest loadable segment, page-aligned as
// it gets mapped. For a PE file that is the image base.
func (f *File) Base() uint64 { return f.base }

// Bytes returns size bytes at offset, or fewer at the end of the file. Calls
// share memory, so the caller must not change the result.
func (f *File) Bytes(offset, size uint64) ([]byte, error) {
	if offset >= f.Size() || size == 0 {
		return nil, nil
	}
	data, err := f.src.cached(offset, min(size, f.Size()-offset))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", f.Path, err)
	}
	return data, nil
}

// AddrOf returns the link address of a file offset. The offset may also lie in
// the page-aligned head of a segment, as in an mmap record.
//
// Linkers let segments share a page of the file, and such a page is mapped at
// two addresses. For the offset at which it starts, executable segments win.
func (f *File) AddrOf(offset uint64) (addr uint64, ok bool) {
	best := 0
	for _, s := range f.Segments {
		rank := 0
		head := s.Offset - offset
		inHead := f.pe == nil && offset < s.Offset && head <= s.Offset%pageSize && head <= s.Addr
		inside := offset >= s.Offset && offset-s.Offset < s.Size
		switch {
		case s.Exec && (inside || inHead && offset%pageSize == 0):
			rank = 3
		case inside:
			rank = 2
		case inHead:
			rank = 1
		}
		if rank > best {
			best, addr = rank, s.Addr-head
		}
	}
	return addr, best > 0
}

// Symbols returns the file's functions. The first call loads them.
func (f *File) Symbols() *Symbols {
	f.symbolsOnce.Do(func() {
		switch {
		case f.elf != nil:
			f.symbols = f.loadELFSymbols()
		case f.pe != nil:
			f.symbols = f.pe.loadSymbols()
		default:
			f.symbols = newSymbols(nil)
		}
	})
	return f.symbols
}

// Warnings returns a line for each broken optional part found so far. Problems
// with symbols show once Symbols has been called.
func (f *File) Warnings() []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.warnings)
}

// warn records a problem with a part of the file, unless err is nil.
func (f *File) warn(part string, err error) {
	if err == nil {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if line := fmt.Sprintf("%s: %s: %v", f.Path, part, err); !slices.Contains(f.warnings, line) {
		f.warnings = append(f.warnings, line)
	}
}

func (f inner) Warn(part string, err error) { f.warn(part, err) }
