package perfarchive

import (
	"archive/tar"
	"bytes"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const id = "0123456789abcdef0123456789abcdef01234567"

// member has contents, or else leads to link.
type member struct {
	name, contents, link string
	kind                 byte
}

func pack(t testing.TB, members ...member) []byte {
	var data bytes.Buffer
	w := tar.NewWriter(&data)
	for _, m := range members {
		if err := w.WriteHeader(&tar.Header{Name: m.name, Typeflag: m.kind, Linkname: m.link, Size: int64(len(m.contents))}); err != nil {
			t.Fatal(err)
		}
		_, _ = w.Write([]byte(m.contents))
	}
	w.Close()
	return data.Bytes()
}

// extract returns the files that appear in and around the folder.
func extract(t *testing.T, archive []byte) (map[string]string, error) {
	top := t.TempDir()
	dir := filepath.Join(top, "a", "b", "private")
	if err := os.MkdirAll(dir, 0o700); err != nil {
		t.Fatal(err)
	}
	failure := New(dir).Extract(bytes.NewReader(archive), int64(len(archive)))
	files := map[string]string{}
	if err := filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		name, inside := strings.CutPrefix(path, dir+string(filepath.Separator))
		if !inside || !entry.Type().IsRegular() {
			t.Fatalf("made %s, of type %v", path, entry.Type())
		}
		data, err := os.ReadFile(path)
		files[filepath.ToSlash(name)] = string(data)
		return err
	}); err != nil {
		t.Fatal(err)
	}
	return files, failure
}

func variety(t testing.TB) []byte {
	return pack(t,
		member{name: ".build-id/01/" + id[2:], link: "../../../../..", kind: tar.TypeSymlink},
		member{name: "../../../bin/a/" + id + "/elf", contents: "code"},
		member{name: "bin/a/" + id + "/elf", contents: "later"},
		member{name: "bin/a/" + id + "/debug", link: "bin/a/" + id + "/elf", kind: tar.TypeLink},
		member{name: "bin/a/" + id + "/vdso", link: "../../../outside", kind: tar.TypeLink},
		member{name: "bin/a/" + id + "/kallsyms", kind: tar.TypeFifo},
		member{name: "/old/ff" + id[2:], contents: "old"},
		member{name: "../../outside", contents: "no"},
		member{name: "../run.data", contents: "PERFILE2"},
		member{name: "../../data.3", contents: "part"},
		member{name: "x/kcore_dir/modules", contents: "modules"},
		member{name: "x/jit-5.dump", contents: "log"},
	)
}

func TestNamesNeverBecomePaths(t *testing.T) {
	entry := "cache/.build-id/01/" + id[2:]
	want := map[string]string{
		entry + "/elf": "code", entry + "/debug": "code", "cache/.build-id/ff/" + id[2:] + "/elf": "old",
		"recording/data": "PERFILE2", "recording/data.3": "part", "recording/kcore_dir/modules": "modules", "recording/jit-5.dump": "log",
	}
	if got, err := extract(t, variety(t)); err != nil || !maps.Equal(got, want) {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestTwoRecordingsAreRefused(t *testing.T) {
	_, err := extract(t, pack(t, member{name: "a", contents: "PERFILE2"}, member{name: "b", contents: "PERFILE2"}))
	if err == nil || !strings.Contains(err.Error(), "several recordings") {
		t.Errorf("got %v", err)
	}
}

func FuzzExtract(f *testing.F) {
	f.Add(variety(f))
	f.Add(pack(f, member{name: id + "/elf", contents: "code"}))
	f.Fuzz(func(t *testing.T, archive []byte) {
		files, _ := extract(t, archive)
		for name, contents := range files {
			if len(contents) > len(archive) {
				t.Errorf("%s has %d bytes", name, len(contents))
			}
		}
	})
}
