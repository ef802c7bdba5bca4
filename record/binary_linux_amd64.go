package record

import (
	"slices"
	"sort"

	"github.com/backtrail/backtrail/funcs"
	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/binary/match"
	"github.com/backtrail/backtrail/internal/carry"
	"github.com/backtrail/backtrail/internal/jitdump"
	"github.com/backtrail/backtrail/internal/linux/ptrace"
	"github.com/backtrail/backtrail/internal/loaded"
	"github.com/backtrail/backtrail/internal/regular"
	"github.com/backtrail/backtrail/perfdata"
)

// A module is an ELF file that the program mapped. The recording carries those
// of its pages that run, and the symbols in them.
type module struct {
	id    uint32
	path  string
	file  *image.File
	image *image.Module

	hasSequences bool // restartable ones

	pages   map[uint64][]byte // the carried ones, by file offset
	unnamed []uint64          // carried pages whose symbols are yet to be written
	names   carry.Functions
	loaded  chan struct{} // nil until a page runs; closed when the file is no longer needed
}

// moduleOf returns the module that m maps, or nil if that is no readable ELF file.
func (s *space) moduleOf(thread ptrace.Thread, m ptrace.Mapping) *module {
	if !loaded.MayBeFile(m.Name) || jitdump.IsLog(m.Name) {
		return nil
	}
	found, err := s.view.File(m)
	if err != nil || found.Format != image.FormatELF {
		return nil
	}
	if known := s.out.modules[found]; known != nil {
		return known
	}
	file, path := found.File, regular.Undeleted(m.Name)
	added := &module{id: uint32(len(s.out.modules) + 1), path: path, file: file, pages: map[uint64][]byte{}}
	added.hasSequences = slices.ContainsFunc(file.Sections, func(s image.Section) bool { return s.Name == "__rseq_cs" })
	added.image = image.NewModule(path, file.BuildID, func() (*image.File, error) { return file, nil })
	s.out.modules[found] = added
	s.out.write(s.pid, int(thread), &perfdata.Binary{ID: added.id, Layout: file.Layout(), File: file})
	return added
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
	match.FactsOf(m.file)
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
		names.Update()
	}
}

func (m *module) takeSymbols() *perfdata.Symbols {
	for _, offset := range m.unnamed {
		m.names.AddIn(m.file, offset, pageSize)
	}
	m.unnamed = m.unnamed[:0]
	return m.names.Take(m.id)
}

// moduleWarnings lists the broken parts of the files whose symbols were carried.
func (o *output) moduleWarnings() (warnings []string) {
	for found, m := range o.modules {
		if found.Rebuilt != nil && m.loaded != nil {
			warnings = append(warnings, found.Rebuilt.Error())
		}
		if o.writer != nil && m.loaded != nil {
			warnings = append(warnings, m.file.Warnings()...)
		}
	}
	sort.Strings(warnings)
	return warnings
}
