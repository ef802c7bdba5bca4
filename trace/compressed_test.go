package trace

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/backtrail/backtrail/internal/pttest"
	"github.com/backtrail/backtrail/internal/unpack"
)

func gzipped(data []byte) []byte {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, _ = w.Write(data)
	w.Close()
	return packed.Bytes()
}

func zstded(data []byte) []byte {
	w, _ := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithEncoderLevel(zstd.SpeedFastest))
	return w.EncodeAll(data, nil)
}

func tarred(name string, data []byte) []byte {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	_ = w.WriteHeader(&tar.Header{Name: name, Size: int64(len(data))})
	_, _ = w.Write(data)
	w.Close()
	return archive.Bytes()
}

// openPath opens a recording until the test ends.
func openPath(t *testing.T, path string, options Options) *Trace {
	t.Helper()
	tr, err := Open(path, options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { tr.Close() })
	return tr
}

func TestPackedFilesAndStandardInput(t *testing.T) {
	perf, perfWant := twoCPUs(t)
	raw := pttest.Script("start:9000 tip_pgd")
	options := Options{Images: []Image{{Path: writeFile(t, "code", pttest.Hex("0f05")), Addr: 0x9000}}}
	temporary := t.TempDir()
	defer func(stdin *os.File) { os.Stdin = stdin }(os.Stdin)
	for i, c := range []struct {
		data []byte
		want string
	}{
		{perf, perfWant}, {gzipped(perf), perfWant}, {zstded(perf), perfWant}, {gzipped(tarred("x/perf.data", perf)), perfWant},
		{append(gzipped(perf[:100]), gzipped(perf[100:])...), perfWant},
		{raw, "-1:9000"}, {gzipped(raw), "-1:9000"}, {zstded(raw), "-1:9000"},
	} {
		path := writeFile(t, "file", c.data)
		t.Setenv("TMPDIR", temporary)
		file, err := os.Open(path)
		pipe, writer, pipeErr := os.Pipe()
		if err = errors.Join(err, pipeErr); err != nil {
			t.Fatal(err)
		}
		go func() {
			_, _ = writer.Write(c.data)
			writer.Close()
		}()
		for _, stdin := range []*os.File{nil, file, pipe} {
			if stdin != nil {
				os.Stdin, path = stdin, "-"
			}
			tr := openPath(t, path, options)
			if got, _ := flowOf(t, tr); got != c.want || len(tr.Warnings) > 0 || tr.Close() != nil {
				t.Errorf("case %d from %s: got %s %q", i, path, got, tr.Warnings)
			}
		}
		if err := errors.Join(file.Close(), pipe.Close()); err != nil {
			t.Error(err)
		}
	}
	if left, _ := os.ReadDir(temporary); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}
}

func TestCutCompressedFileIsUsed(t *testing.T) {
	run := pttest.Random(1, 50_000)
	packed := gzipped(run.Trace)
	tr := openPath(t, writeFile(t, "cut.gz", packed[:len(packed)/2]), Options{})
	if tr.Size() < uint64(len(run.Trace)/3) || !strings.Contains(fmt.Sprint(tr.Warnings), "gzip data is cut short") {
		t.Errorf("%d of %d bytes, with %q", tr.Size(), len(run.Trace), tr.Warnings)
	}
}

func TestBombsAreRefusedAndLoopsAreNot(t *testing.T) {
	defer func(limits unpack.Limits) { unpackLimits = limits }(unpackLimits)
	unpackLimits.Free, unpackLimits.Run = 1<<20, 1<<20
	const size = 8 << 20
	start := pttest.Script("start:1000")
	loop := gzipped(bytes.Repeat(append(start, bytes.Repeat(pttest.Script("tnt:TTTTTT"), 16<<10)...), size>>14))
	if tr := openPath(t, writeFile(t, "loop.gz", loop), Options{}); tr.Size() < size || len(loop) > size/200 {
		t.Errorf("%d bytes of trace from %d", tr.Size(), len(loop))
	}
	inner := bytes.Repeat(gzipped(make([]byte, 1<<10)), 1<<14)
	for name, c := range map[string]struct {
		data    []byte
		message string
	}{
		"zeros":  {gzipped(append([]byte("PERFILE2"), make([]byte, size)...)), "repeats one byte"},
		"text":   {gzipped(bytes.Repeat([]byte("no trace"), size/8)), "first 1 MiB"},
		"ratio":  {zstded(bytes.Repeat([]byte("PERFILE2"), size/8)), "more than 4096 times"},
		"twice":  {gzipped(gzipped(start)), "compressed twice"},
		"nested": {gzipped(tarred("perf.symbols.tar.bz2", inner)), "decompression bomb"},
	} {
		if _, err := New(bytes.NewReader(c.data), int64(len(c.data)), Options{}); err == nil || !strings.Contains(err.Error(), c.message) {
			t.Errorf("%s: %v", name, err)
		}
	}
}
