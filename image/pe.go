package image

import (
	"bytes"
	"debug/pe"
	"encoding/binary"
	"errors"
	"fmt"
)

const (
	dosHeaderSize = 64
	peSignature   = "PE\x00\x00"
)

func peHeaderOffset(dosHeader []byte) uint64 {
	return uint64(binary.LittleEndian.Uint32(dosHeader[0x3c:]))
}

// isPE wants both signatures, since "MZ" alone is also valid x86 code.
func isPE(src *source, head []byte) bool {
	if len(head) < dosHeaderSize || !bytes.HasPrefix(head, []byte("MZ")) {
		return false
	}
	signature, _ := src.read(peHeaderOffset(head), uint64(len(peSignature)))
	return string(signature) == peSignature
}

// loadPE reads only the headers. pe.NewFile would also read all symbols and
// relocations, and fail if they are damaged.
func (f *File) loadPE(head []byte) error {
	r := f.src.stream(peHeaderOffset(head)+uint64(len(peSignature)), f.Size())
	var header pe.FileHeader
	if binary.Read(r, binary.LittleEndian, &header) != nil {
		return errors.New("the PE header is cut short")
	}
	optional := make([]byte, header.SizeOfOptionalHeader)
	if binary.Read(r, binary.LittleEndian, optional) != nil || len(optional) < 64 {
		return errors.New("the PE optional header is cut short")
	}
	le := binary.LittleEndian
	switch magic := le.Uint16(optional); magic {
	case 0x10b:
		f.base = uint64(le.Uint32(optional[28:]))
	case 0x20b:
		f.base = le.Uint64(optional[24:])
	default:
		return fmt.Errorf("unknown kind of PE optional header, %#x", magic)
	}
	if entry := le.Uint32(optional[16:]); entry != 0 {
		f.Entry = f.base + uint64(entry)
	}
	f.Format, f.Machine = FormatPE, peMachine(header.Machine)
	if headers := f.clip(Segment{Addr: f.base, Size: uint64(le.Uint32(optional[60:]))}); headers.Size > 0 {
		f.Segments = append(f.Segments, headers)
	}

	cut := false
	for range header.NumberOfSections {
		var h pe.SectionHeader32
		if binary.Read(r, le, &h) != nil {
			return errors.New("the PE section table is cut short")
		}
		size := uint64(h.SizeOfRawData)
		if h.VirtualSize != 0 {
			size = min(size, uint64(h.VirtualSize)) // the rest is padding
		}
		exec := h.Characteristics&(pe.IMAGE_SCN_MEM_EXECUTE|pe.IMAGE_SCN_CNT_CODE) != 0
		s := f.clip(Segment{f.base + uint64(h.VirtualAddress), uint64(h.PointerToRawData), size, exec})
		cut = cut || s.Size < size
		if s.Size > 0 && s.Offset != 0 {
			f.Segments = append(f.Segments, s)
			f.Sections = append(f.Sections, Section{stringTable(h.Name[:]).at(0), s})
		}
	}
	if cut {
		f.warn("sections", fmt.Errorf("the file is cut short at %d bytes", f.Size()))
	}
	return nil
}

func peMachine(machine uint16) Machine {
	switch machine {
	case pe.IMAGE_FILE_MACHINE_AMD64:
		return MachineX86_64
	case pe.IMAGE_FILE_MACHINE_I386:
		return MachineI386
	case pe.IMAGE_FILE_MACHINE_ARM64:
		return MachineARM64
	}
	return MachineOther
}
