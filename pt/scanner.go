package pt

import (
	"errors"
	"fmt"
	"io"

	"github.com/backtrail/backtrail/pt/packet"
)

// boundary says what follows a span of trace bytes.
type boundary uint8

const (
	beforeMore boundary = iota // more of the same segment; a packet may be split
	beforePSB
	beforeEnd
)

const (
	// lookahead is the least that a span holds unless its segment ends sooner.
	lookahead = 16 << 10
	// psbMargin is how near the end of a window a PSB can't yet be told for sure.
	psbMargin = packet.PSBSize + 2
)

// scanner reads a stream through a window and divides it into segments, each
// from one PSB to the next. PSBs are found by their pattern, not by decoding,
// so damage in one segment can't hide the start of the next.
type scanner struct {
	stream *Stream
	buffer []byte
	window []byte // the stream from base on
	base   int64
}

func (s *scanner) reset(stream *Stream) {
	s.stream, s.window, s.base = stream, stream.whole, 0
	if data, ok := stream.Data.(interface{ Packets() []byte }); ok {
		s.window = data.Packets()
	}
}

func (s *scanner) fill(offset int64) error {
	s.base, s.window = offset, s.buffer[:min(int64(len(s.buffer)), s.stream.Size-offset)]
	n, err := s.stream.Data.ReadAt(s.window, offset)
	if n == len(s.window) {
		return nil
	}
	if err == nil || errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return fmt.Errorf("reading the trace at offset %#x: %w", s.stream.Offset+offset+int64(n), err)
}

// span returns the bytes from offset up to the next PSB that starts at least
// skip bytes on, or as many as are at hand.
func (s *scanner) span(offset int64, skip int) ([]byte, boundary, error) {
	for fresh := false; ; fresh = true {
		if start := offset - s.base; start >= 0 && start+int64(skip) <= int64(len(s.window)) {
			data := s.window[start:]
			atEnd := s.base+int64(len(s.window)) == s.stream.Size
			psb := packet.IndexPSB(data[skip:])
			switch {
			case psb >= 0 && (atEnd || skip+psb+psbMargin <= len(data)):
				return data[:skip+psb], beforePSB, nil
			case atEnd:
				return data, beforeEnd, nil
			case fresh || len(data) >= lookahead+psbMargin:
				return data[:len(data)-psbMargin], beforeMore, nil
			}
		}
		if err := s.fill(offset); err != nil {
			return nil, beforeEnd, err
		}
	}
}

// seek returns the offset of the first PSB in [offset, limit), or limit, and
// whether anything but padding comes before it.
func (s *scanner) seek(offset, limit int64) (psb int64, skipped bool, err error) {
	for offset < limit {
		data, next, err := s.span(offset, 0)
		if err != nil {
			return 0, false, err
		}
		skipped = skipped || skipPadding(data, 0) < len(data)
		offset += int64(len(data))
		if next != beforeMore {
			break
		}
	}
	return min(offset, limit), skipped, nil
}
