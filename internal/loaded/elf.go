package loaded

import (
	"bytes"
	"debug/elf"
	"encoding/binary"

	"github.com/backtrail/backtrail/abi"
)

// Word decodes the pointer at the start of b.
func Word(arch abi.Arch, b []byte) uint64 {
	if arch.WordSize() == 4 {
		return uint64(arch.ByteOrder().Uint32(b))
	}
	return arch.ByteOrder().Uint64(b)
}

// PutWord is the reverse of [Word].
func PutWord(arch abi.Arch, b []byte, value uint64) {
	if arch.WordSize() == 4 {
		arch.ByteOrder().PutUint32(b, uint32(value))
	} else {
		arch.ByteOrder().PutUint64(b, value)
	}
}

// FileHeaderSize is enough for an ELF file header of either class.
const FileHeaderSize = 64

// FileHeader is the part of an ELF file header that loading needs.
type FileHeader struct {
	Arch                       abi.Arch // unknown for a target that we don't support
	Machine                    elf.Machine
	Type                       elf.Type
	Entry, ProgsAt, SectionsAt uint64
	ProgSize, ProgCount        uint64
}

type target struct {
	machine elf.Machine
	class   elf.Class
	order   elf.Data
}

func (t target) arch() abi.Arch {
	switch t {
	case target{elf.EM_X86_64, elf.ELFCLASS64, elf.ELFDATA2LSB}:
		return abi.AMD64
	case target{elf.EM_386, elf.ELFCLASS32, elf.ELFDATA2LSB}:
		return abi.I386
	case target{elf.EM_AARCH64, elf.ELFCLASS64, elf.ELFDATA2LSB}:
		return abi.ARM64
	case target{elf.EM_S390, elf.ELFCLASS64, elf.ELFDATA2MSB}:
		return abi.S390X
	case target{elf.EM_S390, elf.ELFCLASS32, elf.ELFDATA2MSB}:
		return abi.S390
	}
	return abi.UnknownArch
}

// ParseFileHeader decodes the start of an ELF file. For an unknown target it
// gives only Machine and Type.
func ParseFileHeader(b []byte) (h FileHeader, ok bool) {
	if len(b) < FileHeaderSize || !bytes.HasPrefix(b, []byte(elf.ELFMAG)) {
		return h, false
	}
	var order binary.ByteOrder = binary.LittleEndian
	if elf.Data(b[elf.EI_DATA]) == elf.ELFDATA2MSB {
		order = binary.BigEndian
	}
	h.Type, h.Machine = elf.Type(order.Uint16(b[16:])), elf.Machine(order.Uint16(b[18:]))
	h.Arch = target{h.Machine, elf.Class(b[elf.EI_CLASS]), elf.Data(b[elf.EI_DATA])}.arch()
	if h.Arch != abi.UnknownArch {
		w := h.Arch.WordSize()
		h.Entry, h.ProgsAt, h.SectionsAt = Word(h.Arch, b[24:]), Word(h.Arch, b[24+w:]), Word(h.Arch, b[24+2*w:])
		h.ProgSize, h.ProgCount = uint64(order.Uint16(b[30+3*w:])), uint64(order.Uint16(b[32+3*w:]))
	}
	return h, true
}

// ProgSize returns the size of a program header.
func ProgSize(arch abi.Arch) uint64 { return 8 + 6*uint64(arch.WordSize()) }

// ParseProg decodes a program header, which b must hold whole.
func ParseProg(arch abi.Arch, b []byte) elf.ProgHeader {
	order, w := arch.ByteOrder(), arch.WordSize()
	word := func(i int) uint64 { return Word(arch, b[i*w:]) }
	p := elf.ProgHeader{Type: elf.ProgType(order.Uint32(b)), Off: word(1), Vaddr: word(2), Filesz: word(4), Memsz: word(5)}
	if w == 4 {
		p.Flags, p.Align = elf.ProgFlag(word(6)), word(7)
	} else {
		p.Flags, p.Align = elf.ProgFlag(order.Uint32(b[4:])), word(6)
	}
	return p
}

// Note is an ELF note.
type Note struct {
	Owner string
	Type  uint32
	Data  []byte
}

// NextNote splits the first note off b, if b holds it whole. The alignment is
// that of the note's segment.
func NextNote(arch abi.Arch, b []byte, align uint64) (note Note, rest []byte, ok bool) {
	const headerSize = 12
	if len(b) < headerSize {
		return note, b, false
	}
	if align != 8 {
		align = 4
	}
	order := arch.ByteOrder()
	nameEnd := headerSize + uint64(order.Uint32(b))
	start := (nameEnd + align - 1) &^ (align - 1)
	end := start + uint64(order.Uint32(b[4:]))
	if end > uint64(len(b)) {
		return note, b, false
	}
	note = Note{CString(b[headerSize:nameEnd]), order.Uint32(b[8:]), b[start:end:end]}
	return note, b[min((end+align-1)&^(align-1), uint64(len(b))):], true
}

// CString returns the bytes before the first zero.
func CString(b []byte) string {
	b, _, _ = bytes.Cut(b, []byte{0})
	return string(b)
}
