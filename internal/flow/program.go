package flow

import (
	"cmp"
	"debug/elf"
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"sync"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/cfi"
	"github.com/backtrail/backtrail/internal/innards"
	"github.com/backtrail/backtrail/x86"
)

// Part is a function, or a cold part of one, in link addresses.
type Part struct {
	Start, End uint64
	Parent     uint64 // of a cold part: where its function starts
}

// Program is a binary with its analyses, each made on first use. It is safe for
// concurrent use.
type Program struct {
	file   *image.File
	tables *cfi.Table
	mode   x86.Mode // 0 if the code is not x86
	word   int32
	high   uint64 // the upper half of every address

	links        func() *innards.Links
	code         func() []Part
	taken        func() []uint32
	declared     func() []Part
	coldByName   func() map[uint64]uint64
	parentsGiven bool // by SetParents, whatever the names
	coldByOrder  func() map[uint64]cfi.Entry
	parents      sync.Map
	uncovered    func() []Part
	whole, rest  func() (*Analysis, error)
}

type programKey struct{}

// Of returns the Program of a file. Each file has one.
func Of(file *image.File) *Program {
	return innards.Memo(file, programKey{}, func() *Program {
		p := &Program{file: file, tables: cfi.Open(file), high: file.Base() &^ math.MaxUint32}
		switch file.Machine {
		case image.MachineX86_64:
			p.mode, p.word = x86.Mode64, 8
		case image.MachineI386:
			p.mode, p.word = x86.Mode32, 4
		}
		p.links = sync.OnceValue(func() *innards.Links { links := innards.Of(file).Links(); return &links })
		p.code, p.taken, p.declared = sync.OnceValue(p.findCode), sync.OnceValue(p.findTaken), sync.OnceValue(p.listDeclared)
		p.coldByName, p.coldByOrder = sync.OnceValue(p.pairNames), sync.OnceValue(p.pairEntries)
		p.uncovered = sync.OnceValue(p.findUncovered)
		p.whole = sync.OnceValues(func() (*Analysis, error) { return p.analyse(p.code(), p.declared(), true) })
		p.rest = sync.OnceValues(func() (*Analysis, error) {
			if len(p.tables.Entries())+len(innards.Of(file).FunctionTable()) == 0 {
				return p.whole()
			}
			return p.analyse(p.uncovered(), p.named(p.uncovered()), true)
		})
		return p
	})
}

// Check says why the file's code can't be analysed, or returns nil.
func (p *Program) Check() error {
	switch {
	case p.file.Format == image.FormatFlat:
		return fmt.Errorf("%s: is not an ELF or PE file", p.file.Path)
	case p.mode == 0:
		return fmt.Errorf("%s: is not an x86 binary; only x86-64 and i386 code can be analysed", p.file.Path)
	case innards.Of(p.file).Relocatable():
		return fmt.Errorf("%s: is an object file, whose calls have no targets yet; link it first", p.file.Path)
	case len(p.code()) == 0:
		return fmt.Errorf("%s: holds no executable code", p.file.Path)
	}
	return nil
}

// Whole analyses all the code.
func (p *Program) Whole() (*Analysis, error) { return p.whole() }

// Rest analyses the code that has no unwind tables.
func (p *Program) Rest() (*Analysis, error) { return p.rest() }

// Around returns an analysis that covers addr. It reads one function if that is
// declared, unless the function's fellows without tables cost little more.
func (p *Program) Around(addr uint64) (*Analysis, error) {
	const cheap = 1 << 20
	part, declared := p.Declared(addr)
	_, hasTable := p.tables.Find(addr)
	if !declared || !hasTable && total(p.uncovered()) < cheap {
		return p.rest()
	}
	family := p.family(part)
	return p.analyse(family, family, false)
}

func total(parts []Part) (size uint64) {
	for _, part := range parts {
		size += part.End - part.Start
	}
	return size
}

// findCode returns the executable sections, or else the segments.
func (p *Program) findCode() (code []Part) {
	add := func(s image.Segment) {
		if s.Exec && s.Addr >= p.high && s.Addr+s.Size-p.high < math.MaxUint32 && total(code) < p.file.Size() {
			code = append(code, Part{Start: s.Addr, End: s.Addr + s.Size})
		}
	}
	for _, s := range p.file.Sections[:min(len(p.file.Sections), maxSections)] {
		add(s.Segment)
	}
	if code == nil {
		for _, s := range p.file.Segments[:min(len(p.file.Segments), maxSections)] {
			add(p.withoutData(s))
		}
	}
	return disjoint(code)
}

const maxSections = 4096

// withoutData trims a segment that holds the headers and constants too, in the
// layout of the GNU linkers: .init comes first in the code, and .fini last.
func (p *Program) withoutData(s image.Segment) image.Segment {
	first, last := p.initAndFini()
	if !s.Exec || s.Offset != 0 || first < s.Addr || first >= last || last-s.Addr >= s.Size {
		return s
	}
	end := last
	for addr, inst := range p.instructions(last, last+64) {
		if end = addr + uint64(inst.Len); inst.Op == x86.OpRet {
			break
		}
	}
	if entry := p.file.Entry; p.links().Runs && (entry < first || entry >= end) {
		return s
	}
	return image.Segment{Addr: first, Size: end - first, Exec: true}
}

// initAndFini takes them from the symbols in a dump of memory that lacks the dynamic section.
func (p *Program) initAndFini() (first, last uint64) {
	if links := p.links(); links.Init != 0 || links.Fini != 0 {
		return links.Init, links.Fini
	}
	inits, finis := p.file.Symbols().Lookup("_init"), p.file.Symbols().Lookup("_fini")
	if len(inits) != 1 || len(finis) != 1 {
		return 0, 0
	}
	return inits[0].Start, finis[0].Start
}

// findUncovered returns the code that has no tables, without the gaps that only
// align the next function.
func (p *Program) findUncovered() []Part {
	const maxPadding = 64
	return slices.DeleteFunc(Subtract(p.code(), p.tabled()), func(gap Part) bool {
		if gap.End-gap.Start >= maxPadding {
			return false
		}
		for addr, inst := range p.instructions(gap.Start, gap.End) {
			if !isNop(inst) && inst.Opcode != 0xcc {
				break
			}
			gap.Start = addr + uint64(inst.Len)
		}
		return gap.Start == gap.End
	})
}

// findTaken lists the addresses in code that the file's data holds.
func (p *Program) findTaken() (taken []uint32) {
	code := p.code()
	low, size := code[0].Start, code[len(code)-1].End-code[0].Start
	for _, pointer := range p.links().Pointers {
		if pointer.Target-low < size {
			taken = append(taken, uint32(pointer.Target))
		}
	}
	if !p.links().Fixed {
		return taken
	}
	var data []Part
	for _, s := range p.file.Segments[:min(len(p.file.Segments), maxSections)] {
		if total(data) < p.file.Size() {
			data = append(data, Part{Start: s.Addr, End: s.Addr + s.Size})
		}
	}
	word := uint64(p.word)
	for _, part := range Subtract(disjoint(data), code) {
		start := (part.Start + word - 1) &^ (word - 1)
		bytes, _ := p.file.BytesAt(start, part.End-min(start, part.End))
		for ; uint64(len(bytes)) >= word; bytes = bytes[word:] {
			if value := p.wordOf(bytes); value-low < size {
				taken = append(taken, uint32(value))
			}
		}
	}
	return taken
}

func (p *Program) wordOf(bytes []byte) uint64 {
	if p.word == 8 {
		return binary.LittleEndian.Uint64(bytes)
	}
	return uint64(binary.LittleEndian.Uint32(bytes))
}

// relocated returns the address that the loader puts in a word.
func (p *Program) relocated(addr uint32) (uint32, bool) {
	pointers := p.links().Pointers
	i, ok := slices.BinarySearchFunc(pointers, p.widen(addr), func(e innards.Pointer, addr uint64) int { return cmp.Compare(e.Addr, addr) })
	if !ok {
		return 0, false
	}
	return uint32(pointers[i].Target), true
}

// bound returns the function of this file that a slot of the GOT always holds.
func (p *Program) bound(slot uint32) (uint32, bool) {
	constant := p.file.Program(elf.PT_GNU_RELRO)
	if _, named := p.links().Imports[p.widen(slot)]; !named && p.widen(slot)-constant.Addr >= constant.Size {
		return 0, false
	}
	return p.relocated(slot)
}

func (p *Program) widen(addr uint32) uint64 { return p.high | uint64(addr) }

// instructions decodes from start to end, or to the first invalid instruction.
func (p *Program) instructions(start, end uint64) func(yield func(uint64, *x86.Inst) bool) {
	return func(yield func(uint64, *x86.Inst) bool) {
		code, _ := p.file.BytesAt(start, end-start)
		var inst x86.Inst
		for at := 0; x86.Decode(code[at:], p.mode, &inst) == nil && yield(start+uint64(at), &inst); {
			at += int(inst.Len)
		}
	}
}
