package codelist

import (
	"bytes"
	"io"
	"os"
	"testing"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/innards"
	"github.com/backtrail/backtrail/internal/testenv"
)

// FuzzBinary takes whole files through all that reads them: headers, symbols,
// relocations, unwind tables and code.
func FuzzBinary(f *testing.F) {
	for _, flags := range [][]string{
		{"-m64", "-Wl,-z,pack-relative-relocs"},
		{"-m32", "-s"},
		{"-m64", "-s", "-fno-asynchronous-unwind-tables", "-Wl,--hash-style=sysv"},
		{"-m64", "-g1", "-fno-asynchronous-unwind-tables", "-gz"},
	} {
		small := []string{"-O2", "-shared", "-fPIC", "-nostdlib", "-Wl,-z,noseparate-code,-z,norelro,-z,max-page-size=16", "testdata/small.c"}
		data, err := os.ReadFile(testenv.Compile(f, "gcc", "small", append(small, flags...)...))
		if err != nil {
			f.Fatal(err)
		}
		f.Add(data)
		f.Add(data[:len(data)*3/4])
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		file, err := image.Parse("fuzz", data)
		if err != nil {
			return
		}
		var out bytes.Buffer
		_ = Functions(&out, file, Options{JSON: true})
		if n := bytes.Count(out.Bytes(), []byte("\n")); n > len(data)*max(len(file.Segments), 1) {
			t.Errorf("%d functions in %d bytes", n, len(data))
		}
		_, _ = Intervals(io.Discard, file, Options{})
		_, _ = Intervals(io.Discard, file, Options{Check: true})
		for _, s := range file.Sections {
			file.SymbolsAt(s.Addr)
			innards.Of(file).GoFunc(s.Addr)
		}
	})
}
