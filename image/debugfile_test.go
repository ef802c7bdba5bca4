package image_test

import (
	"bytes"
	"encoding/hex"
	"os"
	"path/filepath"
	"testing"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/testenv"
)

func byBuildID(id []byte) string {
	return filepath.Join(".build-id", hex.EncodeToString(id[:1]), hex.EncodeToString(id[1:]))
}

// splitProgram returns a stripped program that links to program.debug, and the
// contents of that file.
func splitProgram(t *testing.T, flags string) (stripped, debug []byte) {
	path := buildProgram(t, flags)
	testenv.Output(t, "objcopy", "--only-keep-debug", path, path+".debug")
	return readFile(t, objcopy(t, path, "--strip-all", "--add-gnu-debuglink="+path+".debug")), readFile(t, path+".debug")
}

func TestDebugFilePlaces(t *testing.T) {
	stripped, debug := splitProgram(t, "")
	id := parseFile(t, stripped).BuildID
	for _, place := range []string{
		"opt/program.debug", "opt/.debug/program.debug", "program.debug", "usr/lib/debug/opt/program.debug",
		byBuildID(id) + ".debug", "usr/lib/debug/" + byBuildID(id) + ".debug", "cache/" + byBuildID(id) + "/debug",
	} {
		root := t.TempDir()
		putFile(t, stripped, root, "opt/program")
		putFile(t, debug, root, place)
		f, err := (&image.Finder{Dirs: []string{root}, Cache: filepath.Join(root, "cache")}).Find("/opt/program", id)
		if err != nil {
			t.Fatal(err)
		}
		if len(f.Symbols().Lookup("hidden_helper")) != 1 || len(f.Warnings()) != 0 {
			t.Errorf("%s is not used; warnings: %q", place, f.Warnings())
		}
	}
}

func TestUnreadableDebugFile(t *testing.T) {
	if os.Geteuid() <= 0 {
		t.Skip("permissions don't bind root or Windows")
	}
	stripped, debug := splitProgram(t, "")
	dir := t.TempDir()
	path, debugPath := putFile(t, stripped, dir, "program"), putFile(t, debug, dir, ".debug/program.debug")
	for closed, warning := range map[string]string{debugPath: "permission denied", filepath.Dir(debugPath): ""} {
		if err := os.Chmod(closed, 0); err != nil {
			t.Fatal(err)
		}
		wantWarning(t, openFile(t, path), warning)
		if err := os.Chmod(closed, 0o700); err != nil {
			t.Fatal(err)
		}
	}
}

func TestWrongDebugFile(t *testing.T) {
	for flags, warning := range map[string]string{"": "has build ID", "-Wl,--build-id=none": "has checksum"} {
		stripped, debug := splitProgram(t, flags)
		_, other := splitProgram(t, flags+" -O0")
		dir := t.TempDir()
		path := putFile(t, stripped, dir, "program")
		wantWarning(t, openFile(t, path), "") // a missing debug file is normal

		putFile(t, other, dir, "program.debug")
		f := openFile(t, path)
		wantWarning(t, f, warning)
		if got := f.Symbols().Lookup("hidden_helper"); got != nil {
			t.Errorf("the wrong file gave %v", got)
		}

		putFile(t, debug, dir, ".debug", "program.debug")
		link := filepath.Join(t.TempDir(), "link")
		if err := os.Symlink(path, link); err != nil {
			t.Fatal(err)
		}
		f = openFile(t, link)
		wantWarning(t, f, "")
		only(t, f, "hidden_helper")
	}
}

func withMiniDebug(tb testing.TB, path string, packed []byte) string {
	return objcopy(tb, path, "--strip-all", "--add-section", ".gnu_debugdata="+putFile(tb, packed, tb.TempDir(), "xz"))
}

func TestMiniDebug(t *testing.T) {
	path := buildProgram(t, "")
	debug := objcopy(t, path, "--only-keep-debug")
	for _, option := range []string{"-6", "--check=crc32", "--check=sha256", "--check=none", "--block-size=1000"} {
		packed := testenv.Output(t, "xz", "-c", option, debug)
		checkAgainstNM(t, openFile(t, withMiniDebug(t, path, packed)), path)
	}

	packed := testenv.Output(t, "xz", "-c", debug)
	flipped := bytes.Clone(packed)
	flipped[len(flipped)/2] ^= 1
	bomb := testenv.Output(t, "xz", "-c1", putFile(t, make([]byte, 5<<20), t.TempDir(), "zeros"))
	for want, data := range map[string][]byte{
		"cut short": packed[:len(packed)/2], "not valid xz": flipped, "expands to more than": bomb,
		"does not hold an ELF": testenv.Output(t, "xz", "-c", "testdata/program.c"),
	} {
		f := openFile(t, withMiniDebug(t, path, data))
		wantWarning(t, f, want)
		only(t, f, "puts@plt")
	}
}
