package accuracy

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"slices"
	"strings"
)

// telling are the sections, besides .debug_*, that say where functions are, or
// lead to a file that does.
var telling = []string{
	".eh_frame", ".eh_frame_hdr", ".gcc_except_table", ".sframe", ".symtab", ".strtab",
	".gnu_debuglink", ".gnu_debugdata", ".note.gnu.build-id", ".gopclntab",
}

// Strip returns a copy of an x86 ELF file in which the symbols and unwind tables
// are zeros and have no section headers. The dynamic symbols stay, as the loader
// needs them. With headless set, all section headers go.
func Strip(data []byte, headless bool) ([]byte, error) {
	f, err := elf.NewFile(bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	data = bytes.Clone(data)
	erase := func(offset, size uint64) {
		if rest := data[min(offset, uint64(len(data))):]; size <= uint64(len(rest)) {
			clear(rest[:size])
		}
	}
	field, width, entrySize := uint64(0x28), uint64(8), uint64(64)
	table := binary.LittleEndian.Uint64(data[field:])
	if f.Class == elf.ELFCLASS32 {
		field, width, entrySize = 0x20, 4, 40
		table = uint64(binary.LittleEndian.Uint32(data[field:]))
	}
	for i, s := range f.Sections {
		if s.Type != elf.SHT_NOBITS && (slices.Contains(telling, s.Name) || strings.Contains(s.Name, "debug_")) {
			erase(s.Offset, s.FileSize)
			erase(table+uint64(i)*entrySize, entrySize)
		}
	}
	if headless {
		erase(field, width)
	}
	return data, nil
}
