package record

import (
	"bytes"
	"maps"
	"os"
	"slices"
	"sort"
	"strings"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/ptrace"
	"github.com/backtrail/backtrail/perfdata"
)

const (
	pageSize = 4096
	vdsoName = "[vdso]"
	anonName = "//anon" // perf's name for anonymous memory
)

// A space keeps a decoder's view of one process's code true. It holds what the
// records so far make a decoder see, and writes more records when the process
// is about to run something else.
type space struct {
	out    *output
	pid    int
	memory *os.File

	mappings []mapping
	pages    map[uint64]*page // by address; only those that code has run in
}

// A mapping is one that the recording has announced.
type mapping struct {
	ptrace.Mapping
	since   uint64
	hasFile bool // a decoder can find its bytes under Name
}

// A page is what a decoder sees from a time on. bytes is nil if it sees nothing.
type page struct {
	bytes []byte
	since uint64
	name  string
}

func openSpace(out *output, pid int, thread ptrace.Thread) (*space, error) {
	memory, err := thread.OpenMemory()
	if err != nil {
		return nil, err
	}
	s := &space{out: out, pid: pid, memory: memory, pages: map[uint64]*page{}}
	s.refresh(thread)
	return s, nil
}

func (s *space) close() { _ = s.memory.Close() }

// read returns as much of buffer as it could fill.
func (s *space) read(buffer []byte, addr uint64) []byte {
	n, _ := s.memory.ReadAt(buffer, int64(addr))
	return buffer[:n]
}

// refresh announces new executable mappings. A process can hide them, by making
// itself undumpable; its new code is then saved like generated code.
func (s *space) refresh(thread ptrace.Thread) {
	current, err := thread.CodeMappings()
	if err != nil || len(current) == 0 {
		return
	}
	mappings := make([]mapping, 0, len(current))
	for _, m := range current {
		if m.Start >= vsyscallStart {
			continue
		}
		if old := s.find(m.Start); old != nil && old.includes(m) {
			m.Name = old.Name
			mappings = append(mappings, mapping{m, old.since, old.hasFile})
		} else {
			mappings = append(mappings, s.announce(thread, m))
		}
	}
	if !slices.Equal(mappings, s.mappings) {
		s.mappings = mappings
		maps.DeleteFunc(s.pages, func(addr uint64, _ *page) bool { return s.find(addr) == nil })
	}
}

func (s *space) find(addr uint64) *mapping {
	i := sort.Search(len(s.mappings), func(i int) bool { return addr < s.mappings[i].End })
	if i == len(s.mappings) || addr < s.mappings[i].Start {
		return nil
	}
	return &s.mappings[i]
}

// includes reports whether part, which starts inside m, is still a part of it.
func (m *mapping) includes(part ptrace.Mapping) bool {
	if part.End > m.End || part.Inode != m.Inode || part.Major != m.Major || part.Minor != m.Minor {
		return false
	}
	if m.Inode == 0 {
		return part.Name == m.Name
	}
	// A new file can get the inode of a deleted one.
	sameName := part.Name == m.Name || strings.HasSuffix(part.Name, " (deleted)")
	return sameName && part.Start-part.Offset == m.Start-m.Offset
}

func (m *mapping) name() string {
	if m.Name == "" {
		return anonName
	}
	return m.Name
}

func (s *space) announce(thread ptrace.Thread, live ptrace.Mapping) mapping {
	m := mapping{Mapping: live}
	record := &perfdata.Mmap{
		Addr: m.Start, Len: m.End - m.Start, FileOffset: m.Offset, Filename: m.name(),
		Major: m.Major, Minor: m.Minor, Inode: m.Inode,
		Prot: perfdata.ProtExec, Flags: perfdata.MapPrivate,
	}
	if m.Perms[0] == 'r' {
		record.Prot |= perfdata.ProtRead
	}
	if m.Perms[1] == 'w' {
		record.Prot |= perfdata.ProtWrite
	}
	if m.Perms[3] == 's' {
		record.Flags = perfdata.MapShared
	}
	if strings.HasPrefix(m.Name, "/") {
		if file, err := image.Open(m.Name); err == nil {
			m.hasFile, record.BuildID = file.Format == image.FormatELF, file.BuildID
			file.Close()
		}
	}
	m.since = s.out.write(s.pid, int(thread), record)
	maps.DeleteFunc(s.pages, func(addr uint64, _ *page) bool { return m.Start <= addr && addr < m.End })
	if m.Name == vdsoName {
		s.saveWhole(&m)
	}
	return m
}

func (s *space) saveWhole(m *mapping) {
	code := s.read(make([]byte, m.End-m.Start), m.Start)
	since := s.out.write(s.pid, s.pid, &perfdata.Code{Addr: m.Start, Name: m.Name, Bytes: code})
	for at := 0; at+pageSize <= len(code); at += pageSize {
		s.pages[m.Start+uint64(at)] = &page{code[at : at+pageSize], since, m.Name}
	}
}

// publish makes sure that a decoder sees code at addr, and returns the time from
// which it does.
func (s *space) publish(thread ptrace.Thread, addr uint64, code []byte) (since uint64) {
	for len(code) > 0 {
		start, offset := addr&^(pageSize-1), addr%pageSize
		part := code[:min(uint64(len(code)), pageSize-offset)]
		p := s.pages[start]
		if !p.holds(offset, part) {
			p = s.update(thread, start, offset, part)
		}
		since = max(since, p.since)
		addr, code = addr+uint64(len(part)), code[len(part):]
	}
	return since
}

func (p *page) holds(offset uint64, code []byte) bool {
	return p != nil && p.bytes != nil && bytes.HasPrefix(p.bytes[offset:], code)
}

func (s *space) update(thread ptrace.Thread, start, offset uint64, code []byte) *page {
	if s.pages[start] == nil {
		s.refresh(thread) // another thread may have mapped it just now
	}
	p := s.pages[start]
	if p == nil {
		p = s.loadPage(start)
		s.pages[start] = p
	}
	if p.holds(offset, code) {
		return p
	}
	live := make([]byte, pageSize)
	s.read(live, start)
	copy(live[offset:], code) // in case another thread has changed it again
	from, to := 0, pageSize
	if p.bytes != nil {
		for live[from] == p.bytes[from] {
			from++
		}
		for live[to-1] == p.bytes[to-1] {
			to--
		}
	}
	p.bytes = live
	p.since = s.out.write(s.pid, int(thread), &perfdata.Code{Addr: start + uint64(from), Name: p.name, Bytes: live[from:to]})
	return p
}

// loadPage returns what a decoder gets from the mapped file.
func (s *space) loadPage(start uint64) *page {
	m := s.find(start)
	if m == nil {
		return &page{name: anonName}
	}
	p := &page{since: m.since, name: m.name()}
	if !m.hasFile {
		return p
	}
	if file, err := image.Open(m.Name); err == nil {
		defer file.Close()
		if offset := m.Offset + start - m.Start; offset < file.Size() {
			if data, err := file.Bytes(offset, min(pageSize, file.Size()-offset)); err == nil {
				p.bytes = make([]byte, pageSize)
				copy(p.bytes, data)
			}
		}
	}
	return p
}
