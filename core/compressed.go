package core

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"math"
	"sync"

	"github.com/klauspost/compress/zstd"

	"github.com/backtrail/backtrail/internal/memcap"
)

const (
	chunkSize = 64 << 10

	// What a compressed core may take of memory, whatever its size.
	maxKept   = 256 << 20
	maxRecent = 16 << 20 / chunkSize
	maxWindow = 128 << 20

	// What it may take of time, after the first pass: so many more passes, or so many bytes.
	rereads        = 4
	leastAllowance = 16 << 30
)

var errScattered = errors.New("what is needed is too scattered in the compressed core: unpack it first")

// A part is a range of the core file.
type part struct{ offset, size uint64 }

// A stream gives random access to compressed data, which can only be read from
// its start. It keeps the chunks that it is told will be needed, and the latest
// others. For anything else that lies behind it, it starts again.
type stream struct {
	open func() (io.Reader, error)

	mu     sync.Mutex
	reader io.Reader // nil before the first read
	next   int64     // the chunk that reader gives next
	size   int64     // math.MaxInt64 until the end has been seen
	err    error     // why the data ended early

	reached   int64 // the most that next has been
	allowance int64 // how many more bytes ReadAt may unpack

	chunks map[int64][]byte
	needed map[int64]bool
	recent []int64 // the chunks held that are not needed, oldest first
}

// decompress returns nil if r is not compressed.
func decompress(r *io.SectionReader) (*stream, error) {
	magic := make([]byte, 4)
	_, _ = r.ReadAt(magic, 0) // the caller meets any error again
	rewound := func() io.Reader { return bufio.NewReaderSize(io.NewSectionReader(r, 0, r.Size()), chunkSize) }
	s := &stream{size: math.MaxInt64, allowance: leastAllowance, chunks: map[int64][]byte{}, needed: map[int64]bool{}}
	switch {
	case string(magic) == "\x28\xb5\x2f\xfd" || magic[0]&0xf0 == 0x50 && string(magic[1:]) == "\x2a\x4d\x18":
		decoder, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderLowmem(false), zstd.WithDecoderMaxWindow(maxWindow))
		if err != nil {
			return nil, err
		}
		s.open = func() (io.Reader, error) { return decoder, decoder.Reset(rewound()) }
	case bytes.HasPrefix(magic, []byte("\x1f\x8b")):
		s.open = func() (io.Reader, error) { return gzip.NewReader(rewound()) }
	case string(magic) == "\x04\x22\x4d\x18":
		return nil, errors.New("is compressed with lz4: unpack it first")
	case string(magic) == "\xfd7zX":
		return nil, errors.New("is compressed with xz: unpack it first")
	default:
		return nil, nil
	}
	return s, nil
}

// survey reads up to the end that the headers give, and returns how far the data
// goes. On its way it keeps parts, in order, as far as there is room.
func (s *stream) survey(parts []part, end uint64) (int64, error) {
	if end > maxUnpacked {
		return 0, fmt.Errorf("would unpack to %d GiB; the limit is %d GiB: unpack it first", end>>30, maxUnpacked>>30)
	}
	room := memcap.Share(maxKept) / chunkSize
	for _, p := range parts {
		for at := p.offset &^ (chunkSize - 1); p.size > 0 && at < p.offset+p.size && uint64(len(s.needed)) < room; at += chunkSize {
			s.needed[int64(at/chunkSize)] = true
		}
	}
	// Reading a little further reaches the checksum.
	length := s.lengthUpTo(int64(end) + chunkSize)
	s.allowance = max(rereads*length, s.allowance)
	return length, nil
}

func (s *stream) lengthUpTo(end int64) int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	if end > s.reached*chunkSize {
		s.chunk(min(end, maxUnpacked) / chunkSize)
	}
	return min(end, s.size)
}

// damage returns why the data ended early, or nil.
func (s *stream) damage() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err == nil {
		return nil
	}
	return fmt.Errorf("the compressed data is cut short or damaged: %w", s.err)
}

// ReadAt implements [io.ReaderAt]. Damage counts as the end.
func (s *stream) ReadAt(buf []byte, offset int64) (done int, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for done < len(buf) {
		at := offset + int64(done)
		if err := s.afford(at / chunkSize); err != nil {
			return done, err
		}
		chunk := s.chunk(at / chunkSize)
		if at%chunkSize >= int64(len(chunk)) {
			return done, io.EOF
		}
		done += copy(buf[done:], chunk[at%chunkSize:])
	}
	return done, nil
}

// afford takes the cost of reaching a chunk from the allowance.
func (s *stream) afford(index int64) error {
	if _, held := s.chunks[index]; held || index*chunkSize >= s.size {
		return nil
	}
	distance := index + 1
	if index >= s.next {
		distance -= s.next
	}
	if distance > s.allowance/chunkSize {
		return errScattered
	}
	s.allowance -= distance * chunkSize
	return nil
}

// chunk returns nil past the end. The result is valid until the next call.
func (s *stream) chunk(index int64) []byte {
	if chunk, ok := s.chunks[index]; ok || index*chunkSize >= s.size {
		return chunk
	}
	if s.reader == nil || index < s.next {
		reader, err := s.open()
		if err != nil {
			s.size, s.err = 0, err
			return nil
		}
		s.reader, s.next = reader, 0
	}
	for ; s.next <= index && s.next*chunkSize < s.size; s.next++ {
		chunk, held := s.chunks[s.next]
		if !held {
			chunk = s.makeRoom(s.next)
		}
		s.chunks[s.next] = s.fill(chunk[:chunkSize])
	}
	s.reached = max(s.reached, s.next)
	return s.chunks[index]
}

// makeRoom returns a buffer for a chunk.
func (s *stream) makeRoom(index int64) []byte {
	if s.needed[index] {
		return make([]byte, chunkSize)
	}
	s.recent = append(s.recent, index)
	for len(s.recent) > maxRecent {
		oldest := s.recent[0]
		if s.recent = s.recent[1:]; !s.needed[oldest] {
			defer delete(s.chunks, oldest)
			return s.chunks[oldest]
		}
	}
	return make([]byte, chunkSize)
}

func (s *stream) fill(chunk []byte) []byte {
	for done := 0; done < len(chunk); {
		n, err := s.reader.Read(chunk[done:])
		done += n
		if err != nil {
			if s.size = s.next*chunkSize + int64(done); !errors.Is(err, io.EOF) {
				s.err = err
			}
			return chunk[:done]
		}
	}
	return chunk
}
