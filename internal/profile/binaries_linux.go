package profile

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/funcs"
	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/carry"
	"github.com/backtrail/backtrail/internal/loaded"
	"github.com/backtrail/backtrail/perfdata"
	"github.com/backtrail/backtrail/process"
	"github.com/backtrail/backtrail/trace"
)

const (
	anonymous = "//anon"
	vdso      = "[vdso]"
	deleted   = " (deleted)"

	// fileClockLag is how far a file's times may be behind the clock.
	fileClockLag = 10 * time.Millisecond
)

var errGone = errors.New("it was replaced or deleted before it could be read")

// A mappedFile is a program or library. The profile carries its layout, and the
// bounds and names of the functions that were sampled.
type mappedFile struct {
	id      uint32 // 0 if the file could not be read
	module  *image.Module
	names   carry.Functions
	sampled bool
}

// A fileKey tells one file from another: by build ID, or else by the rest.
type fileKey struct {
	path, buildID string
	inode         uint64
	changed       unix.Timespec
	is32Bit       bool // for the vDSO
}

type site struct {
	mapping *image.Mapping
	addr    uint64
}

// binaries holds the files that the programs have mapped.
type binaries struct {
	recorder *recorder
	byKey    map[fileKey]*mappedFile
	byModule map[*image.Module]*mappedFile
	pending  []*mappedFile
	count    uint32
	buildIDs []perfdata.BuildID
	recent   *[4096]site // sites that have been named
}

func newBinaries(r *recorder) binaries {
	return binaries{recorder: r, byKey: map[fileKey]*mappedFile{}, byModule: map[*image.Module]*mappedFile{}, recent: new([4096]site)}
}

func isFileName(name string) bool {
	return strings.HasPrefix(name, "/") && !slices.ContainsFunc([]string{anonymous, "/dev/zero", "/anon_hugepage", "/SYSV"},
		func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}

// mapping returns what a record maps, and links the record to its binary.
func (b *binaries) mapping(m *perfdata.Mmap) *image.Mapping {
	mapping := &image.Mapping{Start: m.Addr, End: m.Addr + m.Len, Offset: m.FileOffset}
	var f *mappedFile
	if isFileName(m.Filename) || m.Filename == vdso {
		f = b.fileOf(m)
	}
	if f == nil {
		mapping.Module = image.NewModule(m.Filename, nil, func() (*image.File, error) { return nil, trace.ErrGenerated })
		mapping.Offset = m.Addr
		return mapping
	}
	mapping.Module, m.Binary, m.BuildID = f.module, f.id, f.module.BuildID
	return mapping
}

// fileOf returns nil for shared memory that holds generated code.
func (b *binaries) fileOf(m *perfdata.Mmap) *mappedFile {
	key := fileKey{path: m.Filename, buildID: string(m.BuildID), inode: m.Inode}
	isThere := m.BuildID != nil // the finder checks that
	var stat unix.Stat_t
	switch {
	case m.Filename == vdso:
		key.is32Bit, m.FileOffset = m.Addr <= math.MaxUint32, 0
	case m.BuildID == nil && unix.Stat(m.Filename, &stat) == nil:
		key.changed = stat.Ctim
		isThere = stat.Ino == m.Inode && (m.Time == 0 || time.Unix(stat.Mtim.Unix()).Before(b.recorder.wallTime(m.Time)))
	}
	known := b.byKey[key]
	if known != nil && known.id != 0 {
		return known
	}
	file, err := openMapped(m, isThere)
	if err == nil && file.Format != image.FormatELF || err != nil && strings.HasPrefix(m.Filename, "/memfd:") && m.BuildID == nil {
		return nil
	}
	if err != nil && known != nil {
		return known
	}
	f, buildID := &mappedFile{}, m.BuildID
	if err == nil {
		b.count++
		f.id, buildID = b.count, file.BuildID
		b.recorder.write(&perfdata.Binary{ID: f.id, Layout: file.Layout()})
	}
	if buildID != nil {
		b.buildIDs = append(b.buildIDs, perfdata.BuildID{Filename: m.Filename, ID: buildID})
	}
	f.module = image.NewModule(m.Filename, buildID, func() (*image.File, error) { return file, err })
	b.byKey[key], b.byModule[f.module] = f, f
	return f
}

// openMapped opens a file by its name if that may still lead to it, or else
// through the process, which also has it if it is deleted or in a container.
func openMapped(m *perfdata.Mmap, isThere bool) (*image.File, error) {
	if isThere {
		if file, err := new(image.Finder).Find(m.Filename, m.BuildID); err == nil {
			return file, nil
		}
	}
	if m.Filename == vdso && m.Addr > math.MaxUint32 {
		if file, err := loaded.OwnVDSO(); err == nil {
			return file, nil
		}
	}
	p, err := process.Open(int(m.PID), process.Options{})
	if err != nil {
		if errors.Is(err, os.ErrPermission) {
			return nil, err
		}
		return nil, errGone
	}
	defer p.Close()
	space, _ := p.Space()
	live := space.Find(m.Addr)
	if live == nil || strings.TrimSuffix(live.Module.Path, deleted) != strings.TrimSuffix(m.Filename, deleted) {
		return nil, errGone
	}
	file, err := live.Module.File()
	if err == nil && !bytes.HasPrefix(file.BuildID, m.BuildID) {
		return nil, errGone
	}
	return file, err
}

// name has the function around addr written. It reports false for generated code.
func (b *binaries) name(m *image.Mapping, addr uint64) bool {
	slot := &b.recent[addr*0x9e3779b97f4a7c15>>52]
	if *slot == (site{m, addr}) {
		return true
	}
	f := b.byModule[m.Module]
	if f == nil {
		return false
	}
	*slot, f.sampled = site{m, addr}, true
	file, err := f.module.File()
	if err != nil {
		return true
	}
	table := funcs.Of(file)
	if function, ok := table.At(addr - m.Bias()); ok && f.names.Add(table, function) {
		b.pending = append(b.pending, f)
	}
	return true
}

func (b *binaries) writeNames() {
	for _, f := range b.pending {
		b.recorder.write(f.names.Take(f.id))
	}
	b.pending = b.pending[:0]
}

// warnings lists the sampled files that could not be read, and the broken parts of the others.
func (b *binaries) warnings() (warnings []string) {
	for _, f := range b.byModule {
		switch file, err := f.module.File(); {
		case !f.sampled:
		case err != nil:
			warnings = append(warnings, fmt.Sprintf("stacks end in %s: %v", f.module.Path, err))
		default:
			warnings = append(warnings, file.Warnings()...)
		}
	}
	slices.Sort(warnings)
	return slices.Compact(warnings)
}
