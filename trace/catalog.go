package trace

import (
	"bytes"
	"errors"
	"math"
	"os"
	"strconv"
	"time"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/loaded"
	"github.com/backtrail/backtrail/perfdata"
)

// ErrGenerated is why a module that never was a file has none.
var ErrGenerated = errors.New("the code was generated at run time and is not in the recording")

const vdsoName = "[vdso]"

// catalog turns records into modules and mappings. Equal ones are shared, so
// that processes share the decoder's work on them.
type catalog struct {
	finder   image.Finder
	buildIDs map[string][]byte
	byName   map[moduleKey]*image.Module
	mappings map[mappingKey]*image.Mapping
	modules  []*image.Module
	// sameKernel means that the recording was made on this host, under the running release.
	sameKernel bool
	beside     string    // the folder that the recording is in, or ""
	written    time.Time // when the recording was, or zero
	kernel     kernelFiles

	binaries   map[uint32]*carriedBinary
	budget     uint64 // bytes left for their code
	overBudget bool
}

type moduleKey struct {
	path, identity string
	names          *image.Names // each program's generated code is its own
}

type mappingKey struct {
	module             *image.Module
	start, end, offset uint64
	bytes              string
}

func newCatalog(buildIDs []perfdata.BuildID, finder image.Finder) *catalog {
	c := &catalog{
		finder: finder, buildIDs: map[string][]byte{},
		byName: map[moduleKey]*image.Module{}, mappings: map[mappingKey]*image.Mapping{},
		binaries: map[uint32]*carriedBinary{}, budget: holeBudget,
	}
	for _, entry := range buildIDs {
		c.buildIDs[entry.Filename] = entry.ID
	}
	return c
}

func (c *catalog) module(key moduleKey, buildID []byte, open func() (*image.File, error)) *image.Module {
	if c.byName[key] == nil {
		c.byName[key] = image.NewModule(key.path, buildID, open)
		c.byName[key].Names = key.names
		c.modules = append(c.modules, c.byName[key])
	}
	return c.byName[key]
}

func (c *catalog) mapping(key mappingKey, bytes []byte) *image.Mapping {
	if c.mappings[key] == nil {
		c.mappings[key] = &image.Mapping{Start: key.start, End: key.end, Offset: key.offset, Module: key.module, Bytes: bytes}
	}
	return c.mappings[key]
}

func (c *catalog) generated(name string, names *image.Names) *image.Module {
	return c.module(moduleKey{path: name, names: names}, nil, func() (*image.File, error) { return nil, ErrGenerated })
}

// listed returns the module for what a process generated while perf recorded.
func (c *catalog) listed(name string, pid int32) *image.Module {
	names := &image.Names{}
	module := c.module(moduleKey{path: name, identity: strconv.Itoa(int(pid))}, nil, func() (*image.File, error) {
		names.Add(c.readPerfMap(pid))
		return nil, ErrGenerated
	})
	if module.Names == nil {
		module.Names = names
	}
	return module
}

func keyOf(r *perfdata.Mmap) mappingKey {
	key := mappingKey{start: r.Addr, end: r.Addr + r.Len, offset: r.FileOffset}
	if key.end < key.start {
		key.end = ^uint64(0)
	}
	return key
}

// mapped returns the mapping that a process's mmap record describes. names is
// nil unless backtrail recorded.
func (c *catalog) mapped(r *perfdata.Mmap, names *image.Names) *image.Mapping {
	key := keyOf(r)
	if b := c.binaries[r.Binary]; b != nil {
		return c.mappedBinary(b, r, key)
	}
	path := r.Filename
	buildID := r.BuildID
	if buildID == nil {
		buildID = c.buildIDs[path]
	}
	// perf leaves build IDs out of a compressed file. A 32-bit program has another vDSO.
	if buildID == nil && path == vdsoName && c.sameKernel && r.Addr > math.MaxUint32 {
		if own, err := loaded.OwnVDSO(); err == nil {
			buildID = own.BuildID
		}
	}
	switch {
	case loaded.IsMemory(path) && names == nil:
		key.module, key.offset = c.listed(path, r.PID), r.Addr
	case loaded.IsMemory(path):
		// Such code is known by its address.
		key.module, key.offset = c.generated(path, names), r.Addr
	default:
		key.module = c.module(moduleKey{path, string(buildID), nil}, buildID, func() (*image.File, error) { return c.find(path, buildID) })
	}
	return c.mapping(key, nil)
}

// find also knows this machine's vDSO, which perf does not always put in its cache.
func (c *catalog) find(path string, buildID []byte) (*image.File, error) {
	file, err := c.finder.Find(path, buildID)
	if err != nil && path == vdsoName && len(buildID) > 0 {
		if own, ownErr := loaded.OwnVDSO(); ownErr == nil && bytes.Equal(own.BuildID, buildID) {
			return own, nil
		}
	}
	if err == nil && len(buildID) == 0 && c.isRewritten(file) {
		file.Close()
		return nil, errors.New(file.Path + ": is newer than the recording, which has no build ID to show that it is the same")
	}
	return file, err
}

// isRewritten reports whether a file has been written since this machine recorded.
// Where the user says that the binaries are, they are taken on trust.
func (c *catalog) isRewritten(file *image.File) bool {
	if !c.sameKernel || c.written.IsZero() || len(c.finder.Dirs) > 0 || c.finder.Root != "" {
		return false
	}
	info, err := os.Stat(file.Path)
	return err == nil && info.ModTime().After(c.written)
}

// carried returns the mapping of code that the recording itself holds. under
// is the mapping that it lies over, or nil.
func (c *catalog) carried(r *perfdata.Code, under *image.Mapping, names *image.Names) *image.Mapping {
	key := mappingKey{start: r.Addr, end: r.Addr + uint64(len(r.Bytes)), bytes: string(r.Bytes)}
	switch {
	case r.Name == vdsoName:
		key.module = c.module(moduleKey{r.Name, key.bytes, nil}, nil, func() (*image.File, error) { return image.Parse(r.Name, r.Bytes) })
	case under != nil:
		key.module, key.offset = under.Module, under.Offset+r.Addr-under.Start
	default:
		key.module, key.offset = c.generated(r.Name, names), r.Addr
	}
	return c.mapping(key, r.Bytes)
}
