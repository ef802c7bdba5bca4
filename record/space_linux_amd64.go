package record

import (
	"bytes"
	"maps"
	"os"
	"slices"
	"sort"
	"strings"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/jitdump"
	"github.com/backtrail/backtrail/internal/linux/mapped"
	"github.com/backtrail/backtrail/internal/linux/ptrace"
	"github.com/backtrail/backtrail/internal/loaded"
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
	view   *mapped.Process

	mappings []mapping
	pages    map[uint64]*page // by address; only those that code has run in
	names    *mapped.Names
	scratch  [pageSize]byte
	imaged   *image.Space // the mappings for the unwinder, or nil until it needs them

	// hidden, if set, picks out the mappings that are the recorder's own.
	hidden func(start uint64) bool
}

// A mapping is one that the recording has announced.
type mapping struct {
	ptrace.Mapping
	since  uint64
	module *module // nil unless it maps an ELF file
	// displaces says that it took the place of a file's code, of which it may yet become a copy.
	displaces bool
}

// A page is what a decoder sees from a time on. bytes is nil if it sees nothing.
type page struct {
	bytes     []byte // replaced, never changed
	since     uint64
	name      string
	generated bool // the bytes are not the file's
}

func openSpace(out *output, pid int, thread ptrace.Thread) (*space, error) {
	memory, err := thread.OpenMemory()
	if err != nil {
		return nil, err
	}
	view, err := out.files.Open(pid)
	if err != nil {
		_ = memory.Close()
		return nil, err
	}
	s := &space{out: out, pid: pid, memory: memory, view: view, pages: map[uint64]*page{}, names: out.followNames(pid)}
	s.refresh(thread)
	return s, nil
}

// close is due when the process ends or calls exec.
func (s *space) close() {
	_, _ = s.memory.Close(), s.view.Close()
	s.names.Close()
	delete(s.out.perfMaps, s.names)
	for _, m := range s.mappings {
		m.module.awaitLoad()
	}
}

// read returns as much of buffer as it could fill.
func (s *space) read(buffer []byte, addr uint64) []byte {
	n, _ := s.memory.ReadAt(buffer, int64(addr))
	return buffer[:n]
}

// refresh announces new executable mappings.
func (s *space) refresh(thread ptrace.Thread) {
	current, err := s.view.CodeMappings(s.hidden)
	if err != nil || len(current) == 0 {
		return
	}
	mappings := make([]mapping, 0, len(current))
	for _, m := range current {
		if m.Start < vsyscallStart {
			mappings = append(mappings, s.reconcile(thread, m))
		}
	}
	if !slices.Equal(mappings, s.mappings) {
		for _, old := range s.mappings {
			if !slices.ContainsFunc(mappings, func(m mapping) bool { return m.module == old.module }) {
				old.module.awaitLoad()
			}
		}
		s.mappings, s.imaged = mappings, nil
		maps.DeleteFunc(s.pages, func(addr uint64, _ *page) bool { return s.find(addr) == nil })
	}
}

// reconcile announces the parts of a mapping that are new. The kernel merges
// neighbours, and announcing all of it would hide the code saved for the old part.
func (s *space) reconcile(thread ptrace.Thread, live ptrace.Mapping) mapping {
	m := mapping{Mapping: live}
	var kept []mapping
	for _, old := range s.mappings[s.search(live.Start):] {
		if old.Start >= live.End {
			break
		}
		if old.sameAs(live) {
			kept = append(kept, old)
			m.Name, m.module, m.since = old.Name, old.module, max(m.since, old.since)
			m.displaces = m.displaces || old.displaces
		} else if old.module != nil && live.Perms[1] == 'w' {
			m.displaces = true
		}
	}
	if len(kept) == 0 {
		m.module = s.moduleOf(thread, live)
	}
	next := m.Start
	for _, old := range kept {
		s.announce(thread, &m, next, old.Start)
		next = old.End
	}
	s.announce(thread, &m, next, m.End)
	return m
}

// search returns the index of the first mapping that ends after addr.
func (s *space) search(addr uint64) int {
	return sort.Search(len(s.mappings), func(i int) bool { return addr < s.mappings[i].End })
}

func (s *space) find(addr uint64) *mapping {
	i := s.search(addr)
	if i == len(s.mappings) || addr < s.mappings[i].Start {
		return nil
	}
	return &s.mappings[i]
}

// sameAs reports whether m and live map the same thing where they overlap.
func (m *mapping) sameAs(live ptrace.Mapping) bool {
	if live.Inode != m.Inode || live.Major != m.Major || live.Minor != m.Minor {
		return false
	}
	if m.Inode == 0 {
		return live.Name == m.Name
	}
	// A new file can get the inode of a deleted one.
	sameName := live.Name == m.Name || strings.HasSuffix(live.Name, loaded.DeletedSuffix)
	return sameName && live.Start-live.Offset == m.Start-m.Offset
}

func (m *mapping) name() string {
	if m.Name == "" {
		return anonName
	}
	return m.Name
}

// announce records the part of m from start to end, if that is not empty.
func (s *space) announce(thread ptrace.Thread, m *mapping, start, end uint64) {
	if start >= end {
		return
	}
	record := &perfdata.Mmap{
		Addr: start, Len: end - start, FileOffset: m.Offset + start - m.Start, Filename: m.name(),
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
	if m.module != nil {
		record.Binary, record.BuildID = m.module.id, m.module.file.BuildID
	}
	m.since = s.out.write(s.pid, int(thread), record)
	maps.DeleteFunc(s.pages, func(addr uint64, _ *page) bool { return start <= addr && addr < end })
	if m.Name == vdsoName {
		s.saveWhole(m)
	} else if jitdump.IsLog(m.Name) {
		s.names.AddLog(s.view, start, record.Time)
	}
}

func (s *space) saveWhole(m *mapping) {
	code := s.read(make([]byte, m.End-m.Start), m.Start)
	since := s.out.write(s.pid, s.pid, &perfdata.Code{Addr: m.Start, Name: m.Name, Bytes: code})
	for at := 0; at+pageSize <= len(code); at += pageSize {
		s.pages[m.Start+uint64(at)] = &page{bytes: code[at : at+pageSize], since: since, name: m.Name}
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
	p := s.pageAt(start)
	if !p.holds(offset, code) {
		live := make([]byte, pageSize)
		s.read(live, start)
		copy(live[offset:], code) // in case another thread has changed it again
		s.overlay(thread, p, start, live)
	}
	return p
}

// snapshot makes sure that a decoder sees the page at start as it is now, and
// returns its bytes, which never change, or nil if it is unreadable. generated
// says that they lie over the mapping, so that a decoder sees them only after
// the next PSB or TIP.PGE.
func (s *space) snapshot(thread ptrace.Thread, start uint64) (code []byte, generated bool) {
	live := s.read(s.scratch[:], start)
	if len(live) < pageSize {
		return nil, false
	}
	if m := s.find(start); s.pages[start] == nil && (m == nil || m.displaces) {
		s.refresh(thread)
	}
	p := s.pageAt(start)
	if !bytes.Equal(p.bytes, live) {
		s.overlay(thread, p, start, bytes.Clone(live))
	}
	return p.bytes, p.generated
}

// overlay records the span in which live differs from p.
func (s *space) overlay(thread ptrace.Thread, p *page, start uint64, live []byte) {
	from, to := 0, pageSize
	if p.bytes != nil {
		for live[from] == p.bytes[from] {
			from++
		}
		for live[to-1] == p.bytes[to-1] {
			to--
		}
	}
	p.bytes, p.generated = live, true
	p.since = s.out.write(s.pid, int(thread), &perfdata.Code{Addr: start + uint64(from), Name: p.name, Bytes: live[from:to]})
	s.names.Use()
	s.out.perfMaps[s.names] = struct{}{}
}

// pageAt returns what a decoder sees at start. At first that is the mapped
// file's page, which the recording then carries.
func (s *space) pageAt(start uint64) *page {
	if p := s.pages[start]; p != nil {
		return p
	}
	p := &page{name: anonName}
	if m := s.find(start); m != nil {
		p.since, p.name = m.since, m.name()
		if m.module != nil {
			p.bytes = s.out.carry(m.module, m.Offset+start-m.Start)
		}
	}
	s.pages[start] = p
	return p
}
