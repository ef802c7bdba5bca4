package image

import (
	"debug/elf"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/backtrail/backtrail/internal/mangled"
)

// symbolTable is an ELF symbol table with the tables that it refers to.
type symbolTable struct {
	*elfFile
	entries  []byte
	names    stringTable
	versions []byte // 16 bits for each entry, or empty
	indexes  []byte // 32-bit section indexes, in a file with very many sections
}

type symbolEntry struct {
	name        uint32
	info        uint8
	section     elf.SectionIndex
	value, size uint64
}

func (e *elfFile) symbolSize() uint64 { return e.byClass(16, 24) }

func (t *symbolTable) count() uint64 { return uint64(len(t.entries)) / t.symbolSize() }

func (t *symbolTable) entry(i uint64) symbolEntry {
	b, o := t.entries[i*t.symbolSize():], t.order
	if t.wordSize == 8 {
		return symbolEntry{o.Uint32(b), b[4], elf.SectionIndex(o.Uint16(b[6:])), o.Uint64(b[8:]), o.Uint64(b[16:])}
	}
	return symbolEntry{o.Uint32(b), b[12], elf.SectionIndex(o.Uint16(b[14:])), uint64(o.Uint32(b[4:])), uint64(o.Uint32(b[8:]))}
}

// name returns an entry's name without its version, and whether that version is
// one kept only for old programs.
func (t *symbolTable) name(i uint64) (name string, obsolete bool) {
	const hiddenVersion = 0x8000
	name, version, versioned := strings.Cut(t.names.at(t.entry(i).name), "@")
	if 2*i+2 <= uint64(len(t.versions)) {
		return name, t.order.Uint16(t.versions[2*i:])&hiddenVersion != 0
	}
	return name, versioned && !strings.HasPrefix(version, "@")
}

// symbolSection reads the table of a kind. It returns nil if there is none.
func (e *elfFile) symbolSection(kind elf.SectionType) (*symbolTable, error) {
	s := e.sectionOfType(kind)
	if s == nil {
		return nil, nil
	}
	if s.Entsize != e.symbolSize() {
		return nil, fmt.Errorf("entries are %d bytes long, not %d", s.Entsize, e.symbolSize())
	}
	if uint64(s.Link) >= uint64(len(e.sections)) || e.sections[s.Link].Type != elf.SHT_STRTAB {
		return nil, errors.New("has no table of names")
	}
	entries, err := e.contents(s)
	if err != nil {
		return nil, err
	}
	names, err := e.contents(&e.sections[s.Link])
	if err != nil {
		return nil, fmt.Errorf("the table of names: %w", err)
	}
	// Without its side tables a symbol table is still of use.
	t := &symbolTable{elfFile: e, entries: entries, names: stringTable(names)}
	if kind == elf.SHT_DYNSYM {
		t.versions, _ = e.contents(e.sectionOfType(elf.SHT_GNU_VERSYM))
	} else {
		t.indexes, _ = e.contents(e.sectionOfType(elf.SHT_SYMTAB_SHNDX))
	}
	return t, nil
}

// contents returns a section's bytes. A nil section has none.
func (e *elfFile) contents(s *elf.SectionHeader) ([]byte, error) {
	switch {
	case s == nil:
		return nil, nil
	case s.Flags&elf.SHF_COMPRESSED != 0:
		return nil, errors.New("is compressed, which is not supported")
	}
	return e.src.table(s.Offset, s.Size)
}

// appendCode appends the symbols that name code. It leaves out those that are
// damaged, and returns an error that counts them.
func (t *symbolTable) appendCode(list []candidate) ([]candidate, error) {
	if err := checkSymbolCount(t.count()); err != nil {
		return list, err
	}
	list = slices.Grow(list, int(t.count()))
	damaged := 0
	for i := range t.count() {
		s := t.entry(i)
		if uint64(s.name) > uint64(len(t.names)) {
			damaged++
			continue
		}
		kind := elf.ST_TYPE(s.info)
		if s.section == elf.SHN_UNDEF || kind != elf.STT_FUNC && kind != elf.STT_GNU_IFUNC && kind != elf.STT_NOTYPE {
			continue
		}
		start, limit := t.place(i, s)
		if start >= limit {
			continue
		}
		name, obsolete := t.name(i)
		if name == "" || kind == elf.STT_NOTYPE && isMarker(name) || isMoldStub(name) {
			continue
		}
		bind := elf.ST_BIND(s.info)
		list = append(list, candidate{
			Symbol:   Symbol{start, start + min(s.size, limit-start), name},
			limit:    limit,
			local:    bind == elf.STB_LOCAL,
			indirect: kind == elf.STT_GNU_IFUNC,
			weak:     bind == elf.STB_WEAK || obsolete,
			rank:     rankAlias(name, s.size > 0, kind, bind, obsolete),
		})
	}
	if damaged > 0 {
		return list, fmt.Errorf("%d of %d symbols are damaged", damaged, t.count())
	}
	return list, nil
}

// place returns a symbol's address and the end of the code that holds it. The
// two are equal if the symbol is not in code.
func (t *symbolTable) place(i uint64, s symbolEntry) (start, limit uint64) {
	index := uint64(s.section)
	if s.section == elf.SHN_XINDEX && 4*i+4 <= uint64(len(t.indexes)) {
		index = uint64(t.order.Uint32(t.indexes[4*i:]))
	} else if s.section >= elf.SHN_LORESERVE {
		return 0, 0
	}
	if t.sections == nil {
		// A segment may hold data too, so only the type says that this is code.
		if elf.ST_TYPE(s.info) == elf.STT_NOTYPE {
			return 0, 0
		}
		for _, p := range t.code {
			if s.value-p.Vaddr < p.Memsz {
				return s.value, p.Vaddr + p.Memsz
			}
		}
		return 0, 0
	}
	if index >= uint64(len(t.sections)) {
		return 0, 0
	}
	section := &t.sections[index]
	if t.kind == elf.ET_REL {
		s.value += section.Addr
	}
	if section.Flags&elf.SHF_EXECINSTR == 0 || s.value-section.Addr >= section.Size {
		return 0, 0
	}
	return s.value, section.Addr + section.Size
}

// isMoldStub reports whether name is mold's for a stub, which gets the usual one.
func isMoldStub(name string) bool {
	return strings.HasSuffix(name, "$plt") || strings.HasSuffix(name, "$pltgot")
}

// isMarker reports whether a label is one that tools make for their own use.
func isMarker(name string) bool {
	return strings.HasPrefix(name, ".L") || strings.HasPrefix(name, "$") || strings.HasPrefix(name, ".annobin")
}

// stringTable holds names that end in a zero byte. They share its memory.
type stringTable string

// maxName bounds a name, and so the time that a table with no zeros can take.
const maxName = mangled.MaxName

// at returns "" for an offset outside the table.
func (t stringTable) at(offset uint32) string {
	if uint64(offset) >= uint64(len(t)) {
		return ""
	}
	rest := string(t[offset:])
	name, _, _ := strings.Cut(rest[:min(len(rest), maxName)], "\x00")
	return name
}
