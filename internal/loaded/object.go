// Package loaded works out which binaries a program has loaded, from its mappings
// and its memory. Cores and live processes share it.
package loaded

import (
	"debug/elf"
	"errors"
	"slices"
	"strings"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/regular"
)

// DeletedSuffix ends the name of a mapping whose file was unlinked.
const DeletedSuffix = regular.DeletedSuffix

// The names of mappings that have no file.
const (
	VDSO      = "[vdso]"
	Anonymous = "//anon"
	memfd     = "/memfd:"
)

// ErrGenerated is why code that the program made has no file.
var ErrGenerated = errors.New("the code was generated at run time")

// ErrUnmapped means that a process has no readable memory at an address.
var ErrUnmapped = errors.New("the address is not mapped")

// Region is a mapped range of a file.
type Region struct {
	Start, End, Offset uint64
	Path               string
	Inode              uint64 // 0 if unknown
	Exec               bool
}

// Object is one loading of a file.
type Object struct {
	Path    string
	Regions []Region
	Header  *Header // as it is in memory, or nil
}

// Group sorts regions, which are in address order, into objects. It reads the
// headers of those that wanted accepts by their first region.
func Group(regions []Region, memory abi.Memory, wanted func(Region) bool) []*Object {
	type file struct {
		path  string
		inode uint64
	}
	var objects []*Object
	latest := map[file]*Object{}
	for _, r := range regions {
		o := latest[file{r.Path, r.Inode}]
		// The segments of a small file may all begin in its first page.
		if o == nil || r.Offset == 0 && (o.Header == nil || r.Start >= o.Header.end()) {
			o = &Object{Path: r.Path}
			if r.Offset == 0 && wanted(r) {
				o.Header = ReadHeader(memory, r.Start)
			}
			objects, latest[file{r.Path, r.Inode}] = append(objects, o), o
		}
		o.Regions = append(o.Regions, r)
	}
	return objects
}

// BuildID returns the build ID that memory shows, or nil.
func (o *Object) BuildID() []byte {
	if o.Header == nil {
		return nil
	}
	return o.Header.BuildID
}

// CodeIn returns the address at which an executable segment starts, if r maps it.
func (h *Header) CodeIn(r Region) (start uint64, ok bool) {
	for p := range h.Loads(elf.PF_X) {
		if start := h.Bias + p.Vaddr; start-p.Off == r.Start-r.Offset && start < r.End && r.Start < start+p.Filesz {
			return start, true
		}
	}
	return 0, false
}

// Code returns the object's executable regions, as parts of module.
func (o *Object) Code(module *image.Module) (mappings []*image.Mapping) {
	for _, r := range o.Regions {
		if !r.Exec {
			continue
		}
		// Where pages are large, the head of a mapping would be taken for another segment.
		start := r.Start
		if o.Header != nil {
			if code, ok := o.Header.CodeIn(r); ok {
				start = max(start, code&^(pageSize-1))
			}
		}
		mappings = append(mappings, &image.Mapping{Start: start, End: r.End, Offset: r.Offset + start - r.Start, Module: module})
	}
	return mappings
}

// IsMemory reports whether a mapping's name is that of memory, and of no stored file.
func IsMemory(name string) bool {
	prefixes := [...]string{Anonymous, "/dev/zero", "/anon_hugepage", memfd, "/SYSV", "[heap", "[stack", "[anon", "[vsyscall"}
	return name == "" || slices.ContainsFunc(prefixes[:], func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}

// MayBeFile reports whether a binary can have been loaded under a mapping's name.
// A memfd may hold a binary, or generated code.
func MayBeFile(name string) bool {
	return strings.HasPrefix(name, "/") && !IsMemory(name) || strings.HasPrefix(name, memfd)
}

// IsGenerated reports whether an object is memory that only has a file's name.
func (o *Object) IsGenerated() bool { return IsMemory(o.Path) && o.Header == nil }

// Generated returns the mapping of code that the program made.
func Generated(name string, start, end uint64) *image.Mapping {
	module := image.NewModule(name, nil, func() (*image.File, error) { return nil, ErrGenerated })
	return &image.Mapping{Start: start, End: end, Offset: start, Module: module}
}

// MapVDSO returns the mapping of the kernel's own library, whose file is all in memory.
func MapVDSO(memory abi.Memory, start, end uint64) *image.Mapping {
	const maxSize = 1 << 20
	data := make([]byte, min(end-start, maxSize))
	n, err := memory.ReadMemory(data, start)
	module := image.NewModule(VDSO, nil, func() (*image.File, error) {
		if n == 0 && err != nil {
			return nil, err
		}
		return image.Parse(VDSO, data[:n])
	})
	return &image.Mapping{Start: start, End: end, Module: module}
}
