package hardware

import (
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/backtrail/backtrail/internal/linux/mapped"
	"github.com/backtrail/backtrail/internal/loaded"
	"github.com/backtrail/backtrail/internal/perfevent"
	"github.com/backtrail/backtrail/perfdata"
)

// maxCarried bounds the code that is copied from one mapping.
const maxCarried = 256 << 20

// binaries makes sure that a decoder can find the code that was mapped.
type binaries struct {
	files    mapped.Files
	known    map[fileKey]*mappedFile
	buildIDs []perfdata.BuildID
}

// A fileKey has what the kernel says of a file: a build ID or else an inode.
type fileKey struct {
	path, buildID string
	inode         uint64
}

type mappedFile struct {
	buildID []byte
	isThere bool // its path leads to it
}

func keyOf(m *perfdata.Mmap) fileKey { return fileKey{m.Filename, string(m.BuildID), m.Inode} }

// identify adds the build ID to a mapping. It returns the code if no file will have it.
func (b *binaries) identify(m *perfdata.Mmap) []byte {
	if m.Filename == loaded.VDSO {
		if m.FileOffset = 0; m.Addr > math.MaxUint32 { // all 64-bit processes have the same
			return ownVDSO()
		}
		return readCode(m)
	}
	if !loaded.MayBeFile(m.Filename) {
		return nil
	}
	key := keyOf(m)
	if b.known[key] == nil {
		found := &mappedFile{buildID: m.BuildID}
		if file, err := b.files.OfEvent(perfevent.MappedBy(m)); err == nil {
			found.buildID, found.isThere = file.BuildID, file.Path == m.Filename && file.Rebuilt == nil
		}
		if b.known[key] = found; found.buildID != nil {
			b.buildIDs = append(b.buildIDs, perfdata.BuildID{Filename: m.Filename, ID: found.buildID})
		}
	}
	found := b.known[key]
	// Shared memory may be a JIT compiler's, and still empty.
	if m.BuildID = found.buildID; found.isThere || m.Flags&perfdata.MapShared != 0 {
		return nil
	}
	return readCode(m)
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
