package record

import (
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/internal/linux/ptrace"
	"github.com/backtrail/backtrail/internal/loaded"
)

// Code that is not writable can still change with no call that names its address: through
// the file that it maps, or through /proc/PID/mem. Each of those must be opened for writing
// first. From then on the code is compared with its translation as it runs, like writable code.

// writers holds the inodes of the files that have been opened for writing. Layered file
// systems show one file on two devices, and a false match only costs time.
type writers map[uint64]bool

// isVolatile reports whether the code of a mapping can change without our seeing it.
func (s *translator) isVolatile(t *softThread, m *mapping) bool {
	memory := t.memory
	switch {
	case memory.exposed, m.Perms[1] == 'w', m.Perms[3] == 's':
		return true
	case m.Inode == 0:
		return false
	case m.module == nil: // other files than binaries hold generated code, which anyone may be writing
		return true
	}
	written, known := memory.written[m.Inode]
	if !known {
		switch {
		case s.writers[m.Inode], strings.HasSuffix(m.Name, loaded.DeletedSuffix): // a memfd is open for writing from its start
			written = s.anyCanWrite(m.Inode)
		case s.options.PID != 0:
			written = memory.aliases(m.Inode)
		}
		if memory.written[m.Inode] = written; written {
			m.module.awaitLoad()
		}
	}
	return written
}

// anyCanWrite asks every process, since descriptors and mappings are inherited and passed on.
func (s *translator) anyCanWrite(inode uint64) bool {
	for m := range s.memories {
		if m.aliases(inode) {
			return true
		}
	}
	for p := range s.tree.Processes() {
		for thread := range p.Threads() {
			if canWrite(thread.ID, inode) {
				return true
			}
			break
		}
	}
	return false
}

// aliases reports whether a file is mapped so that stores can reach it, if only after mprotect.
func (m *softMemory) aliases(inode uint64) bool {
	maps, _ := m.space.view.Mappings()
	return slices.ContainsFunc(maps, func(m ptrace.Mapping) bool { return m.Inode == inode && m.Perms[3] == 's' })
}

// writableFiles returns the descriptors through which a process can write.
func writableFiles(id ptrace.Thread) (paths []string) {
	entries, _ := os.ReadDir(id.Path("fd"))
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && info.Mode()&0o200 != 0 {
			paths = append(paths, id.Path("fd/"+entry.Name()))
		}
	}
	return paths
}

func canWrite(id ptrace.Thread, inode uint64) bool {
	return slices.ContainsFunc(writableFiles(id), func(path string) bool {
		var stat unix.Stat_t
		return unix.Stat(path, &stat) == nil && stat.Ino == inode
	})
}

var memoryFile = regexp.MustCompile(`/(\d+)/(?:task/\d+/)?mem$`)

// noteWriter follows up on a descriptor, by its path in /proc, that a thread can write to.
func (s *translator) noteWriter(t *softThread, path string) {
	var stat unix.Stat_t
	if unix.Stat(path, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG {
		return
	}
	if stat.Size == 0 && stat.Mode&0o777 == 0o600 {
		name, _ := os.Readlink(path)
		if found := memoryFile.FindStringSubmatch(name); found != nil {
			pid, _ := strconv.Atoi(found[1])
			s.expose(t, pid)
			return
		}
	}
	s.writers[stat.Ino] = true
	for m := range s.memories {
		if written, known := m.written[stat.Ino]; !known || written {
			continue
		}
		m.written[stat.Ino] = true
		for _, mapping := range m.space.mappings {
			if mapping.Inode == stat.Ino {
				mapping.module.awaitLoad()
				m.cache.Invalidate(mapping.Start, mapping.End)
			}
		}
	}
}

// expose notes that a thread has opened the memory of the process that it knows as pid.
func (s *translator) expose(t *softThread, pid int) {
	status, _ := t.id.Status()
	for _, other := range s.threads {
		if m := other.memory; m != nil && m.cache != nil && !m.exposed && (int(other.id) == pid || status.Depth > 0) {
			m.exposed = true
			m.cache.Invalidate(0, vsyscallStart)
		}
	}
}

// recheckAll looks for what a process that we don't trace has changed. Threads may be running.
func (s *translator) recheckAll() {
	const share = 400 // of the time
	began := time.Now()
	if began.Before(s.recheckAt) {
		return
	}
	for m := range s.memories {
		for t := range m.threads {
			if t.errand == translated && !m.takenBack {
				m.cache.Recheck(guest{s, t})
				break
			}
		}
	}
	s.recheckAt = began.Add(share * time.Since(began))
}
