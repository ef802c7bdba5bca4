package hardware

import (
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/linux/mapped"
	"github.com/backtrail/backtrail/internal/loaded"
	"github.com/backtrail/backtrail/internal/perfevent"
	"github.com/backtrail/backtrail/perfdata"
)

// maxCarried bounds the code that is copied from one mapping.
const maxCarried = 256 << 20

// binaries makes sure that the recording has the code that was mapped.
type binaries struct {
	files    mapped.Files
	carried  []*carriedFile
	byFile   map[*mapped.File]*carriedFile
	carrier  carrier
	lastID   uint32
	buildIDs []perfdata.BuildID
	listed   map[fileKey]bool // in buildIDs
}

// A fileKey has what the kernel says of a file: a build ID or else an inode.
type fileKey struct {
	path, buildID string
	inode         uint64
}

func (b *binaries) newID() uint32 {
	b.lastID++
	return b.lastID
}

func keyOf(m *perfdata.Mmap) fileKey { return fileKey{m.Filename, string(m.BuildID), m.Inode} }

// identify ties a mapping to the binary that the recording carries for it. If there
// is none, it returns the code from memory, if that can be had.
func (o *output) identify(m *perfdata.Mmap) []byte {
	if m.Filename == loaded.VDSO {
		if m.FileOffset = 0; m.Addr > math.MaxUint32 { // all 64-bit processes have the same
			return ownVDSO()
		}
		return readCode(m)
	}
	if !loaded.MayBeFile(m.Filename) {
		return nil
	}
	b := &o.binaries
	defer b.list(m)
	event := perfevent.MappedBy(m)
	if m.Time != 0 && o.clock.Valid {
		event.Time = time.Now().Add(time.Duration(m.Time - o.clock.Time(o.host.counter())))
	}
	file, err := b.files.OfEvent(event)
	if err != nil || file.Format != image.FormatELF {
		if m.Flags&perfdata.MapShared != 0 {
			return nil // it may be a JIT compiler's, and still empty
		}
		code := readCode(m)
		if code == nil && err != nil {
			o.warn("the recording lacks the code of %s: %v", m.Filename, err)
		}
		return code
	}
	f := b.byFile[file]
	if f == nil {
		f = &carriedFile{File: file, id: b.newID()}
		b.byFile[file], b.carried = f, append(b.carried, f)
		o.write(&perfdata.Binary{ID: f.id, Layout: file.Layout()})
	}
	b.carrier.add(f, m.FileOffset, m.Len)
	m.Binary, m.BuildID = f.id, file.BuildID
	return nil
}

// list adds a mapping's build ID to those by which perf finds files.
func (b *binaries) list(m *perfdata.Mmap) {
	if key := (fileKey{path: m.Filename, buildID: string(m.BuildID)}); m.BuildID != nil && !b.listed[key] {
		b.listed[key], b.buildIDs = true, append(b.buildIDs, perfdata.BuildID{Filename: m.Filename, ID: m.BuildID})
	}
}

func isStillMapped(m *perfdata.Mmap) bool {
	return slices.ContainsFunc(codeOf(int(m.PID)), func(now *perfdata.Mmap) bool {
		return now.Addr < m.Addr+m.Len && m.Addr < now.Addr+now.Len && strings.HasPrefix(now.Filename, m.Filename)
	})
}

// readCode copies a mapping from its process, if that still has it and lets us.
func readCode(m *perfdata.Mmap) []byte {
	if m.Len > maxCarried || !isStillMapped(m) {
		return nil
	}
	p, err := new(mapped.Files).Open(int(m.PID))
	if err != nil {
		return nil
	}
	defer p.Close()
	code := make([]byte, m.Len)
	if n, _ := p.ReadMemory(code, m.Addr); n > 0 {
		return code[:n]
	}
	return nil
}

var ownVDSO = sync.OnceValue(func() []byte {
	for _, m := range codeOf(os.Getpid()) {
		if m.Filename == loaded.VDSO {
			return readCode(m)
		}
	}
	return nil
})

// codeOf returns records for the executable mappings that a process has now.
func codeOf(pid int) (records []*perfdata.Mmap) {
	for _, m := range new(mapped.Files).CodeOf(pid) {
		records = append(records, perfevent.MmapOf(perfdata.Header{PID: int32(pid), TID: int32(pid), CPU: -1}, m))
	}
	return records
}

// filesOf lists the binaries of a running process, its program first.
func filesOf(pid int) (paths []string) {
	if program, err := os.Readlink(fmt.Sprintf("/proc/%d/exe", pid)); err == nil {
		paths = append(paths, program)
	}
	for _, m := range codeOf(pid) {
		if loaded.MayBeFile(m.Filename) && !slices.Contains(paths, m.Filename) {
			paths = append(paths, m.Filename)
		}
	}
	return paths
}
