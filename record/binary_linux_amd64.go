package record

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sort"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/funcs"
	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/carry"
	"github.com/backtrail/backtrail/internal/ptrace"
	"github.com/backtrail/backtrail/perfdata"
)

const deletedSuffix = " (deleted)"

// A module is an ELF file that the program mapped. The recording carries those
// of its pages that run, and the symbols in them.
type module struct {
	id      uint32
	path    string
	file    *image.File
	image   *image.Module
	version fileVersion

	hasSequences bool // restartable ones

	pages   map[uint64][]byte // the carried ones, by file offset
	unnamed []uint64          // carried pages whose symbols are yet to be written
	names   carry.Functions
	loaded  chan struct{} // nil until a page runs; closed when the file is no longer needed
}

type fileID struct {
	major, minor uint32
	inode        uint64
}

// A fileVersion tells a file from an earlier one that had its inode.
type fileVersion struct {
	size              int64
	modified, changed unix.Timespec
}

func versionOf(stat *unix.Stat_t) fileVersion { return fileVersion{stat.Size, stat.Mtim, stat.Ctim} }

// moduleOf returns the module that m maps, or nil if that is no readable ELF file.
func (s *space) moduleOf(thread ptrace.Thread, m ptrace.Mapping) *module {
	if !strings.HasPrefix(m.Name, "/") {
		return nil
	}
	id := fileID{m.Major, m.Minor, m.Inode}
	path, deleted := strings.CutSuffix(m.Name, deletedSuffix)
	known := s.out.modules[id]
	if known != nil && known.path != path {
		known = nil
	}
	if known != nil && deleted {
		return known
	}
	source, version := s.locate(thread, m)
	if source == "" {
		return nil
	}
	if known != nil && known.version == version {
		return known
	}
	file, err := image.Open(source)
	if err != nil {
		return nil
	}
	if file.Format != image.FormatELF {
		file.Close()
		return nil
	}
	if known != nil && known.version.size == version.size && known.version.modified == version.modified &&
		file.BuildID != nil && bytes.Equal(file.BuildID, known.file.BuildID) {
		file.Close() // only its mode or links have changed
		known.version = version
		return known
	}
	s.out.moduleCount++
	added := &module{id: s.out.moduleCount, path: path, file: file, version: version, pages: map[uint64][]byte{}}
	added.hasSequences = slices.ContainsFunc(file.Sections, func(s image.Section) bool { return s.Name == "__rseq_cs" })
	added.image = image.NewModule(path, file.BuildID, func() (*image.File, error) { return file, nil })
	s.out.modules[id] = added
	s.out.write(s.pid, int(thread), &perfdata.Binary{ID: added.id, Layout: file.Layout(), File: file})
	return added
}

// locate returns a path that leads to the mapped file, whose own name may be
// gone, or be another file's by now.
func (s *space) locate(thread ptrace.Thread, m ptrace.Mapping) (string, fileVersion) {
	var stat unix.Stat_t
	isFile := func(path string) bool { return unix.Stat(path, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFREG }
	// Layered file systems show one file under two device numbers, and a few under two inodes.
	if isFile(m.Name) && (stat.Ino == m.Inode || s.startsLike(m)) {
		return m.Name, versionOf(&stat)
	}
	proc := fmt.Sprintf("/proc/%d/", thread)
	if path := proc + "root" + m.Name; isFile(path) && stat.Ino == m.Inode {
		return path, versionOf(&stat)
	}
	links, _ := filepath.Glob(proc + "fd/*")
	links = append(links, proc+"exe", fmt.Sprintf("%smap_files/%x-%x", proc, m.Start, m.End))
	for _, link := range links {
		if target, _ := os.Readlink(link); target == m.Name && isFile(link) && stat.Ino == m.Inode {
			return link, versionOf(&stat)
		}
	}
	return "", fileVersion{}
}

// startsLike reports whether the first page of m is that of the file with its name.
func (s *space) startsLike(m ptrace.Mapping) bool {
	file, err := image.Open(m.Name)
	if err != nil {
		return false
	}
	defer file.Close()
	stored, _ := file.Bytes(m.Offset, pageSize)
	return len(stored) > 0 && bytes.HasPrefix(s.read(make([]byte, pageSize), m.Start), stored)
}

// carry adds a page of m's file to the recording, and returns it, or nil if it
// cannot be read.
func (o *output) carry(m *module, offset uint64) []byte {
	if page, ok := m.pages[offset]; ok {
		return page
	}
	page, err := m.file.Bytes(offset, pageSize)
	if err != nil || len(page) == 0 {
		return nil
	}
	if m.loaded == nil {
		m.loaded = make(chan struct{})
		go m.load(o.writer == nil)
	}
	if o.writer != nil {
		o.write(0, 0, &perfdata.Text{Binary: m.id, FileOffset: offset, Bytes: page})
		if m.unnamed = append(m.unnamed, offset); len(m.unnamed) == 1 {
			o.unnamed = append(o.unnamed, m)
		}
	}
	if len(page) < pageSize {
		page = append(page, make([]byte, pageSize-len(page))...)
	}
	m.pages[offset] = page
	return page
}

// load reads what will be needed from the file, before that can change. A sink
// reads code from the file's cache.
func (m *module) load(code bool) {
	defer close(m.loaded)
	for _, segment := range m.file.Segments {
		if code && segment.Exec {
			_, _ = m.file.Bytes(segment.Offset, segment.Size) // the sink meets any error again
		}
	}
	funcs.Of(m.file).At(m.file.Base()) // no function is here, so it looks everywhere
}

// awaitLoad returns once the file may be overwritten.
func (m *module) awaitLoad() {
	if m != nil && m.loaded != nil {
		<-m.loaded
	}
}

// writeSymbols names the pages carried so far. It runs before trace is written,
// so that a recording has its names wherever it is cut.
func (o *output) writeSymbols() {
	for _, m := range o.unnamed {
		if symbols := m.takeSymbols(); symbols != nil {
			o.write(0, 0, symbols)
		}
	}
	o.unnamed = o.unnamed[:0]
	for names := range o.perfMaps {
		names.update()
	}
}

func (m *module) takeSymbols() *perfdata.Symbols {
	table := funcs.Of(m.file)
	for _, offset := range m.unnamed {
		if start, ok := m.file.AddrOf(offset); ok {
			for _, f := range table.Overlapping(start, start+pageSize) {
				m.names.Add(table, f)
			}
		}
	}
	m.unnamed = m.unnamed[:0]
	return m.names.Take(m.id)
}

// moduleWarnings lists the broken parts of the files whose symbols were carried.
func (o *output) moduleWarnings() (warnings []string) {
	for _, m := range o.modules {
		if o.writer != nil && m.loaded != nil {
			warnings = append(warnings, m.file.Warnings()...)
		}
	}
	sort.Strings(warnings)
	return warnings
}
