package perfdata

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/backtrail/backtrail/internal/perfwire"
)

// readAhead is small so that little of a skipped payload is fetched.
const readAhead = 8 << 10

// A frame is a record whose body is not yet interpreted.
type frame struct {
	typ    Type
	misc   uint16
	offset int64
	body   []byte // valid until the next read
	// Some records are followed by data that their size leaves out.
	payloadOffset, payloadSize int64
}

var (
	errCut     = errors.New("cut short")
	errBadSize = errors.New("impossible record size")
)

// A viewer is a file that can show its bytes without copying them. A [Reader]
// uses that for samples with a copy of the stack, most of which is never looked at.
type viewer interface {
	// View returns bytes that are valid until the next call, or nil if it cannot.
	View(offset int64, size int) []byte
}

// A scanner splits part of a file into frames.
type scanner struct {
	file     io.ReaderAt
	order    binary.ByteOrder
	pos, end int64
	cut      bool // the end fell inside a payload

	skipSamples bool   // their frames have no body
	viewer      viewer // set at the first large sample, if the file is one

	window      []byte
	windowStart int64
}

// peek returns n bytes at the current position.
func (s *scanner) peek(n int) ([]byte, error) {
	if int64(n) > s.end-s.pos {
		return nil, errCut
	}
	if s.viewer != nil {
		if b := s.viewer.View(s.pos, n); b != nil {
			return b, nil
		}
	}
	if s.pos < s.windowStart || s.pos+int64(n) > s.windowStart+int64(len(s.window)) {
		ahead := readAhead
		if s.pos > s.windowStart+int64(len(s.window))+readAhead {
			ahead = readAhead / 16 // one long payload tends to follow another
		}
		size := int(min(int64(max(n, ahead)), s.end-s.pos))
		if cap(s.window) < size {
			s.window = make([]byte, size)
		}
		s.window, s.windowStart = s.window[:size], s.pos
		if err := readFull(s.file, s.window, s.pos); err != nil {
			s.window = s.window[:0]
			return nil, err
		}
	}
	return s.window[s.pos-s.windowStart:][:n], nil
}

// next returns io.EOF at a clean end. After an error it stays where it was.
func (s *scanner) next() (frame, error) {
	if s.cut {
		return frame{}, errCut
	}
	if s.pos >= s.end {
		return frame{}, io.EOF
	}
	b, err := s.peek(perfwire.RecordHeaderSize)
	if err != nil {
		return frame{}, err
	}
	f, size := parseFrameHeader(b, s.order)
	if size < perfwire.RecordHeaderSize {
		return frame{}, errBadSize
	}
	if f.typ == TypeSample && size > readAhead/2 && s.viewer == nil {
		s.viewer, _ = s.file.(viewer)
	}
	if s.skipSamples && f.typ == TypeSample && int64(size) <= s.end-s.pos {
		f.offset = s.pos
		s.pos += int64(size)
		return f, nil
	}
	if b, err = s.peek(size); err != nil {
		return frame{}, err
	}
	f.offset, f.body = s.pos, b[perfwire.RecordHeaderSize:]
	s.pos += int64(size)

	var payload uint64
	switch c := (cursor{data: f.body, order: s.order}); f.typ {
	case TypeAuxtrace:
		payload = c.u64()
	case typeTracingData:
		payload = perfwire.Align8(uint64(c.u32()))
	}
	if left := uint64(s.end - s.pos); payload > left {
		payload, s.cut = left, true
	}
	f.payloadOffset, f.payloadSize = s.pos, int64(payload)
	s.pos += f.payloadSize
	return f, nil
}

func parseFrameHeader(b []byte, order binary.ByteOrder) (f frame, size int) {
	return frame{typ: Type(order.Uint32(b)), misc: order.Uint16(b[4:])}, int(order.Uint16(b[6:]))
}

func readFull(file io.ReaderAt, b []byte, offset int64) error {
	n, err := file.ReadAt(b, offset)
	if n == len(b) {
		return nil
	}
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return fmt.Errorf("reading at offset %#x: %w", offset, err)
}
