package perfdata

import (
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/zstd"

	"github.com/backtrail/backtrail/internal/perfwire"
)

const (
	zstdBlockSize = 128 << 10
	zstdMaxWindow = 128 << 20 // what the highest level uses

	// Real records differ at least in their times, so they stay far below
	// these yields per compressed byte. A decompression bomb does not.
	maxBytesPerByte   = 4096
	maxRecordsPerByte = 8
)

var errBomb = errors.New("it expands more than any real recording does")

// compressedStream joins the payloads of a file's compressed records, which
// form one zstd stream. It scans on its own, because a zstd block may end in a
// record that the Reader has not reached.
type compressedStream struct {
	scanner
	unread   []byte
	consumed int64
}

func (s *compressedStream) Read(p []byte) (int, error) {
	for len(s.unread) == 0 {
		f, err := s.next()
		if err != nil {
			return 0, io.EOF // the Reader reports it on getting there
		}
		switch c := (cursor{data: f.body, order: s.order}); f.typ {
		case typeCompressed:
			s.unread = f.body
		case typeCompressed2:
			if s.unread = c.bytes(c.u64()); c.short {
				return 0, errBadSize
			}
		}
	}
	n := copy(p, s.unread)
	s.unread = s.unread[n:]
	s.consumed += int64(n)
	return n, nil
}

// An inflater gives the records inside compressed records.
type inflater struct {
	stream  compressedStream
	decoder *zstd.Decoder
	reached int64 // offset of the last compressed record that the Reader passed

	buffer, pending []byte
	bytes, records  int64
	done            bool
}

// newInflater starts at the compressed record that s has just passed.
func newInflater(s *scanner, offset int64) (*inflater, error) {
	z := &inflater{buffer: make([]byte, 2*zstdBlockSize)}
	z.stream.scanner = scanner{file: s.file, order: s.order, pos: offset, end: s.end}
	// With a concurrency of 1 the decoder starts no goroutine, and one Read
	// takes one block.
	var err error
	z.decoder, err = zstd.NewReader(&z.stream, zstd.WithDecoderConcurrency(1),
		zstd.WithDecoderLowmem(true), zstd.WithDecoderMaxWindow(zstdMaxWindow))
	return z, err
}

// next returns io.EOF when the compressed records reached so far hold no more.
func (z *inflater) next() (frame, error) {
	for {
		if len(z.pending) >= perfwire.RecordHeaderSize {
			f, size := parseFrameHeader(z.pending, z.stream.order)
			if size <= len(z.pending) {
				return z.take(f, size)
			}
		}
		if z.done || z.stream.pos > z.reached && len(z.stream.unread) == 0 {
			return frame{}, io.EOF
		}
		if err := z.fill(); err != nil {
			return z.fail(err)
		}
	}
}

func (z *inflater) take(f frame, size int) (frame, error) {
	z.records++
	switch {
	case size < perfwire.RecordHeaderSize:
		return z.fail(errBadSize)
	case z.records > maxRecordsPerByte*z.stream.consumed:
		return z.fail(errBomb)
	case f.typ == TypeAuxtrace || f.typ == typeTracingData || f.typ == perfwire.TypeEventType ||
		f.typ == typeCompressed || f.typ == typeCompressed2:
		return z.fail(fmt.Errorf("it holds a record of type %v", f.typ))
	}
	f.offset, f.body = z.reached, z.pending[perfwire.RecordHeaderSize:size]
	z.pending = z.pending[size:]
	return f, nil
}

func (z *inflater) fill() error {
	kept := copy(z.buffer, z.pending)
	n, err := z.decoder.Read(z.buffer[kept:])
	z.pending = z.buffer[:kept+n]
	z.bytes += int64(n)
	switch {
	case z.bytes > maxBytesPerByte*z.stream.consumed+zstdBlockSize:
		return errBomb
	case errors.Is(err, io.EOF):
		z.done = true
		return nil
	}
	return err
}

func (z *inflater) fail(err error) (frame, error) {
	z.done, z.pending = true, nil
	return frame{}, err
}
