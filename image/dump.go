package image

import (
	"bytes"
	"debug/elf"
)

// isDump tells a copy of a loaded program's memory from an ELF file. Both begin
// with the same headers. They differ in where a segment's bytes are: at its
// file offset, or at its distance from the base.
func (e *elfFile) isDump() bool {
	if e.kind != elf.ET_EXEC && e.kind != elf.ET_DYN {
		return false
	}
	base := e.base()
	var moved []elf.ProgHeader
	mapsHeader, codeMoved, fileEnd := false, false, e.sectionsEnd
	for _, p := range e.progs {
		if p.Type != elf.PT_LOAD || p.Filesz == 0 {
			continue
		}
		fileEnd = max(fileEnd, p.Off+p.Filesz)
		if p.Vaddr-base == p.Off {
			mapsHeader = mapsHeader || p.Off < pageSize
		} else {
			moved = append(moved, p)
			codeMoved = codeMoved || p.Flags&elf.PF_X != 0 && p.Off < e.src.size
		}
	}
	// Section headers that end the file are the usual case, and need no more reads.
	if !mapsHeader || e.sections != nil && e.src.size <= fileEnd {
		return false
	}
	if dump, sure := e.judgeByDynamic(base); sure {
		return dump
	}
	if e.sections != nil {
		return false
	}
	for _, p := range moved[:min(len(moved), 8)] {
		if e.repeatsPage(p, base) {
			return true
		}
	}
	if e.src.size%pageSize != 0 {
		return false
	}
	// Whole pages, and no proof. Unless code moved, both readings put it at the
	// same addresses, and only a dump's reading keeps every byte.
	return !codeMoved || e.sectionsEnd != 0 && e.src.size > fileEnd || e.lacksFirstCodePage(base)
}

// lacksFirstCodePage reports whether there is a page of zeros where a dump would
// have its first page of code, and a file would be in the middle of its code.
func (e *elfFile) lacksFirstCodePage(base uint64) bool {
	p := e.code[0]
	at := (p.Vaddr - base) &^ (pageSize - 1)
	page, err := e.src.read(at, pageSize)
	return err == nil && at >= p.Off && at+pageSize <= p.Off+p.Filesz && allZero(page)
}

// judgeByDynamic looks for the dynamic table in both of its possible places.
// Finding it at its file offset alone proves little, because the last page of
// the segment before often shows that part of the file too.
func (e *elfFile) judgeByDynamic(base uint64) (dump, sure bool) {
	p := e.prog(elf.PT_DYNAMIC)
	if p == nil || p.Vaddr-base == p.Off {
		return false, false
	}
	if e.dynamicAt(p.Vaddr-base, p.Filesz) != nil {
		return true, true
	}
	if e.dynamicAt(p.Off, p.Filesz) == nil {
		return false, false
	}
	for _, load := range e.progs {
		inPlace := load.Type == elf.PT_LOAD && load.Vaddr-base == load.Off
		if inPlace && p.Off/pageSize >= load.Off/pageSize && p.Off/pageSize <= (load.Off+load.Filesz)/pageSize {
			// Zeros may be a page that the dump left out.
			other, _ := e.src.read(p.Vaddr-base, min(p.Filesz, pageSize))
			return false, !allZero(other)
		}
	}
	return false, true
}

// repeatsPage reports whether the file page in which a segment starts shows a
// second time at the segment's address, as it does only in memory.
func (e *elfFile) repeatsPage(p elf.ProgHeader, base uint64) bool {
	const enough = 64
	head := p.Off % pageSize
	size := min(head+p.Filesz, pageSize)
	if p.Flags&elf.PF_W != 0 {
		size = head // the program changes the rest
	}
	inFile, _ := e.src.read(p.Off-head, size)
	inMemory, _ := e.src.read(p.Vaddr-base-head, size)
	// A page of filler repeats anywhere.
	varied := len(inFile) >= enough && len(inFile)-bytes.Count(inFile, inFile[:1]) >= enough
	return varied && bytes.Equal(inFile, inMemory)
}

func allZero(data []byte) bool { return len(bytes.TrimLeft(data, "\x00")) == 0 }
