package image_test

import (
	"bytes"
	"path/filepath"
	"slices"
	"testing"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/testenv"
)

// codeAt returns the bytes that f loads at a symbol's addresses.
func codeAt(f *image.File, symbol image.Symbol) []byte {
	for _, s := range f.Segments {
		if skip := symbol.Start - s.Addr; s.Exec && skip < s.Size {
			code, _ := f.Bytes(s.Offset+skip, symbol.End-symbol.Start)
			return code
		}
	}
	return nil
}

func checkDump(t *testing.T, f *image.File, base uint64) {
	t.Helper()
	if want := []image.Segment{{Addr: base, Size: f.Size(), Exec: true}}; !f.Dump || f.Base() != base || !slices.Equal(f.Segments, want) {
		t.Errorf("%d bytes: dump %v, base %#x, segments %v", f.Size(), f.Dump, f.Base(), f.Segments)
	}
	wantWarning(t, f, "")
}

func TestDumpOrDamagedFile(t *testing.T) {
	for flags, dynamic := range map[string]bool{
		"-pie": true, "-no-pie": true, "-m32": true, "-fuse-ld=lld": true,
		"-Wl,-z,noseparate-code,-z,max-page-size=0x200000": true,
		"-static": false, "-static -fuse-ld=lld": false,
	} {
		t.Run(flags, func(t *testing.T) {
			t.Parallel()
			path := buildProgram(t, "-rdynamic "+flags)
			original, data := openFile(t, path), readFile(t, path)
			main := only(t, original, "main")
			checkCode := func(what string, f *image.File) {
				t.Helper()
				if !bytes.Equal(codeAt(f, main), codeAt(original, main)) {
					t.Errorf("%s, %d bytes: main is misplaced; dump %v", what, f.Size(), f.Dump)
				}
			}

			dumpPath := filepath.Join(t.TempDir(), "dump")
			testenv.Output(t, path, dumpPath)
			memory := readFile(t, dumpPath)
			text := original.Segments[slices.IndexFunc(original.Segments, func(s image.Segment) bool { return s.Exec })]
			codePages := (text.Addr + text.Size - original.Base() + 4095) &^ 4095
			for _, size := range []uint64{uint64(len(memory)), codePages} {
				dump := parseFile(t, memory[:size])
				checkDump(t, dump, original.Base())
				checkCode("dump", dump)
			}
			if first := text.Addr&^4095 - original.Base(); text.Size > 8192 {
				sparse := bytes.Clone(memory[:codePages])
				clear(sparse[first : first+4096])
				checkDump(t, parseFile(t, sparse), original.Base())
			}
			if dynamic {
				dump := parseFile(t, memory[:len(memory)-1])
				checkDump(t, dump, original.Base())
				if got := only(t, dump, "main"); got != main {
					t.Errorf("in the dump main is %x, want %x", got, main)
				}
				if got, want := only(t, dump, "fopen64@plt"), only(t, original, "fopen64@plt"); got != want {
					t.Errorf("in the dump a stub is %x, want %x", got, want)
				}
			}

			for size := (text.Offset + text.Size + 4095) &^ 4095; size < original.Size(); size += 4096 {
				checkCode("cut at a page", parseFile(t, data[:size]))
				checkCode("cut at a page, no sections", parseFile(t, withoutSections(data[:size])))
			}
			cut := parseFile(t, data[:text.Offset+text.Size+1])
			checkCode("cut after the code", cut)
			wantWarning(t, cut, "cut short")
			bare := parseFile(t, withoutSections(data))
			if bare.Dump || !slices.Equal(bare.Segments, original.Segments) {
				t.Errorf("with no sections: dump %v, segments %v", bare.Dump, bare.Segments)
			}
		})
	}
}

// The dynamic table lies in the data, which a dump of the code leaves out.
func TestDumpOfLibraryCode(t *testing.T) {
	path := systemLibc(t)
	original := openFile(t, path)
	text := original.Segments[slices.IndexFunc(original.Segments, func(s image.Segment) bool { return s.Exec })]
	memory := readFile(t, path)[:(text.Offset+text.Size+4095)&^4095]
	// With its real build ID the dump would find an installed debug file.
	memory = bytes.Replace(memory, original.BuildID, bytes.Repeat([]byte{1}, len(original.BuildID)), 1)
	dump := parseFile(t, memory)
	checkDump(t, dump, 0)
	for _, name := range []string{"malloc", "realloc@plt"} {
		if got, want := only(t, dump, name), only(t, original, name); got != want {
			t.Errorf("got %x, want %x", got, want)
		}
	}

	damaged := parseFile(t, bytes.ReplaceAll(memory, []byte("getpwnam\x00"), []byte("getpwnaX\x00")))
	if n := len(damaged.Symbols().All()); n != 0 {
		t.Errorf("%d symbols come from tables that fail their hashes", n)
	}
}

func TestDumpsFromHardwareTraces(t *testing.T) {
	for path, c := range map[string]struct {
		base     uint64
		function string
	}{
		"mruby/400000.bin": {0x400000, "free@plt"}, "unzip/400000.bin": {0x400000, "free@plt"},
		"libxml2/7ffff7819000.bin": {0, "xmlParseDocument"},
	} {
		f := openFile(t, testenv.Traces(t, path))
		checkDump(t, f, c.base)
		only(t, f, c.function)
	}
}
