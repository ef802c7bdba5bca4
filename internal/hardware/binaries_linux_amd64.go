package hardware

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/loaded"
	"github.com/backtrail/backtrail/internal/ptrace"
	"github.com/backtrail/backtrail/perfdata"
)

// maxCarried bounds the code that is copied from one mapping.
const maxCarried = 256 << 20

// binaries makes sure that a decoder can find the code that was mapped.
type binaries struct {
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

func isFile(name string) bool {
	isMemory := func(prefix string) bool { return strings.HasPrefix(name, prefix) }
	return strings.HasPrefix(name, "/") && !slices.ContainsFunc([]string{loaded.Anonymous, "/dev/zero", "/anon_hugepage", "/SYSV"}, isMemory)
}

// identify adds the build ID to a mapping. It returns the code if no file will have it.
func (b *binaries) identify(m *perfdata.Mmap) []byte {
	if m.Filename == loaded.VDSO {
		if m.FileOffset = 0; m.Addr > math.MaxUint32 { // all 64-bit processes have the same
			return ownVDSO()
		}
		return readCode(m)
	}
	if !isFile(m.Filename) {
		return nil
	}
	key := keyOf(m)
	if b.known[key] == nil {
		found := &mappedFile{buildID: m.BuildID}
		if file := openMapped(m, m.Filename); file != nil {
			found.buildID, found.isThere = file.BuildID, true
			file.Close()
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

// openMapped returns the file that was mapped if it is at one of the paths, or nil.
func openMapped(m *perfdata.Mmap, paths ...string) *image.File {
	for _, path := range paths {
		var stat unix.Stat_t
		if unix.Stat(path, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG || m.BuildID == nil && stat.Ino != m.Inode {
			continue
		}
		if file, err := image.Open(path); err == nil && bytes.HasPrefix(file.BuildID, m.BuildID) {
			return file
		} else if err == nil {
			file.Close()
		}
	}
	return nil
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
	memory, err := os.Open(fmt.Sprintf("/proc/%d/mem", m.TID))
	if err != nil {
		return nil
	}
	defer memory.Close()
	if code, _ := io.ReadAll(io.NewSectionReader(memory, int64(m.Addr), int64(m.Len))); len(code) > 0 {
		return code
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
	threads, _ := ptrace.Thread(pid).Siblings()
	for _, thread := range threads {
		maps, _ := thread.CodeMappings()
		for _, m := range maps {
			flags := uint32(perfdata.MapPrivate)
			if strings.HasSuffix(m.Perms, "s") {
				flags = perfdata.MapShared
			}
			records = append(records, &perfdata.Mmap{
				Header: perfdata.Header{PID: int32(pid), TID: int32(thread), CPU: -1},
				Addr:   m.Start, Len: m.End - m.Start, FileOffset: m.Offset, Prot: perfdata.ProtRead | perfdata.ProtExec, Flags: flags,
				Major: m.Major, Minor: m.Minor, Inode: m.Inode, Filename: cmp.Or(m.Name, loaded.Anonymous),
			})
		}
		if records != nil { // a thread that has ended shows none
			break
		}
	}
	return records
}

// filesOf lists the binaries of a running process, its program first.
func filesOf(pid int) (paths []string) {
	if program, err := os.Readlink(fmt.Sprintf("/proc/%d/exe", pid)); err == nil {
		paths = append(paths, program)
	}
	for _, m := range codeOf(pid) {
		if isFile(m.Filename) && !slices.Contains(paths, m.Filename) {
			paths = append(paths, m.Filename)
		}
	}
	return paths
}
