package image

import (
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"sort"
)

// Bounds on what headers may make us read.
const (
	maxSections  = 1 << 20
	maxCodeParts = 64
)

// elfFile holds an ELF file's headers. debug/elf is no use here: it refuses a
// whole file for one bad section header, and copies every symbol name.
type elfFile struct {
	src      *source
	order    binary.ByteOrder
	wordSize uint64
	kind     elf.Type
	machine  elf.Machine
	progs    []elf.ProgHeader
	code     []elf.ProgHeader // the executable ones of progs
	sections []elf.SectionHeader
	loaded   []Segment // where the bytes of each address are, sorted

	sectionsEnd uint64 // where the header says that the section headers end, or 0
}

// fields reads the consecutive fields of a record that is known to be whole.
type fields struct {
	*elfFile
	rest []byte
}

func (r *fields) take(n uint64) []byte {
	field := r.rest[:n]
	r.rest = r.rest[n:]
	return field
}

func (r *fields) u16() uint64  { return uint64(r.order.Uint16(r.take(2))) }
func (r *fields) u32() uint32  { return r.order.Uint32(r.take(4)) }
func (r *fields) next() uint64 { return r.word(r.take(r.wordSize)) }

func (e *elfFile) word(b []byte) uint64 {
	if e.wordSize == 8 {
		return e.order.Uint64(b)
	}
	return uint64(e.order.Uint32(b))
}

// byClass picks the value for this file's word size.
func (e *elfFile) byClass(for32, for64 uint64) uint64 {
	if e.wordSize == 8 {
		return for64
	}
	return for32
}

func newELFFile(src *source, head []byte) (*elfFile, error) {
	if len(head) < elf.EI_NIDENT {
		return nil, errors.New("the ELF header is cut short")
	}
	e := &elfFile{src: src}
	switch class := elf.Class(head[elf.EI_CLASS]); class {
	case elf.ELFCLASS32:
		e.wordSize = 4
	case elf.ELFCLASS64:
		e.wordSize = 8
	default:
		return nil, fmt.Errorf("unknown ELF class %d", class)
	}
	switch order := elf.Data(head[elf.EI_DATA]); order {
	case elf.ELFDATA2LSB:
		e.order = binary.LittleEndian
	case elf.ELFDATA2MSB:
		e.order = binary.BigEndian
	default:
		return nil, fmt.Errorf("unknown ELF byte order %d", order)
	}
	if uint64(len(head)) < e.byClass(52, 64) {
		return nil, errors.New("the ELF header is cut short")
	}
	return e, nil
}

func (f *File) loadELF(head []byte) error {
	e, err := newELFFile(f.src, head)
	if err != nil {
		return err
	}
	r := fields{e, head[elf.EI_NIDENT:]}
	e.kind, e.machine = elf.Type(r.u16()), elf.Machine(r.u16())
	r.u32() // version
	entry, progOffset, sectionOffset := r.next(), r.next(), r.next()
	r.take(6) // flags, header size
	progSize, progCount := r.u16(), r.u16()
	sectionSize, sectionCount, namesIndex := r.u16(), r.u16(), r.u16()

	f.elf, f.Format, f.Machine, f.Entry = e, FormatELF, e.knownMachine(), entry
	if err := e.readProgs(progOffset, progSize, progCount); err != nil {
		return fmt.Errorf("ELF program header table: %w", err)
	}
	var sectionsErr error
	if sectionOffset != 0 {
		e.sectionsEnd = sectionOffset + sectionSize*sectionCount
		sectionsErr = e.readSections(sectionOffset, sectionSize, sectionCount, namesIndex)
	}
	if e.kind == elf.ET_REL {
		if sectionsErr != nil {
			return fmt.Errorf("ELF section header table: %w", sectionsErr)
		}
		e.placeSections()
	}
	f.layOutELF(sectionsErr)
	e.loaded = slices.SortedStableFunc(slices.Values(f.Segments), compareSegments)
	f.BuildID = e.buildID()
	return nil
}

func (e *elfFile) knownMachine() Machine {
	switch {
	case e.machine == elf.EM_X86_64:
		return MachineX86_64
	case e.machine == elf.EM_386:
		return MachineI386
	case e.machine == elf.EM_S390 && e.wordSize == 8:
		return MachineS390X
	case e.machine == elf.EM_S390:
		return MachineS390
	case e.machine == elf.EM_AARCH64:
		return MachineARM64
	}
	return MachineOther
}

// layOutELF fills in the base, segments and sections.
func (f *File) layOutELF(sectionsErr error) {
	e := f.elf
	cut := false
	f.base = e.base()
	for _, p := range e.progs {
		if p.Type != elf.PT_LOAD {
			continue
		}
		s := f.clip(Segment{p.Vaddr, p.Off, p.Filesz, p.Flags&elf.PF_X != 0})
		cut = cut || s.Size < p.Filesz
		if s.Size > 0 {
			f.Segments = append(f.Segments, s)
		}
	}
	if e.isDump() {
		f.Dump, e.sections = true, nil
		f.Segments = []Segment{f.clip(Segment{Addr: f.base, Size: f.Size(), Exec: true})}
		return
	}
	if cut && (sectionsErr != nil || e.sections == nil) {
		f.warn("segments", fmt.Errorf("the file is cut short at %d bytes", f.Size()))
	} else {
		f.warn("section header table", sectionsErr)
	}
	for _, h := range e.sections {
		s := f.clip(Segment{h.Addr, h.Offset, h.Size, h.Flags&elf.SHF_EXECINSTR != 0})
		if h.Flags&elf.SHF_ALLOC != 0 && h.Type != elf.SHT_NOBITS && s.Size > 0 {
			f.Sections = append(f.Sections, Section{h.Name, s})
			if e.kind == elf.ET_REL {
				f.Segments = append(f.Segments, s)
			}
		}
	}
}

func (e *elfFile) base() uint64 {
	lowest, found := uint64(0), false
	for _, p := range e.progs {
		if p.Type == elf.PT_LOAD && (!found || p.Vaddr < lowest) {
			lowest, found = p.Vaddr, true
		}
	}
	return lowest &^ (pageSize - 1)
}

// placeSections gives addresses to the sections of an object file, which all
// claim address 0. Code comes first, so that .text starts at 0.
func (e *elfFile) placeSections() {
	next := uint64(0)
	for _, flags := range []elf.SectionFlag{elf.SHF_ALLOC | elf.SHF_EXECINSTR, elf.SHF_ALLOC} {
		for i := range e.sections {
			if s := &e.sections[i]; s.Flags&(elf.SHF_ALLOC|elf.SHF_EXECINSTR) == flags {
				s.Addr = alignUp(next, min(max(s.Addralign, 1), pageSize))
				next = s.Addr + s.Size
			}
		}
	}
}

func (e *elfFile) readProgs(offset, size, count uint64) error {
	if count == 0 {
		return nil
	}
	if want := e.byClass(32, 56); size != want {
		return fmt.Errorf("entries are %d bytes long, not %d", size, want)
	}
	data, err := e.src.read(offset, size*count)
	if err != nil {
		return err
	}
	e.progs = make([]elf.ProgHeader, count)
	r := fields{e, data}
	for i := range e.progs {
		p := &e.progs[i]
		p.Type = elf.ProgType(r.u32())
		if e.wordSize == 8 {
			p.Flags = elf.ProgFlag(r.u32())
		}
		p.Off, p.Vaddr, p.Paddr, p.Filesz, p.Memsz = r.next(), r.next(), r.next(), r.next(), r.next()
		if e.wordSize == 4 {
			p.Flags = elf.ProgFlag(r.u32())
		}
		p.Align = r.next()
		if p.Type == elf.PT_LOAD && p.Flags&elf.PF_X != 0 && len(e.code) < maxCodeParts {
			e.code = append(e.code, *p)
		}
	}
	return nil
}

// readSections leaves e.sections nil if the table is not credible.
func (e *elfFile) readSections(offset, size, count, namesIndex uint64) error {
	if want := e.byClass(40, 64); size != want {
		return fmt.Errorf("entries are %d bytes long, not %d", size, want)
	}
	data, err := e.src.read(offset, size)
	if err != nil {
		return err
	}
	// Values too large for the file header are kept in the first entry.
	first, _ := e.sectionHeader(data)
	if count == 0 {
		count = first.Size
	}
	if namesIndex == uint64(elf.SHN_XINDEX) {
		namesIndex = uint64(first.Link)
	}
	damaged := errors.New("is damaged")
	if count > maxSections || namesIndex >= count {
		return damaged
	}
	if data, err = e.src.read(offset, size*count); err != nil {
		return err
	}
	namesHeader, _ := e.sectionHeader(data[namesIndex*size:])
	if namesHeader.Type != elf.SHT_STRTAB {
		return damaged
	}
	names, err := e.src.table(namesHeader.Offset, namesHeader.Size)
	if err != nil {
		return fmt.Errorf("the table of names: %w", err)
	}
	table := stringTable(names)
	e.sections = make([]elf.SectionHeader, count)
	for i := uint64(1); i < count; i++ { // patchelf may overwrite the null entry
		header, name := e.sectionHeader(data[i*size:])
		header.Name = table.at(name)
		e.sections[i] = header
	}
	return nil
}

func (e *elfFile) sectionHeader(data []byte) (s elf.SectionHeader, name uint32) {
	r := fields{e, data}
	name, s.Type = r.u32(), elf.SectionType(r.u32())
	s.Flags, s.Addr, s.Offset, s.Size = elf.SectionFlag(r.next()), r.next(), r.next(), r.next()
	s.Link, s.Info, s.Addralign, s.Entsize = r.u32(), r.u32(), r.next(), r.next()
	return s, name
}

// section returns the first section with one of the names and with contents.
func (e *elfFile) section(names ...string) *elf.SectionHeader {
	for i := range e.sections {
		if s := &e.sections[i]; s.Type != elf.SHT_NOBITS && slices.Contains(names, s.Name) {
			return s
		}
	}
	return nil
}

func (e *elfFile) sectionOfType(kind elf.SectionType) *elf.SectionHeader {
	for i := range e.sections {
		if e.sections[i].Type == kind {
			return &e.sections[i]
		}
	}
	return nil
}

func (e *elfFile) prog(kind elf.ProgType) *elf.ProgHeader {
	for i := range e.progs {
		if e.progs[i].Type == kind {
			return &e.progs[i]
		}
	}
	return nil
}

// locate returns the file offset of an address, and how many bytes follow it in
// its segment.
func (e *elfFile) locate(addr uint64) (offset, size uint64) {
	if n := sort.Search(len(e.loaded), func(i int) bool { return e.loaded[i].Addr > addr }); n > 0 {
		if s := e.loaded[n-1]; addr-s.Addr < s.Size {
			return s.Offset + (addr - s.Addr), s.Size - (addr - s.Addr)
		}
	}
	return 0, 0
}

// readAddr returns exactly size bytes at a link address.
func (e *elfFile) readAddr(addr, size uint64) ([]byte, error) {
	offset, available := e.locate(addr)
	if size > available {
		return nil, fmt.Errorf("address %#x is not in the file", addr+available)
	}
	return e.src.table(offset, size)
}

// isDebugOnly reports whether the file's code was taken out of it.
func (e *elfFile) isDebugOnly() bool {
	removed := false
	for _, s := range e.sections {
		if s.Flags&elf.SHF_EXECINSTR != 0 && s.Size > 0 {
			if s.Type != elf.SHT_NOBITS {
				return false
			}
			removed = true
		}
	}
	return removed
}
