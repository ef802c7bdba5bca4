package image

import (
	"bytes"
	"debug/elf"
)

const (
	maxNoteBytes = 64 << 10
	maxNoteParts = 64
	maxBuildID   = 64
)

func (e *elfFile) buildID() []byte {
	const typeBuildID = 3
	if id := e.note("GNU", typeBuildID); len(id) > 0 && len(id) <= maxBuildID {
		return bytes.Clone(id)
	}
	return nil
}

// note returns the contents of a note, or nil. It looks in the sections first:
// a separate debug file keeps program headers that no longer describe it.
func (e *elfFile) note(owner string, kind uint32) []byte {
	type part struct{ offset, size, align uint64 }
	var parts []part
	for _, s := range e.sections {
		if s.Type == elf.SHT_NOTE {
			parts = append(parts, part{s.Offset, s.Size, s.Addralign})
		}
	}
	for _, p := range e.progs {
		if p.Type == elf.PT_NOTE && len(parts) < maxNoteParts {
			offset, size := e.locate(p.Vaddr)
			parts = append(parts, part{offset, min(size, p.Filesz), p.Align})
		}
	}
	for _, p := range parts[:min(len(parts), maxNoteParts)] {
		notes, _ := e.src.read(p.offset, min(p.size, maxNoteBytes))
		if found := e.findNote(notes, p.align, owner, kind); found != nil {
			return found
		}
	}
	return nil
}

func (e *elfFile) findNote(notes []byte, align uint64, owner string, kind uint32) []byte {
	const headerSize = 12
	if align != 8 {
		align = 4
	}
	for len(notes) >= headerSize {
		r := fields{e, notes}
		nameSize, size, noteKind := uint64(r.u32()), uint64(r.u32()), r.u32()
		start := alignUp(headerSize+nameSize, align)
		if start+size > uint64(len(notes)) {
			break
		}
		if noteKind == kind && string(bytes.TrimRight(r.take(nameSize), "\x00")) == owner {
			return notes[start : start+size]
		}
		notes = notes[min(alignUp(start+size, align), uint64(len(notes))):]
	}
	return nil
}

func alignUp(n, align uint64) uint64 { return (n + align - 1) / align * align }
