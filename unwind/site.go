package unwind

import (
	"strings"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/jitdump"
	"github.com/backtrail/backtrail/internal/loaded"
)

// site is what is known of a frame's PC.
type site struct {
	// What a quick step reads comes first.
	pc          uint64
	at          uint64 // inside the current instruction
	stamp       uint64 // equals the cache's if the site is in the current space
	mapping     *image.Mapping
	quick       *rule  // the first of ways, if it is plain
	start       uint64 // of the function, or else pc
	callee      uint64 // the start of a function that the call before pc leads to
	anyCallee   bool
	returnable  bool // a return address can have this value
	confirmed   bool // the first of ways needs no backing from the caller's call
	interrupted bool
	quickMethod Method

	call   flow        // the call before pc, if it is known
	file   *image.File // nil unless it holds code for this machine
	bias   uint64
	walk   uint64 // if not 0, the site depends on memory, and holds only for this walk
	stage  stage
	ways   []way
	ending End // if there is no caller to find
}

const (
	frontBits = 13
	maxSites  = 1 << 19
)

// siteCache finds sites by address alone in front, and by mapping behind that,
// so that processes and versions of a space share the work.
type siteCache struct {
	front *[1 << frontBits]*site
	all   map[siteKey]*site
	stamp uint64
	walk  uint64
}

type siteKey struct {
	mapping     *image.Mapping
	pc          uint64
	interrupted bool
}

var noSite site

func slot(pc uint64) uint64 { return pc * 0x9e3779b97f4a7c15 >> (64 - frontBits) }

func (c *siteCache) expire() { c.stamp++ }

// reset empties the caches.
func (u *Unwinder) reset() {
	u.sites.front, u.sites.all = new([1 << frontBits]*site), map[siteKey]*site{}
	for i := range u.sites.front {
		u.sites.front[i] = &noSite
	}
	u.rules = ruleCache{map[string]*rule{}, map[functionKey]rows{}, map[functionKey]*reach{}}
}

func (u *Unwinder) site(pc uint64, interrupted bool) *site {
	c := &u.sites
	if c.front == nil || len(c.all) >= maxSites {
		u.reset()
	}
	index := slot(pc)
	if interrupted {
		index ^= 1
	}
	s := c.front[index]
	same := s.pc == pc && s.interrupted == interrupted && s != &noSite
	if same && s.stamp == c.stamp {
		return s
	}
	key := siteKey{u.space.Find(pc), pc, interrupted}
	if !interrupted && (key.mapping == nil || key.mapping.Start == pc) {
		if before := u.space.Find(pc - 1); before != nil {
			key.mapping = before // a call may end its mapping
		}
	}
	if !same || s.mapping != key.mapping {
		s = c.all[key]
	}
	if s == nil || s.walk != 0 && s.walk != c.walk {
		s = u.newSite(key)
		c.all[key] = s
	}
	if c.front[index] = s; s.walk == 0 {
		s.stamp = c.stamp
	}
	return s
}

func (u *Unwinder) newSite(key siteKey) *site {
	s := &site{pc: key.pc, at: key.pc, start: key.pc, mapping: key.mapping, interrupted: key.interrupted}
	if s.file = u.fileOf(s.mapping); s.file != nil {
		s.bias = s.mapping.Bias()
	} else {
		s.walk = u.sites.walk
	}
	if !s.interrupted {
		u.examineReturn(s)
	}
	return s
}

func (u *Unwinder) fileOf(m *image.Mapping) *image.File {
	if m == nil || isLogged(m) {
		return nil
	}
	if file, err := m.Module.File(); err == nil && file.Machine.Arch() == u.target.arch && file.Size() > 0 {
		return file
	}
	return nil
}

// isLogged reports whether code comes from a JIT compiler's log. Its functions
// lie there at other distances than they ran at, so it is no binary to analyse.
func isLogged(m *image.Mapping) bool {
	return jitdump.IsLog(m.Module.Path) || jitdump.IsInjected(m.Module.Path)
}

// inCode reports whether s is in a part of its file that holds instructions.
func (s *site) inCode(addr uint64) bool {
	for _, segment := range s.file.Segments {
		if segment.Exec && addr-s.bias-segment.Addr < segment.Size {
			return true
		}
	}
	return false
}

// generated reports whether s is in code that the program made, as opposed to
// code from a file, even a missing one.
func (s *site) generated() bool {
	if s.file != nil || s.mapping == nil {
		return false
	}
	path := s.mapping.Module.Path
	return loaded.IsMemory(path) || strings.HasPrefix(path, "/tmp/perf-") || isLogged(s.mapping) || !strings.Contains(path, "/") && path != "[vdso]"
}

// maxCode bounds one read of the code around a site.
const maxCode = 64

// code returns up to size bytes at an address near s, which last until the next
// call. Files come before memory, which may hold breakpoints.
func (u *Unwinder) code(s *site, addr, size uint64) []byte {
	if s.file != nil {
		data, _ := s.file.BytesAt(addr-s.bias, size)
		return data
	}
	if data := u.memory.peek(u.scratch[:min(size, maxCode)], addr); len(data) > 0 || s.mapping == nil {
		return data
	}
	data, _ := s.mapping.Code()
	data = data[min(addr-s.mapping.Start, uint64(len(data))):]
	return data[:min(size, uint64(len(data)))]
}

// codeBefore returns up to size bytes that end at addr.
func (u *Unwinder) codeBefore(s *site, addr, size uint64) []byte {
	if s.mapping != nil && addr >= s.mapping.Start {
		size = min(size, addr-s.mapping.Start)
	}
	if data := u.code(s, addr-size, size); uint64(len(data)) == size {
		return data
	}
	return nil
}
