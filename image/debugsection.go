package image

import (
	"bytes"
	"cmp"
	"debug/elf"
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/backtrail/backtrail/internal/buildid"
	unzlib "github.com/backtrail/backtrail/internal/inflate"
	"github.com/backtrail/backtrail/internal/innards"
)

// debugSection implements [innards.DebugSection]. It is nil for a section that is absent.
type debugSection struct {
	holder *File
	header *elf.SectionHeader
	size   uint64

	// The rest is for a compressed section.
	mu     sync.Mutex
	unpack func() (ready int, err error) // goes a step further
	data   []byte
	ready  atomic.Uint64
	err    error
}

// debugHolder returns the file that has f's debug information, or nil.
func (f *File) debugHolder() *File {
	if f.elf == nil {
		return nil
	} else if f.elf.namedSection(".debug_info") != nil || f.elf.section(".debug_str") != nil && len(f.elf.progs) == 0 {
		return f
	} else if local := f.debugInfoFile(); local != nil {
		return local
	}
	return f.fetchedDebugFile()
}

func (f inner) DebugSection(name string) innards.DebugSection { return f.debugSection(name) }

func (f *File) debugSection(name string) *debugSection {
	holder := f.debugHolder()
	if holder == nil {
		return nil
	}
	header := holder.elf.namedSection(name)
	if header == nil {
		return nil
	}
	s := &debugSection{holder: holder, header: header, size: holder.clip(Segment{Offset: header.Offset, Size: header.Size}).Size}
	if header.Flags&elf.SHF_COMPRESSED != 0 || header.Name != name {
		s.err = s.prepare()
	}
	return s
}

func (s *debugSection) prepare() error {
	e, headerSize := s.holder.elf, s.holder.elf.byClass(12, 24)
	head, err := e.src.read(s.header.Offset, headerSize)
	if err != nil || s.header.Flags&elf.SHF_COMPRESSED == 0 || s.size < headerSize ||
		elf.CompressionType(e.order.Uint32(head)) != elf.COMPRESS_ZLIB {
		s.data, err = e.decompressed(s.header) // zstd is quick, and the old format is rare
		s.size, s.unpack = uint64(len(s.data)), func() (int, error) { return len(s.data), nil }
		return err
	}
	packedSize := s.size - headerSize
	s.size = e.word(head[e.wordSize:])
	s.unpack = func() (int, error) {
		packed, err := e.src.read(s.header.Offset+headerSize, packedSize)
		if err = cmp.Or(err, checkUnpacked(packedSize, s.size)); err != nil {
			return 0, err
		}
		s.data = make([]byte, s.size)
		decoder, err := unzlib.New(s.data, packed)
		if err == nil {
			s.unpack = decoder.Next
		}
		return 0, err
	}
	return nil
}

func (s *debugSection) Exists() bool { return s != nil }

func (s *debugSection) Size() uint64 {
	if s == nil {
		return 0
	}
	return s.size
}

func (s *debugSection) Bytes(offset, size uint64) ([]byte, error) {
	if s == nil {
		return nil, nil
	}
	offset = min(offset, s.size)
	end := offset + min(size, s.size-offset)
	if s.header.Flags&elf.SHF_COMPRESSED == 0 && s.header.Name[1] != 'z' {
		return s.holder.Bytes(s.header.Offset+offset, end-offset)
	}
	for s.ready.Load() < max(end, 1) {
		if err := s.advance(max(end, 1)); err != nil {
			return nil, fmt.Errorf("%s: section %s: %w", s.holder.Path, s.header.Name, err)
		}
	}
	return s.data[offset:end:end], nil
}

// advance takes one step, so that a reader that wants less need not wait for one that wants more.
func (s *debugSection) advance(end uint64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.ready.Load() >= end:
		return nil
	case s.err != nil:
	case s.size == 0:
		s.err = errors.New("is empty")
	default:
		var ready int
		ready, s.err = s.unpack()
		s.ready.Store(uint64(ready))
	}
	return s.err
}

func (f inner) DebugSupplement() (string, error) {
	holder := f.debugHolder()
	if holder == nil {
		return "", nil
	}
	link, _, err := holder.SectionData(".gnu_debugaltlink")
	name, buildID, ok := bytes.Cut(link, []byte{0})
	if !ok || len(buildID) == 0 {
		return "", err
	}
	path := string(name)
	places := []string{path}
	if !filepath.IsAbs(path) {
		home, _ := filepath.EvalSymlinks(holder.Path)
		places = []string{filepath.Join(filepath.Dir(home), path)}
	}
	for _, dir := range f.debugDirs {
		places = append(places, under(dir, path), buildid.Path(under(dir, systemDebugDir), buildID)+".debug")
	}
	for _, place := range append(places, buildid.Path(systemDebugDir, buildID)+".debug") {
		if file, err := Open(place); err == nil && bytes.Equal(file.BuildID, buildID) {
			file.Close()
			return file.Path, nil
		}
	}
	if file := FetchDebugFile(filepath.Base(path), buildID); file != nil {
		file.Close()
		return file.Path, nil
	}
	return "", &NotFoundError{path, buildID}
}
