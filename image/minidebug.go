package image

import (
	"bytes"
	"crypto/sha256"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"hash/crc64"
	"io"

	"github.com/ulikunitz/xz"
	"github.com/ulikunitz/xz/lzma"

	"github.com/backtrail/backtrail/internal/memcap"
)

// Symbol tables shrink about tenfold, and the padding in small ones far more.
const (
	maxMiniDebugRatio = 64
	minMiniDebugLimit = 4 << 20
	maxMiniDebugLimit = 256 << 20
)

// miniDebugSymbols reads .gnu_debugdata: a compressed ELF file that holds the
// functions that the dynamic symbols leave out.
func (f *File) miniDebugSymbols() []candidate {
	const part = ".gnu_debugdata"
	s := f.elf.section(part)
	if s == nil {
		return nil
	}
	inner, err := f.elf.miniDebugFile(s)
	if err != nil {
		f.warn(part, err)
		return nil
	}
	list, _ := f.symtab(inner, part)
	return list
}

func (e *elfFile) miniDebugFile(s *elf.SectionHeader) (*elfFile, error) {
	packed, err := e.contents(s)
	if err != nil {
		return nil, err
	}
	data, err := unxz(packed, min(max(maxMiniDebugRatio*len(packed), minMiniDebugLimit), maxMiniDebugLimit))
	if err != nil {
		return nil, err
	}
	inner, err := Parse("contents", data)
	if err != nil {
		return nil, err
	}
	if inner.elf == nil || inner.elf.sections == nil {
		return nil, errors.New("does not hold an ELF file with sections")
	}
	return inner.elf, nil
}

var errBadXZ = errors.New("is not valid xz data")

// unxz expands an xz stream to at most limit bytes. It walks the blocks itself
// because xz.Reader allocates whatever dictionary a block asks for, up to 4 GiB.
func unxz(packed []byte, limit int) ([]byte, error) {
	const magic, headerSize = "\xfd7zXZ\x00", 12
	if len(packed) < headerSize || string(packed[:len(magic)]) != magic {
		return nil, errBadXZ
	}
	checkKind := packed[len(magic)+1] & 15
	var out bytes.Buffer
	for rest := packed[headerSize:]; len(rest) > 0; {
		if rest[0] == 0 { // the index follows the last block
			return out.Bytes(), nil
		}
		start := 4 * (int(rest[0]) + 1)
		end, size := lzma2Extent(rest, start)
		if end == 0 {
			break
		}
		if size > limit-out.Len() {
			return nil, fmt.Errorf("expands to more than %d bytes", limit)
		}
		if err := memcap.Check(uint64(out.Len() + 2*size)); err != nil {
			return nil, err
		}
		r, err := lzma.Reader2Config{DictCap: max(size, lzma.MinDictCap)}.NewReader2(bytes.NewReader(rest[start:end]))
		if err == nil {
			out.Grow(size + bytes.MinRead)
			_, err = io.CopyN(&out, r, int64(size))
		}
		if err != nil {
			return nil, fmt.Errorf("%w: %w", errBadXZ, err)
		}
		sum := xzCheck(checkKind, out.Bytes()[out.Len()-size:])
		var ok bool
		if rest, ok = bytes.CutPrefix(rest[min((end+3)&^3, len(rest)):], sum); !ok {
			return nil, fmt.Errorf("%w: wrong checksum", errBadXZ)
		}
	}
	return nil, fmt.Errorf("%w: it is cut short", errBadXZ)
}

// lzma2Extent walks the chunks from data[at:] and returns where they end and how
// many bytes they expand to. end is 0 if they are cut short.
func lzma2Extent(data []byte, at int) (end, size int) {
	field := func(offset int) int { return int(binary.BigEndian.Uint16(data[at+offset:])) + 1 }
	for at+5 <= len(data) && size <= maxMiniDebugLimit {
		switch control := int(data[at]); {
		case control == 0:
			return at + 1, size
		case control < 0x80: // stored
			size += field(1)
			at += 3 + field(1)
		case control < 0xc0:
			size += control&0x1f<<16 + field(1)
			at += 5 + field(3)
		default: // with a byte of properties
			size += control&0x1f<<16 + field(1)
			at += 6 + field(3)
		}
	}
	if size > maxMiniDebugLimit {
		return at, size
	}
	return 0, 0
}

// xzCheck returns the checksum that follows a block.
func xzCheck(kind byte, data []byte) []byte {
	switch kind {
	case xz.CRC32:
		return binary.LittleEndian.AppendUint32(nil, crc32.ChecksumIEEE(data))
	case xz.CRC64:
		return binary.LittleEndian.AppendUint64(nil, crc64.Checksum(data, crc64.MakeTable(crc64.ECMA)))
	case xz.SHA256:
		sum := sha256.Sum256(data)
		return sum[:]
	}
	return nil
}
