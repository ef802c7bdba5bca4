package image_test

import (
	"bytes"
	"errors"
	"io/fs"
	"path/filepath"
	"strings"
	"testing"

	"github.com/backtrail/backtrail/image"
)

var (
	shortID  = []byte("8 bytes!")
	paddedID = append(bytes.Clone(shortID), make([]byte, 12)...)
)

func TestFinderPlaces(t *testing.T) {
	for _, place := range []string{
		"dir/opt/app/program", "dir/program", "dir/" + byBuildID(shortID),
		"cache/" + byBuildID(shortID) + "/elf", "cache/" + byBuildID(paddedID) + "/elf", "cache/" + byBuildID(shortID),
	} {
		root := t.TempDir()
		putFile(t, tinyProgram([]byte("another!")...), root, "first", "program")
		want := putFile(t, tinyProgram(shortID...), root, place)
		finder := image.Finder{Dirs: []string{filepath.Join(root, "first"), filepath.Join(root, "dir")}, Cache: filepath.Join(root, "cache")}
		f, err := finder.Find("/opt/app/program (deleted)", paddedID)
		if err != nil || f.Path != want || f.Name != "program" {
			t.Errorf("%s: got %+v, %v", place, f, err)
		}
	}
}

func TestFinderRecordedPath(t *testing.T) {
	path := putFile(t, tinyProgram(shortID...), t.TempDir(), "program")
	finder := image.Finder{Cache: t.TempDir()}
	for _, id := range [][]byte{nil, shortID, paddedID, make([]byte, 20)} {
		for _, recorded := range []string{path, path + " (deleted)"} {
			f, err := finder.Find(recorded, id)
			if err != nil || f.Path != path {
				t.Fatalf("Find(%q, %x): %v", recorded, id, err)
			}
			warning := ""
			if recorded != path && !bytes.HasPrefix(id, shortID) {
				warning = "was deleted"
			}
			wantWarning(t, f, warning)
		}
	}
	for _, id := range [][]byte{[]byte("another!"), shortID[:4]} {
		_, err := finder.Find(path, id)
		if e, ok := errors.AsType[*image.MismatchError](err); !ok || e.Path != path || !bytes.Equal(e.Want, id) || !bytes.Equal(e.Found, shortID) {
			t.Errorf("Find with build ID %x: %v", id, err)
		}
	}
}

func TestFinderUsesPerfCache(t *testing.T) {
	cache := t.TempDir()
	t.Setenv("PERF_BUILDID_DIR", cache)
	putFile(t, tinyProgram(shortID...), cache, byBuildID(shortID), "vdso")
	if f, err := new(image.Finder).Find("[vdso]", shortID); err != nil || f.Name != "[vdso]" {
		t.Errorf("got %+v, %v", f, err)
	}
}

func TestFinderErrors(t *testing.T) {
	root := t.TempDir()
	putFile(t, tinyProgram(), root, "outside")
	putFile(t, tinyProgram()[:30], root, "dir", "broken")
	putFile(t, tinyProgram(), root, "dir", "plain")
	finder := image.Finder{Dirs: []string{filepath.Join(root, "dir")}, Cache: t.TempDir()}
	for _, path := range []string{"/no/such/program", "/../outside", "/plain/below", "[heap]", ""} {
		_, err := finder.Find(path, shortID)
		if e, ok := errors.AsType[*image.NotFoundError](err); !ok || e.Path != path || !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("Find(%q): %v", path, err)
		}
	}
	for path, want := range map[string]string{"/no/such/broken": "cut short", "/no/such/plain": "has no build ID"} {
		if _, err := finder.Find(path, shortID); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Find(%q): %v, want %q", path, err, want)
		}
	}
}

func TestFinderRefusesDebugFileAsCode(t *testing.T) {
	_, debug := splitProgram(t, "")
	_, err := new(image.Finder).Find(putFile(t, debug, t.TempDir(), "program"), nil)
	if err == nil || !strings.Contains(err.Error(), "holds no code") {
		t.Errorf("got error %v", err)
	}
}
