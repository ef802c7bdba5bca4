package loaded

import (
	"bytes"
	"debug/elf"
	"errors"
	"iter"
	"slices"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/memcap"
)

const (
	pageSize = 4096

	// Bounds on what headers may make us read.
	maxProgs     = 256
	maxNoteBytes = 16 << 10
	maxImage     = 1 << 30
)

// Header is what the first page of an ELF file says.
type Header struct {
	FileHeader
	Progs   []elf.ProgHeader
	BuildID []byte // nil if there is none, or if it was not saved
	// Bias is what loading added to the file's addresses.
	Bias uint64

	page []byte
}

// ReadHeader reads the header of the ELF file that is mapped at addr. It returns
// nil if there is none, or if memory lacks it.
func ReadHeader(memory abi.Memory, addr uint64) *Header {
	page := make([]byte, pageSize)
	n, _ := memory.ReadMemory(page, addr)
	h := parseHeader(page[:n])
	if h == nil {
		return nil
	}
	h.PlaceAt(addr)
	for _, p := range h.Progs {
		if p.Type == elf.PT_NOTE && h.BuildID == nil {
			notes := make([]byte, min(p.Filesz, maxNoteBytes))
			n, _ := memory.ReadMemory(notes, h.Bias+p.Vaddr)
			h.BuildID = buildID(h.Arch, notes[:n], p.Align)
		}
	}
	return h
}

// PlaceAt sets the bias, given the address of the file's first byte.
func (h *Header) PlaceAt(addr uint64) {
	first := h.Prog(elf.PT_LOAD)
	h.Bias = addr - (first.Vaddr - first.Off)
}

// Start returns the address of the file's first byte.
func (h *Header) Start() uint64 {
	first := h.Prog(elf.PT_LOAD)
	return h.Bias + first.Vaddr - first.Off
}

// HeaderOf returns the header of a file, or nil if that can't be loaded.
func HeaderOf(file *image.File) *Header {
	page, _ := file.Bytes(0, pageSize)
	h := parseHeader(page)
	if h != nil {
		h.BuildID = file.BuildID
	}
	return h
}

func parseHeader(page []byte) *Header {
	file, ok := ParseFileHeader(page)
	size := uint64(len(page))
	if !ok || file.Arch == abi.UnknownArch || file.Type != elf.ET_EXEC && file.Type != elf.ET_DYN ||
		file.ProgSize != ProgSize(file.Arch) || file.ProgCount > maxProgs || file.ProgsAt > size || file.progsEnd() > size {
		return nil
	}
	h := &Header{FileHeader: file, page: page}
	for entry := range slices.Chunk(page[h.ProgsAt:h.progsEnd()], int(h.ProgSize)) {
		h.Progs = append(h.Progs, ParseProg(h.Arch, entry))
	}
	if h.Prog(elf.PT_LOAD) == nil {
		return nil
	}
	return h
}

func (h FileHeader) progsEnd() uint64 { return h.ProgsAt + h.ProgSize*h.ProgCount }

func buildID(arch abi.Arch, notes []byte, align uint64) []byte {
	const typeBuildID = 3
	for {
		note, rest, ok := NextNote(arch, notes, align)
		if !ok {
			return nil
		}
		if note.Owner == "GNU" && note.Type == typeBuildID && len(note.Data) > 0 {
			return bytes.Clone(note.Data)
		}
		notes = rest
	}
}

// Prog returns the first program header of a type, or nil.
func (h *Header) Prog(kind elf.ProgType) *elf.ProgHeader {
	if i := slices.IndexFunc(h.Progs, func(p elf.ProgHeader) bool { return p.Type == kind }); i >= 0 {
		return &h.Progs[i]
	}
	return nil
}

// Loads yields the loadable segments that have all of the flags.
func (h *Header) Loads(flags elf.ProgFlag) iter.Seq[elf.ProgHeader] {
	return func(yield func(elf.ProgHeader) bool) {
		for _, p := range h.Progs {
			if p.Type == elf.PT_LOAD && p.Flags&flags == flags && !yield(p) {
				return
			}
		}
	}
}

// end returns the address after the last byte that comes from the file.
func (h *Header) end() (end uint64) {
	for p := range h.Loads(0) {
		end = max(end, h.Bias+p.Vaddr+p.Filesz)
	}
	return end
}

// Rebuild makes a file out of the loaded segments, for when the real one is out
// of reach. It has the code, the unwind tables and the dynamic symbols.
func (h *Header) Rebuild(path string, memory abi.Memory) (*image.File, error) {
	data := bytes.Clone(h.page)
	for p := range h.Loads(0) {
		if p.Off > maxImage || p.Filesz > maxImage-p.Off {
			return nil, errors.New("its segments are too large")
		}
		// Memory is there before room is made for it.
		var last [1]byte
		if _, err := memory.ReadMemory(last[:], h.Bias+p.Vaddr+p.Filesz-1); err != nil && p.Filesz > 0 {
			return nil, err
		}
		if err := memcap.Check(p.Off + p.Filesz); err != nil {
			return nil, err
		}
		data = append(data, make([]byte, max(0, int(p.Off+p.Filesz)-len(data)))...)
		if _, err := memory.ReadMemory(data[p.Off:p.Off+p.Filesz], h.Bias+p.Vaddr); err != nil {
			return nil, err
		}
	}
	w := h.Arch.WordSize()
	PutWord(h.Arch, data[24+2*w:], 0) // the section headers were not loaded
	if p := h.Prog(elf.PT_DYNAMIC); p != nil && p.Off < uint64(len(data)) {
		h.unrelocate(data[p.Off:][:min(p.Filesz, uint64(len(data))-p.Off)])
	}
	file, err := image.Parse(path, data)
	if err == nil {
		file.Name = (&image.Module{Path: path}).Name()
	}
	return file, err
}

// unrelocate takes the bias off the pointers of the dynamic table that glibc has added it to.
func (h *Header) unrelocate(table []byte) {
	w := h.Arch.WordSize()
	start, end := h.Bias+h.Prog(elf.PT_LOAD).Vaddr, h.end()
	for ; len(table) >= 2*w; table = table[2*w:] {
		switch value := Word(h.Arch, table[w:]); elf.DynTag(Word(h.Arch, table)) {
		case elf.DT_HASH, elf.DT_GNU_HASH, elf.DT_SYMTAB, elf.DT_STRTAB, elf.DT_VERSYM,
			elf.DT_PLTGOT, elf.DT_JMPREL, elf.DT_REL, elf.DT_RELA:
			if start <= value && value < end {
				PutWord(h.Arch, table[w:], value-h.Bias)
			}
		}
	}
}
