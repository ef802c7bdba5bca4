package image

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/backtrail/backtrail/internal/memcap"
	"github.com/backtrail/backtrail/internal/regular"
)

const (
	chunkSize = 64 << 10 // unit of cached reads
	maxRead   = math.MaxInt32
	maxTable  = 512 << 20

	// maxHeld bounds the descriptors that all files together keep open.
	maxHeld = 64
)

var (
	errPastEnd = errors.New("lies past the end of the file")
	errChanged = errors.New("the file changed after it was opened")
)

// source holds a file's bytes: in memory, or on disk behind a cache.
type source struct {
	size uint64
	data []byte
	disk *diskFile // nil for a file in memory

	mu        sync.Mutex
	spans     map[uint64]*span // by chunk: the span that reaches furthest from it
	cacheSize uint64
	recent    [32]atomic.Pointer[span] // by chunk, in front of the lock and the map
}

type span struct {
	offset uint64
	data   []byte
}

func (s span) end() uint64 { return s.offset + uint64(len(s.data)) }

func (s span) part(from, to uint64) []byte { return slices.Clip(s.data[from-s.offset : to-s.offset]) }

func memorySource(data []byte) *source {
	return &source{size: uint64(len(data)), data: data}
}

func openSource(path string) (*source, error) {
	file, info, err := regular.Open(path)
	if err != nil {
		return nil, err
	}
	if abs, err := filepath.Abs(path); err == nil {
		path = abs
	}
	disk := &diskFile{path: path, info: info, file: file}
	hold(disk)
	return &source{size: uint64(info.Size()), disk: disk, spans: map[uint64]*span{}}, nil
}

func (s *source) release() {
	if s.disk != nil {
		s.disk.close()
	}
}

func (s *source) has(offset, size uint64) bool { return offset <= s.size && size <= s.size-offset }

// read returns exactly size bytes and caches nothing.
func (s *source) read(offset, size uint64) ([]byte, error) {
	switch {
	case !s.has(offset, size):
		return nil, errPastEnd
	case s.disk == nil:
		return s.data[offset : offset+size : offset+size], nil
	case size > maxRead:
		return nil, fmt.Errorf("%d bytes are too many to read at once; the limit is 2 GiB", size)
	}
	if err := memcap.Check(size); err != nil {
		return nil, err
	}
	data := make([]byte, size)
	if _, err := s.disk.ReadAt(data, int64(offset)); err != nil {
		return nil, err
	}
	return data, nil
}

// table is like read for a table, of which a copy or an index is made.
func (s *source) table(offset, size uint64) ([]byte, error) {
	switch {
	case !s.has(offset, size):
		return nil, errPastEnd
	case size > maxTable:
		return nil, fmt.Errorf("has %d bytes; the limit is %d MiB", size, maxTable>>20)
	}
	if err := memcap.Check(2 * size); err != nil {
		return nil, err
	}
	return s.read(offset, size)
}

// cached is like read for a range known to be inside the file.
func (s *source) cached(offset, size uint64) ([]byte, error) {
	if s.disk == nil {
		return s.read(offset, size)
	}
	end := offset + size
	slot := &s.recent[offset/chunkSize%uint64(len(s.recent))]
	if hit := slot.Load(); hit != nil && hit.offset <= offset && end <= hit.end() {
		return hit.part(offset, end), nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	hit := s.spans[offset/chunkSize]
	if hit == nil || hit.end() < end {
		from, to := offset&^(chunkSize-1), min((end+chunkSize-1)&^(chunkSize-1), s.size)
		if s.cacheSize > s.size && s.size <= maxRead {
			from, to = 0, s.size // overlapping reads must not pile up
		}
		data, err := s.read(from, to-from)
		if err != nil {
			return nil, err
		}
		hit = &span{from, data}
		s.cacheSize += to - from
		for chunk := from / chunkSize; chunk*chunkSize < to; chunk++ {
			if old := s.spans[chunk]; old == nil || old.end() < to {
				s.spans[chunk] = hit
			}
		}
	}
	slot.Store(hit)
	return hit.part(offset, end), nil
}

// stream reads size bytes at offset without holding them all in memory.
func (s *source) stream(offset, size uint64) *io.SectionReader {
	var from io.ReaderAt = s.disk
	if s.disk == nil {
		from = bytes.NewReader(s.data)
	}
	offset = min(offset, s.size)
	return io.NewSectionReader(from, int64(offset), int64(min(size, s.size-offset)))
}

// diskFile is a file whose descriptor may be closed between reads.
type diskFile struct {
	path string
	info fs.FileInfo

	mu   sync.Mutex
	file *os.File
}

// ReadAt fills p, unless the file is no longer the one that was opened.
func (d *diskFile) ReadAt(p []byte, offset int64) (int, error) {
	reopened := false
	d.mu.Lock()
	defer func() {
		d.mu.Unlock()
		if reopened {
			hold(d)
		}
	}()
	if d.file == nil {
		file, _, err := regular.Open(d.path)
		if err != nil {
			return 0, err
		}
		d.file, reopened = file, true
	}
	info, err := d.file.Stat()
	if err != nil {
		return 0, err
	}
	if !os.SameFile(info, d.info) || info.Size() != d.info.Size() || !info.ModTime().Equal(d.info.ModTime()) {
		return 0, errChanged
	}
	n, err := d.file.ReadAt(p, offset)
	if errors.Is(err, io.EOF) {
		err = errChanged
	}
	return n, err
}

func (d *diskFile) close() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.file != nil {
		d.file.Close()
		d.file = nil
	}
}

// held lists the files with a descriptor, oldest first. Holding one keeps a
// file readable after it is deleted or replaced.
var held struct {
	sync.Mutex
	files []*diskFile
}

func hold(d *diskFile) {
	if runtime.GOOS == "windows" {
		d.close() // an open file could not be deleted
		return
	}
	held.Lock()
	defer held.Unlock()
	held.files = append(slices.DeleteFunc(held.files, func(other *diskFile) bool {
		return other == d || other.closed()
	}), d)
	if len(held.files) > maxHeld {
		held.files[0].close()
		held.files = slices.Delete(held.files, 0, 1)
	}
}

func (d *diskFile) closed() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.file == nil
}
