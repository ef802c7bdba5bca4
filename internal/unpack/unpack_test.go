package unpack

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"
)

func pack(format Format, data []byte) []byte {
	if format == Zstd {
		w, _ := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithEncoderLevel(zstd.SpeedFastest))
		return w.EncodeAll(data, nil)
	}
	var packed bytes.Buffer
	w, _ := gzip.NewWriterLevel(&packed, gzip.BestSpeed)
	_, _ = w.Write(data)
	w.Close()
	return packed.Bytes()
}

func sizeOf(packed []byte, limits Limits) (int64, error) {
	r, err := NewReader(bytes.NewReader(packed), FormatOf(packed), limits)
	if err != nil {
		return 0, err
	}
	return io.Copy(io.Discard, r)
}

func TestLimits(t *testing.T) {
	const size = 4 << 20
	zeros, loop := make([]byte, size), bytes.Repeat([]byte("a loop, "), size/8)
	for _, format := range []Format{Gzip, Zstd} {
		for _, c := range []struct {
			data    []byte
			limits  Limits
			message string
		}{
			{loop, Limits{size, 0, 1 << 20, size}, ""},
			{loop, Limits{0, 1 << 20, 1 << 20, size}, ""},
			{loop, Limits{1 << 20, 10, size, size}, "more than 10 times"},
			{zeros, Limits{size, 0, 1 << 20, size}, "repeats one byte for more than 1 MiB"},
			{loop, Limits{size, 0, size, 1 << 20}, "expands to more than"},
		} {
			n, err := sizeOf(pack(format, c.data), c.limits)
			if c.message == "" && (err != nil || n != size) ||
				c.message != "" && (!errors.Is(err, ErrBomb) || !strings.Contains(err.Error(), c.message) || n > size/2) {
				t.Errorf("%s with %+v: %d bytes, %v", format, c.limits, n, err)
			}
		}
	}
}

func TestDamage(t *testing.T) {
	for _, format := range []Format{Gzip, Zstd} {
		packed := pack(format, bytes.Repeat([]byte("some data"), 1000))
		if _, err := sizeOf(packed[:len(packed)-6], Recordings); !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Errorf("%s, cut short: %v", format, err)
		}
		packed[len(packed)-1]++
		if _, err := sizeOf(packed, Recordings); err == nil || !strings.Contains(err.Error(), "damaged") {
			t.Errorf("%s, damaged: %v", format, err)
		}
	}
}

func FuzzReader(f *testing.F) {
	f.Add(pack(Gzip, make([]byte, 1000)))
	f.Add(pack(Zstd, []byte("some data, some data")))
	f.Add([]byte("BZh91AY&SY\x19\x93\x9bk\x00\x00\x00\x01\x00 \x00 \x00!\x18F\x82\xeeH\xa7\n\x12\x032sm`"))
	f.Fuzz(func(t *testing.T, packed []byte) {
		if n, _ := sizeOf(packed, Limits{1 << 16, 10, 1 << 16, 1 << 20}); n > 1<<16+10*int64(len(packed)) {
			t.Errorf("unpacked %d bytes", n)
		}
	})
}
