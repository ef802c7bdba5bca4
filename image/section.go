package image

import (
	"bytes"
	"compress/zlib"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/klauspost/compress/zstd"

	"github.com/backtrail/backtrail/internal/innards"
	"github.com/backtrail/backtrail/internal/memcap"
)

// SectionData returns the decompressed contents and the link address of an ELF
// section, loaded or not. If the file has no debug information of its own, a
// .debug_* section comes from its separate debug file. A section that is absent
// gives nil and no error. The caller must not change the result.
func (f *File) SectionData(name string) (data []byte, addr uint64, err error) {
	if f.elf == nil {
		return nil, 0, nil
	}
	holder := f
	s := f.elf.namedSection(name)
	if s == nil && strings.HasPrefix(name, ".debug_") && f.elf.namedSection(".debug_info") == nil {
		if holder = f.debugInfoFile(); holder != nil {
			s = holder.elf.namedSection(name)
		}
	}
	if s == nil {
		return nil, 0, nil
	}
	if data, err = holder.elf.decompressed(s); err != nil {
		return nil, 0, fmt.Errorf("%s: section %s: %w", holder.Path, s.Name, err)
	}
	return data, s.Addr, nil
}

// namedSection also knows the old names of compressed sections.
func (e *elfFile) namedSection(name string) *elf.SectionHeader {
	if rest, ok := strings.CutPrefix(name, ".debug_"); ok {
		return e.section(name, ".zdebug_"+rest)
	}
	return e.section(name)
}

type debugInfoKey struct{}

// debugInfoFile returns the separate debug file, or nil. The search for symbols
// warns of the candidates that don't fit.
func (f *File) debugInfoFile() *File {
	return innards.Memo(f, debugInfoKey{}, func() *File {
		link, _ := f.elf.debugLink()
		for _, path := range f.debugCandidates(link.name) {
			if debug, _ := f.openDebugFile(path, link); debug != nil {
				return debug
			}
		}
		return nil
	})
}

func (e *elfFile) decompressed(s *elf.SectionHeader) ([]byte, error) {
	const oldHeaderSize = 12
	data, err := e.src.read(s.Offset, s.Size)
	switch headerSize := e.byClass(12, 24); {
	case err != nil:
		return nil, err
	case s.Flags&elf.SHF_COMPRESSED != 0:
		if s.Size < headerSize {
			return nil, errors.New("the compression header is cut short")
		}
		return inflate(elf.CompressionType(e.order.Uint32(data)), data[headerSize:], e.word(data[e.wordSize:]))
	case strings.HasPrefix(s.Name, ".zdebug_") && len(data) >= oldHeaderSize && bytes.HasPrefix(data, []byte("ZLIB")):
		return inflate(elf.COMPRESS_ZLIB, data[oldHeaderSize:], binary.BigEndian.Uint64(data[4:]))
	}
	return data, nil
}

// checkUnpacked returns an error if a section is not to be unpacked to the size
// that it claims. Real ones shrink about fivefold, and only small ones far more.
func checkUnpacked(packed, size uint64) error {
	const maxRatio, anyRatioUpTo = 64, 32 << 20
	switch {
	case size > anyRatioUpTo && size/maxRatio > packed:
		return fmt.Errorf("%d compressed bytes claim to hold %d; the limit is %d times as many", packed, size, maxRatio)
	case size > maxRead:
		return fmt.Errorf("%d compressed bytes claim to hold %d; the limit is 2 GiB", packed, size)
	}
	return memcap.Check(size)
}

func inflate(method elf.CompressionType, packed []byte, size uint64) ([]byte, error) {
	if err := checkUnpacked(uint64(len(packed)), size); err != nil {
		return nil, err
	}
	data, err := unpackInto(make([]byte, size), method, packed)
	if err == nil && uint64(len(data)) < size {
		return nil, fmt.Errorf("holds %d bytes, not %d", len(data), size)
	}
	return data, err
}

// unpackInto returns the part of room that it has filled.
func unpackInto(room []byte, method elf.CompressionType, packed []byte) ([]byte, error) {
	switch method {
	case elf.COMPRESS_ZLIB:
		r, err := zlib.NewReader(bytes.NewReader(packed))
		if err != nil {
			return nil, err
		}
		n, err := io.ReadFull(r, room)
		if err != nil && !errors.Is(err, io.ErrUnexpectedEOF) {
			return nil, err
		}
		return room[:n], nil
	case elf.COMPRESS_ZSTD:
		// Unlike a stream, this allocates no window of the size that the data asks for.
		r, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecodeAllCapLimit(true))
		if err != nil {
			return nil, err
		}
		defer r.Close()
		return r.DecodeAll(packed, room[:0])
	}
	return nil, fmt.Errorf("unknown compression method %d", method)
}

// Program returns what the first ELF program header of a type describes. Its
// size is 0 if there is none, or if its address is not in the file.
func (f *File) Program(kind elf.ProgType) Segment {
	if f.elf == nil {
		return Segment{}
	}
	p := f.elf.prog(kind)
	if p == nil {
		return Segment{}
	}
	offset, size := f.elf.locate(p.Vaddr)
	return Segment{p.Vaddr, offset, min(size, p.Filesz), p.Flags&elf.PF_X != 0}
}

func (f inner) Relocatable() bool { return f.elf != nil && f.elf.kind == elf.ET_REL }

// BytesAt is like Bytes for a link address. The result ends early where the
// segment does, and is empty if no segment has the address.
func (f *File) BytesAt(addr, size uint64) ([]byte, error) {
	for _, s := range f.Segments {
		if skip := addr - s.Addr; skip < s.Size {
			return f.Bytes(s.Offset+skip, min(size, s.Size-skip))
		}
	}
	return nil, nil
}
