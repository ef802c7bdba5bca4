package cfi

import (
	"debug/elf"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/innards"
)

// unnamed stands for an .eh_frame that no section header describes.
const unnamed = "PT_GNU_EH_FRAME"

// Table is a file's call frame information. A look-up reads only the linker's
// index and one entry. It is safe for concurrent use.
type Table struct {
	file    *image.File
	arch    abi.Arch
	eh      func() *section // nil if there is none
	debug   func() (*section, error)
	entries func() []Entry
}

// Entry is the part of a table that describes one function, or one part of it: an FDE.
type Entry struct {
	Start, End uint64 // link addresses
	LSDA       uint64 // link address of the exception table, or 0

	common      *common
	program     []byte
	programAddr uint64
}

// Signal reports whether the entry is that of a signal trampoline. Such an entry
// often starts one byte before its code.
func (e Entry) Signal() bool { return e.common != nil && e.common.signal }

type tableKey struct{}

// Open returns the table of a file, which is empty if the file has none. Each
// file has one Table.
func Open(file *image.File) *Table {
	return innards.Memo(file, tableKey{}, func() *Table {
		t := &Table{file: file, arch: file.Machine.Arch()}
		t.eh, t.debug, t.entries = sync.OnceValue(t.openEH), sync.OnceValues(t.openDebug), sync.OnceValue(t.merge)
		return t
	})
}

func formatOf(arch abi.Arch) format { return format{arch.ByteOrder(), arch.WordSize()} }

func (t *Table) usable() bool { return t.arch != abi.UnknownArch && !innards.Of(t.file).Relocatable() }

func (t *Table) openEH() *section {
	if !t.usable() {
		return nil
	}
	s := &section{format: formatOf(t.arch)}
	header := t.file.Program(elf.PT_GNU_EH_FRAME)
	data, _ := t.file.Bytes(header.Offset, header.Size)
	frames, index := parseIndex(s.format, data, header.Addr)

	var place image.Segment
	if i := slices.IndexFunc(t.file.Sections, func(s image.Section) bool { return s.Name == ".eh_frame" }); i >= 0 {
		s.name, place = ".eh_frame", t.file.Sections[i].Segment
	} else {
		s.name = unnamed
		for _, segment := range t.file.Segments {
			if skip := frames - segment.Addr; frames != 0 && skip < segment.Size {
				place = image.Segment{Addr: frames, Offset: segment.Offset + skip, Size: segment.Size - skip}
			}
		}
	}
	s.addr, s.size = place.Addr, place.Size
	s.read = func(offset, size uint64) ([]byte, error) { return t.file.Bytes(place.Offset+offset, size) }
	if frames == s.addr {
		s.index = index
	}
	// objcopy leaves the program header, and perhaps the index, of a table that it removed.
	if s.name == unnamed {
		if _, err := s.common(0); err != nil {
			return nil
		}
	}
	return s
}

func (t *Table) openDebug() (*section, error) {
	if !t.usable() {
		return nil, nil
	}
	const name = ".debug_frame"
	data, _, err := t.file.SectionData(name)
	if len(data) == 0 {
		return nil, err
	}
	return &section{
		format: formatOf(t.arch), name: name, debug: true, size: uint64(len(data)),
		read: func(offset, size uint64) ([]byte, error) { return data[offset : offset+size], nil },
	}, nil
}

// Find returns the entry that covers a link address. One in .eh_frame wins over
// one in .debug_frame.
func (t *Table) Find(addr uint64) (Entry, bool) {
	if e, ok := t.eh().find(addr); ok {
		return e, true
	}
	debug, _ := t.debug()
	return debug.find(addr)
}

// Entries returns every readable entry that is not empty, sorted by address. The
// caller must not change the result.
func (t *Table) Entries() []Entry { return t.entries() }

func (t *Table) merge() []Entry {
	var list []Entry
	eh := t.eh()
	if eh != nil {
		list, _ = eh.all()
	}
	debug, _ := t.debug()
	if debug == nil {
		return list
	}
	list = slices.Clone(list)
	more, _ := debug.all()
	for _, e := range more {
		if _, covered := eh.find(e.Start); !covered {
			list = append(list, e)
		}
	}
	slices.SortStableFunc(list, compareEntries)
	return list
}

// Err says why Entries lacks some entries, or returns nil.
func (t *Table) Err() error {
	debug, err := t.debug()
	for _, s := range []*section{t.eh(), debug} {
		if s == nil {
			continue
		}
		if _, fault := s.all(); fault != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", t.file.Path, fault))
		}
	}
	return err
}

// Rows returns the rules of an entry, in order and covering it without gaps.
//
// A return address that is still in its register is given as IsReg. Where the
// stack pointer's location is Same, its value follows from the CFA. Expressions
// that only add to a register, or load from there, become IsReg and AtReg.
func (t *Table) Rows(e Entry) ([]Row, error) {
	var rows []Row
	if err := t.EachRow(e, func(row *Row) { rows = append(rows, *row) }); err != nil {
		return nil, err
	}
	return rows, nil
}

// EachRow is like Rows, but lends each row to visit in turn.
func (t *Table) EachRow(e Entry, visit func(*Row)) error {
	if e.common == nil {
		return errors.New("the entry is not from a table")
	}
	m := machine{arch: t.arch, common: e.common, end: e.End, visit: visit}
	if err := m.run(e); err != nil {
		return fmt.Errorf("%s: %s: the entry for %#x %w", t.file.Path, e.common.section.name, e.Start, err)
	}
	return nil
}
