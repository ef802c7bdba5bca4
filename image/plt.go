package image

import (
	"bytes"
	"cmp"
	"debug/elf"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/backtrail/backtrail/internal/mangled"
)

// Relocation types that x86-64 and i386 share.
const (
	relocGlobalData = 6
	relocJumpSlot   = 7
)

// slot is an entry in the global offset table that a stub may jump through.
type slot struct {
	symbol   uint64 // index in the dynamic symbols, or 0
	resolver uint64 // with no symbol: the function that picks the target
	shared   bool   // ordinary code may jump through it too
}

func (e *elfFile) isX86() bool { return e.machine == elf.EM_X86_64 || e.machine == elf.EM_386 }

func (e *elfFile) relocationInfo(entry []byte) (kind, symbol uint64) {
	info, shift := e.word(entry[e.wordSize:]), e.byClass(8, 32)
	return info & (1<<shift - 1), info >> shift
}

// addSlots adds the slots that a table of relocations fills.
func (e *elfFile) addSlots(slots map[uint64]slot, table []byte, hasAddend bool) {
	size, indirect := 2*e.wordSize, uint64(elf.R_X86_64_IRELATIVE)
	if hasAddend {
		size += e.wordSize
	}
	if e.machine == elf.EM_386 {
		indirect = uint64(elf.R_386_IRELATIVE)
	}
	for ; uint64(len(table)) >= size; table = table[size:] {
		switch kind, symbol := e.relocationInfo(table); {
		case symbol != 0 && (kind == relocJumpSlot || kind == relocGlobalData):
			slots[e.word(table)] = slot{symbol: symbol, shared: kind == relocGlobalData}
		case kind == indirect && hasAddend:
			slots[e.word(table)] = slot{resolver: e.word(table[2*e.wordSize:])}
		case kind == indirect:
			if value, err := e.readAddr(e.word(table), e.wordSize); err == nil {
				slots[e.word(table)] = slot{resolver: e.word(value)}
			}
		}
	}
}

func (e *elfFile) sectionSlots(slots map[uint64]slot) error {
	if !e.isX86() {
		return nil
	}
	for _, part := range []string{".dyn", ".got", ".plt", ".iplt"} {
		if s := e.section(".rela"+part, ".rel"+part); s != nil && (s.Type == elf.SHT_RELA || s.Type == elf.SHT_REL) {
			table, err := e.contents(s)
			if err != nil {
				return fmt.Errorf("%s: %w", s.Name, err)
			}
			e.addSlots(slots, table, s.Type == elf.SHT_RELA)
		}
	}
	return nil
}

func (e *elfFile) dynamicSlots(table dynamicTable, slots map[uint64]slot) error {
	if !e.isX86() {
		return nil
	}
	for _, tags := range [][2]elf.DynTag{
		{elf.DT_JMPREL, elf.DT_PLTRELSZ}, {elf.DT_RELA, elf.DT_RELASZ}, {elf.DT_REL, elf.DT_RELSZ},
	} {
		data, err := e.readAddr(table[tags[0]], table[tags[1]])
		if err != nil {
			return err
		}
		e.addSlots(slots, data, e.machine == elf.EM_X86_64)
	}
	return nil
}

// stubAreas returns where stubs may be: their sections, or else all code.
func (e *elfFile) stubAreas() []Segment {
	var areas []Segment
	for _, name := range []string{".plt", ".plt.sec", ".plt.bnd", ".plt.got", ".iplt"} {
		if s := e.section(name); s != nil {
			areas = append(areas, Segment{Addr: s.Addr, Size: s.Size})
		}
	}
	if e.sections == nil && len(e.code) > 0 {
		start := alignUp(e.code[0].Vaddr, stubAlign)
		areas = append(areas, Segment{Addr: start, Size: e.code[0].Filesz - (start - e.code[0].Vaddr)})
	}
	slices.SortFunc(areas, compareSegments)
	return areas
}

const stubAlign = 8

// pltStubs names each stub after the slot that it jumps through. That holds for
// every linker's layout, which the order of the relocations does not.
func (e *elfFile) pltStubs(link linkage, known []candidate) ([]candidate, error) {
	if len(link.slots) == 0 {
		return nil, nil
	}
	var stubs []candidate
	sure, sureEnd, done := 0, uint64(0), uint64(0) // stubs[sure:] await proof
	for _, area := range e.stubAreas() {
		offset, available := e.locate(area.Addr)
		code, err := e.src.read(offset, min(area.Size, available))
		if err != nil {
			return stubs[:sure], err
		}
		for at := uint64(0); at < uint64(len(code)); at += stubAlign {
			addr := area.Addr + at
			slotAddr, size := e.parseStub(code[at:], addr, link.got)
			if size == 0 || addr < done {
				continue
			}
			s := link.slots[slotAddr]
			name := link.targetName(s, known)
			if name == "" {
				continue
			}
			if addr != done {
				stubs = stubs[:sure]
			}
			done = addr + min(size, uint64(len(code))-at)
			stubs = append(stubs, candidate{Symbol: Symbol{addr, done, name + mangled.PLTSuffix}})
			// With no sections to say so, a jump through a shared slot may be a
			// function's tail call. A stub is padded as one, or adjoins another.
			if !s.shared || e.sections != nil || size == stubAlign || addr == sureEnd {
				sure, sureEnd = len(stubs), done
			}
		}
	}
	return stubs[:sure], nil
}

// parseStub returns the slot and the size of the stub that code begins with. The
// size is 0 if there is none.
func (e *elfFile) parseStub(code []byte, addr, got uint64) (slotAddr, size uint64) {
	const (
		endbr        = "\xf3\x0f\x1e"
		movToR11     = "\x41\xbb" // mold passes the slot's index this way
		bnd          = "\xf2"
		jmpMemory    = "\xff\x25"
		jmpEBX       = "\xff\xa3"
		twoByteNop   = "\x66\x90"
		jmpSize      = 6
		longStubSize = 16
	)
	at := 0
	has := func(prefix string) bool { return at < len(code) && bytes.HasPrefix(code[at:], []byte(prefix)) }
	if slotAddr, size = e.parseRetpolineStub(code, addr, got); size != 0 {
		return slotAddr, size
	}
	if has(endbr) {
		at += 4
	}
	if has(movToR11) {
		at += 6
	}
	if has(bnd) {
		at++
	}
	if at+jmpSize > len(code) || code[at] != 0xff {
		return 0, 0
	}
	displacement := binary.LittleEndian.Uint32(code[at+2:])
	switch {
	case has(jmpMemory) && e.machine == elf.EM_X86_64:
		slotAddr = addr + uint64(at+jmpSize) + uint64(int32(displacement))
	case has(jmpMemory):
		slotAddr = uint64(displacement)
	case has(jmpEBX) && e.machine == elf.EM_386:
		slotAddr = uint64(uint32(got) + displacement)
	default:
		return 0, 0
	}
	at += jmpSize
	if at == stubAlign-1 && has("\x90") || at == jmpSize && has(twoByteNop) {
		return slotAddr, stubAlign
	}
	return slotAddr, longStubSize
}

// parseRetpolineStub is parseStub for lld's -z retpolineplt. Such a stub loads its slot, and
// then jumps to a retpoline or, if it has a second half for lazy binding, calls it.
func (e *elfFile) parseRetpolineStub(code []byte, addr, got uint64) (slotAddr, size uint64) {
	const call, jmp = 0xe8, 0xe9
	load, origin := "\x4c\x8b\x1d", addr+7 // mov r11, [rip+slot]
	if e.machine == elf.EM_386 {
		load, origin = "\x50\x8b\x83", got // push eax; mov eax, [ebx+slot]
		if !bytes.HasPrefix(code, []byte(load)) {
			load, origin = "\x50\xa1", 0
		}
	}
	rest, ok := bytes.CutPrefix(code, []byte(load))
	if !ok || len(rest) < 5 || rest[4] != call && rest[4] != jmp {
		return 0, 0
	}
	if slotAddr = origin + uint64(int32(binary.LittleEndian.Uint32(rest))); e.machine == elf.EM_386 {
		slotAddr = uint64(uint32(slotAddr))
	}
	if rest[4] == jmp {
		return slotAddr, 16
	}
	return slotAddr, 32
}

// targetName returns the name of the function behind a slot, or "".
func (l linkage) targetName(s slot, known []candidate) string {
	if s.resolver == 0 {
		if s.symbol == 0 || l.symbols == nil || s.symbol >= l.symbols.count() {
			return ""
		}
		name, _ := l.symbols.name(s.symbol)
		return name
	}
	i, found := slices.BinarySearchFunc(known, s.resolver, func(c candidate, addr uint64) int { return cmp.Compare(c.Start, addr) })
	if !found {
		return fmt.Sprintf("*ABS*+%#x", s.resolver) // as objdump calls it
	}
	// The resolver may have a name of its own beside that of the function.
	for _, c := range known[i:min(i+maxAliases, len(known))] {
		if c.Start == s.resolver && c.indirect {
			return c.Name
		}
	}
	return known[i].Name
}

const maxAliases = 64
