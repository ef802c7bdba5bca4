package profile

import (
	"fmt"
	"math"
	"slices"

	"github.com/backtrail/backtrail/funcs"
	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/carry"
	"github.com/backtrail/backtrail/internal/jitdump"
	"github.com/backtrail/backtrail/internal/linux/mapped"
	"github.com/backtrail/backtrail/internal/loaded"
	"github.com/backtrail/backtrail/internal/perfevent"
	"github.com/backtrail/backtrail/perfdata"
	"github.com/backtrail/backtrail/trace"
)

const pageSize = 4096

// A mappedFile is a program or library. The profile carries its layout, and the
// bounds and names of the functions that were sampled.
type mappedFile struct {
	id      uint32 // 0 if the file could not be read
	module  *image.Module
	names   carry.Functions
	sampled bool
	rebuilt error
	// pages holds the offsets of the carried code of a file that has no build ID.
	pages map[uint64]bool
}

// A missingKey tells apart the mappings that have no file of their own.
type missingKey struct {
	path, buildID string
	inode         uint64
	is32Bit       bool // for the vDSO
}

type site struct {
	mapping *image.Mapping
	addr    uint64
}

// binaries holds the files that the programs have mapped.
type binaries struct {
	recorder *recorder
	files    mapped.Files
	byFile   map[*mapped.File]*mappedFile
	byKey    map[missingKey]*mappedFile
	byModule map[*image.Module]*mappedFile
	pending  []*mappedFile
	count    uint32
	buildIDs []perfdata.BuildID
	recent   *[4096]site // sites that have been named
}

func newBinaries(r *recorder) binaries {
	return binaries{
		recorder: r, recent: new([4096]site),
		byFile: map[*mapped.File]*mappedFile{}, byKey: map[missingKey]*mappedFile{}, byModule: map[*image.Module]*mappedFile{},
	}
}

// mapping returns what a record maps, and links the record to its binary.
func (b *binaries) mapping(m *perfdata.Mmap, p *program) *image.Mapping {
	mapping := &image.Mapping{Start: m.Addr, End: m.Addr + m.Len, Offset: m.FileOffset}
	var f *mappedFile
	if m.Filename == loaded.VDSO {
		f = b.vdsoOf(m)
	} else if loaded.MayBeFile(m.Filename) && !jitdump.IsLog(m.Filename) {
		f = b.fileOf(m, p)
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
func (b *binaries) fileOf(m *perfdata.Mmap, p *program) *mappedFile {
	event := perfevent.MappedBy(m)
	if event.Parent = int(p.parent); m.Time != 0 {
		event.Time = b.recorder.wallTime(m.Time)
	}
	found, err := b.files.OfEvent(event)
	switch key := (missingKey{path: m.Filename, buildID: string(m.BuildID), inode: m.Inode}); {
	case err == nil && found.Format != image.FormatELF, err != nil && loaded.IsMemory(m.Filename) && m.BuildID == nil:
		return nil
	case err != nil:
		if b.byKey[key] == nil {
			b.byKey[key] = b.add(m, nil, err)
		}
		return b.byKey[key]
	case b.byFile[found] == nil:
		b.byFile[found] = b.add(m, found.File, nil)
		b.byFile[found].rebuilt = found.Rebuilt
	}
	return b.byFile[found]
}

func (b *binaries) vdsoOf(m *perfdata.Mmap) *mappedFile {
	key := missingKey{path: m.Filename, is32Bit: m.Addr <= math.MaxUint32}
	m.FileOffset = 0
	known := b.byKey[key]
	if known != nil && known.id != 0 {
		return known
	}
	file, err := loaded.OwnVDSO()
	if key.is32Bit || err != nil {
		file, err = loaded.MapVDSO(liveMemory(m.PID), m.Addr, m.Addr+m.Len).Module.File()
	}
	if err == nil || known == nil {
		b.byKey[key] = b.add(m, file, err)
	}
	return b.byKey[key]
}

// add takes in the file of a mapping, or the reason that there is none.
func (b *binaries) add(m *perfdata.Mmap, file *image.File, err error) *mappedFile {
	f, buildID := &mappedFile{pages: map[uint64]bool{}}, m.BuildID
	if err == nil {
		b.count++
		f.id, buildID = b.count, file.BuildID
		b.recorder.write(&perfdata.Binary{ID: f.id, Layout: file.Layout()})
	}
	if buildID != nil {
		b.buildIDs = append(b.buildIDs, perfdata.BuildID{Filename: m.Filename, ID: buildID})
	}
	f.module = image.NewModule(m.Filename, buildID, func() (*image.File, error) { return file, err })
	b.byModule[f.module] = f
	return f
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
	// Without a build ID, only its code can show a report that a file is still this one.
	if offset := (addr - m.Start + m.Offset) &^ (pageSize - 1); file.BuildID == nil && !f.pages[offset] {
		f.pages[offset] = true
		if page, _ := file.Bytes(offset, pageSize); len(page) > 0 {
			b.recorder.write(&perfdata.Text{Binary: f.id, FileOffset: offset, Bytes: page})
		}
	}
	if function, ok := funcs.Of(file).At(addr - m.Bias()); ok && f.names.Add(file, function) {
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
		case f.rebuilt != nil:
			warnings = append(warnings, f.rebuilt.Error())
		default:
			warnings = append(warnings, file.Warnings()...)
		}
	}
	slices.Sort(warnings)
	return slices.Compact(warnings)
}
