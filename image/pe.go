package image

import (
	"bytes"
	"cmp"
	"debug/pe"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"sync"

	"github.com/backtrail/backtrail/internal/innards"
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

// peFile holds what the headers of a PE file say. Its tables count in RVAs:
// distances from the image base.
type peFile struct {
	*File
	header      pe.FileHeader
	wordSize    uint64
	imageSize   uint64
	directories []byte
	sections    []pe.SectionHeader32
	loaded      bool // the file is a copy of the image in memory
	cut         bool // the file ends inside a section

	functions   func() []innards.TableEntry
	relocations func() []relocation
}

// loadPE reads only the headers. pe.NewFile would also read all symbols and
// relocations, and fail if they are damaged.
func (f *File) loadPE(head []byte) error {
	p, le := &peFile{File: f}, binary.LittleEndian
	r := f.src.stream(peHeaderOffset(head)+uint64(len(peSignature)), f.Size())
	if binary.Read(r, le, &p.header) != nil {
		return errors.New("the PE header is cut short")
	}
	optional := make([]byte, p.header.SizeOfOptionalHeader)
	if binary.Read(r, le, optional) != nil || len(optional) < 64 {
		return errors.New("the PE optional header is cut short")
	}
	switch magic := le.Uint16(optional); magic {
	case 0x10b:
		f.base, p.wordSize = uint64(le.Uint32(optional[28:])), 4
	case 0x20b:
		f.base, p.wordSize = le.Uint64(optional[24:]), 8
	default:
		return fmt.Errorf("unknown kind of PE optional header, %#x", magic)
	}
	if f.base > math.MaxUint64-math.MaxUint32 {
		return fmt.Errorf("the PE image base %#x leaves no room for the image", f.base)
	}
	if entry := le.Uint32(optional[16:]); entry != 0 {
		f.Entry = f.base + uint64(entry)
	}
	if at := 80 + 4*p.wordSize; uint64(len(optional)) >= at {
		p.directories = optional[at:min(at+8*uint64(le.Uint32(optional[at-4:])), uint64(len(optional)))]
	}
	// Windows loads no more than 96 sections, but linkers don't mind.
	p.sections = make([]pe.SectionHeader32, min(p.header.NumberOfSections, maxPESections))
	if binary.Read(r, le, p.sections) != nil {
		return errors.New("the PE section table is cut short")
	}
	p.imageSize, p.loaded = uint64(le.Uint32(optional[56:])), p.isLoaded()
	p.functions, p.relocations = sync.OnceValue(p.readFunctions), sync.OnceValue(p.readRelocations)
	f.pe, f.Format, f.Machine = p, FormatPE, peMachine(p.header.Machine)
	if headers := f.clip(Segment{Addr: f.base, Size: uint64(le.Uint32(optional[60:]))}); headers.Size > 0 {
		f.Segments = append(f.Segments, headers)
	}
	p.placeSections()
	return nil
}

const maxPESections = 512

// isLoaded reports whether the file is a memory dump: that has only the zeros
// after the headers where the file had its first section.
func (p *peFile) isLoaded() bool {
	for _, h := range p.sections {
		if h.SizeOfRawData == 0 {
			continue
		}
		if h.PointerToRawData == 0 || h.PointerToRawData >= h.VirtualAddress || uint64(h.VirtualAddress) >= p.Size() {
			return false
		}
		data, err := p.src.read(uint64(h.PointerToRawData), uint64(min(h.VirtualAddress-h.PointerToRawData, pageSize)))
		return err == nil && allZero(data)
	}
	return false
}

func (p *peFile) placeSections() {
	for _, h := range p.sections {
		offset, size := uint64(h.PointerToRawData), uint64(h.SizeOfRawData)
		if p.loaded {
			offset, size = uint64(h.VirtualAddress), uint64(cmp.Or(h.VirtualSize, h.SizeOfRawData))
		} else if h.VirtualSize != 0 {
			size = min(size, uint64(h.VirtualSize)) // the rest is padding
		}
		exec := h.Characteristics&(pe.IMAGE_SCN_MEM_EXECUTE|pe.IMAGE_SCN_CNT_CODE) != 0
		s := p.clip(Segment{p.base + uint64(h.VirtualAddress), offset, size, exec})
		p.cut = p.cut || s.Size < size
		if name := p.sectionName(h); s.Size > 0 && s.Offset != 0 && (exec || !strings.HasPrefix(name, ".debug_")) {
			p.Segments = append(p.Segments, s)
			p.Sections = append(p.Sections, Section{name, s})
		}
	}
	if p.cut {
		p.warn("sections", fmt.Errorf("the file is cut short at %d bytes", p.Size()))
	}
}

// warnOf reports a broken table, unless the file's being cut short explains it.
func (p *peFile) warnOf(table string, err error) {
	if !p.cut {
		p.warn(table, err)
	}
}

// sectionName knows that a long name is in the symbols' table of names, or was
// cut when that was stripped.
func (p *peFile) sectionName(h pe.SectionHeader32) string {
	name := stringTable(h.Name[:]).at(0)
	if name == ".eh_fram" {
		return ".eh_frame"
	}
	if digits, long := strings.CutPrefix(name, "/"); long && p.hasCOFFSymbols() {
		offset, err := strconv.ParseUint(digits, 10, 32)
		if data, _ := p.Bytes(p.coffNamesOffset()+offset, 64); err == nil && len(data) > 0 {
			return stringTable(data).at(0)
		}
	}
	return name
}

// directory returns where one of the loader's tables is. Its size is 0 if there is none.
func (p *peFile) directory(index int) (rva, size uint32) {
	if len(p.directories) < 8*index+8 {
		return 0, 0
	}
	if rva = binary.LittleEndian.Uint32(p.directories[8*index:]); rva == 0 {
		return 0, 0
	}
	return rva, binary.LittleEndian.Uint32(p.directories[8*index+4:])
}

// table returns the contents of one of the loader's tables, as far as the file has them.
func (p *peFile) table(index int, name string) []byte {
	rva, size := p.directory(index)
	data := p.at(rva, uint64(size))
	if uint64(len(data)) < uint64(size) {
		p.warnOf(name, errPastEnd)
	}
	return data
}

// at returns size bytes at an RVA, or fewer where its section ends.
func (p *peFile) at(rva uint32, size uint64) []byte {
	data, _ := p.BytesAt(p.base+uint64(rva), size)
	return data
}

// nameAt returns the string at an RVA. The limit is that of Microsoft's tools.
func (p *peFile) nameAt(rva uint32) string {
	name, _, _ := bytes.Cut(p.at(rva, 4096), []byte{0})
	return string(name)
}

// codeEnd returns the end of the executable section around a link address, or 0.
func (p *peFile) codeEnd(addr uint64) uint64 {
	for _, s := range p.Sections {
		if s.Exec && addr-s.Addr < s.Size {
			return s.Addr + s.Size
		}
	}
	return 0
}

func (f inner) ImageSize() uint64 {
	if f.pe == nil {
		return 0
	}
	return f.pe.imageSize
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
