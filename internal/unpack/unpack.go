// Package unpack decompresses whole files, and refuses decompression bombs.
package unpack

import (
	"bufio"
	"bytes"
	"compress/bzip2"
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
)

// Format is a kind of compression.
type Format string

// The formats.
const (
	Gzip  Format = "gzip"
	Zstd  Format = "zstd"
	Bzip2 Format = "bzip2"
)

// FormatOf returns the format of a file that starts with head, or "".
func FormatOf(head []byte) Format {
	var magic [10]byte
	copy(magic[:], head)
	switch {
	case string(magic[:3]) == "\x1f\x8b\x08":
		return Gzip
	case string(magic[:4]) == "\x28\xb5\x2f\xfd", magic[0]&0xf0 == 0x50 && string(magic[1:4]) == "\x2a\x4d\x18":
		return Zstd // the second is a skippable frame, with which pzstd starts
	case string(magic[:3]) == "BZh" && string(magic[4:]) == "1AY&SY":
		return Bzip2
	}
	return ""
}

// Limits says how far data may expand.
type Limits struct {
	// Free bytes are always allowed, and Ratio more for each compressed byte read.
	Free, Ratio int64
	// Run bounds a stretch in which all bytes are the same, and Total the whole.
	Run, Total int64
}

// Recordings suits traces and profiles. A loop's trace shrinks about a
// thousandfold, and no trace goes without a PSB for more than 64 MiB.
var Recordings = Limits{Free: 256 << 20, Ratio: 4096, Run: 256 << 20, Total: 64 << 30}

// ErrBomb is wrapped by the error for data that passes a limit.
var ErrBomb = errors.New("it is taken for a decompression bomb; unpack it yourself if it is none")

// maxWindow is what zstd's highest level and --long use.
const maxWindow = 128 << 20

// A Reader gives the contents of compressed data. Data that is cut short ends
// with an error that wraps [io.ErrUnexpectedEOF].
type Reader struct {
	format  Format
	limits  Limits
	packed  counter
	decoder io.Reader

	total, run int64
	last       byte
}

type counter struct {
	io.Reader
	count int64
}

func (c *counter) Read(p []byte) (int, error) {
	n, err := c.Reader.Read(p)
	c.count += int64(n)
	return n, err
}

// NewReader starts no goroutine, so the Reader needs no closing.
func NewReader(packed io.Reader, format Format, limits Limits) (*Reader, error) {
	r := &Reader{format: format, limits: limits, packed: counter{Reader: packed}}
	buffered := bufio.NewReaderSize(&r.packed, 32<<10)
	var err error
	switch format {
	case Gzip:
		r.decoder, err = gzip.NewReader(buffered)
	case Zstd:
		r.decoder, err = zstd.NewReader(buffered, zstd.WithDecoderConcurrency(1),
			zstd.WithDecoderLowmem(false), zstd.WithDecoderMaxWindow(maxWindow))
	default:
		r.decoder = bzip2.NewReader(buffered)
	}
	if err != nil {
		return nil, r.damaged(err)
	}
	return r, nil
}

func (r *Reader) Read(p []byte) (int, error) {
	n, err := r.decoder.Read(p)
	r.total += int64(n)
	r.measureRun(p[:n])
	switch limits := r.limits; {
	case r.total > limits.Free+limits.Ratio*r.packed.count:
		return 0, fmt.Errorf("the %s data expands more than %d times, so %w", r.format, limits.Ratio, ErrBomb)
	case r.run > limits.Run:
		return 0, fmt.Errorf("the %s data repeats one byte for more than %d MiB, so %w", r.format, limits.Run>>20, ErrBomb)
	case r.total > limits.Total:
		return 0, fmt.Errorf("the %s data expands to more than %d GiB, so %w", r.format, limits.Total>>30, ErrBomb)
	case err == nil || errors.Is(err, io.EOF):
		return n, err
	}
	return n, r.damaged(err)
}

// measureRun counts only whole reads, which is near enough and costs nothing on real data.
func (r *Reader) measureRun(data []byte) {
	switch n := len(data); {
	case n == 0:
	case data[0] == r.last && bytes.Equal(data[1:], data[:n-1]):
		r.run += int64(n)
	default:
		r.run, r.last = 0, data[n-1]
	}
}

func (r *Reader) damaged(err error) error {
	switch {
	case errors.Is(err, io.ErrUnexpectedEOF):
		return fmt.Errorf("the %s data is cut short (%w)", r.format, err)
	case errors.Is(err, zstd.ErrWindowSizeExceeded), errors.Is(err, zstd.ErrDecoderSizeExceeded):
		return fmt.Errorf("the zstd data needs a window of more than %d MiB; unpack it first", maxWindow>>20)
	}
	return fmt.Errorf("the %s data is damaged: %w", r.format, err)
}
