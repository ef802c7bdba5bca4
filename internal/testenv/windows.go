package testenv

import (
	"embed"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// MinGW returns the name of a tool of mingw-w64 for 32- or 64-bit Windows.
func MinGW(bits int, tool string) string {
	return map[int]string{32: "i686", 64: "x86_64"}[bits] + "-w64-mingw32-" + tool
}

//go:embed testdata/windows.*
var sampleSources embed.FS

// SampleDLL builds testdata/windows.c for an image base, and returns its path.
func SampleDLL(tb testing.TB, bits int, base uint64, flags ...string) string {
	tb.Helper()
	dir := tb.TempDir()
	if err := os.CopyFS(dir, sampleSources); err != nil {
		tb.Fatal(err)
	}
	source := filepath.Join(dir, "testdata", "windows")
	options := fmt.Sprintf("-O2 -fno-builtin -fno-reorder-blocks-and-partition -fno-optimize-sibling-calls -shared -nostdlib -lmsvcrt -Wl,--image-base=%#x,--entry=%s",
		base, map[int]string{32: "_start", 64: "start"}[bits])
	return Compile(tb, MinGW(bits, "gcc"), "Sample.dll", append(append([]string{source + ".c", source + ".def"}, strings.Fields(options)...), flags...)...)
}
