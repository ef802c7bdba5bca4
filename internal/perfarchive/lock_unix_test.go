//go:build linux || darwin

package perfarchive

import (
	"os"
	"path/filepath"
	"testing"
)

func TestOnlyAbandonedFoldersAreRemoved(t *testing.T) {
	elsewhere := t.TempDir()
	t.Setenv("TMPDIR", t.TempDir())
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	newFolder := func() *Folder {
		f, err := NewFolder()
		must(err)
		t.Cleanup(func() { must(f.Close()) })
		return f
	}
	used, killed, fresh := newFolder(), newFolder(), newFolder()
	link, other := killed.Path+"-link", filepath.Join(os.TempDir(), "backtrail-other")
	must(os.Symlink(elsewhere, link))
	must(os.Mkdir(other, 0o700))
	for _, dir := range []string{used.Path, killed.Path, link, other} {
		must(os.WriteFile(filepath.Join(dir, "file"), nil, 0o600))
	}
	must(killed.lock.Close()) // as the end of its process does
	must(fresh.lock.Close())

	newFolder()
	for path, want := range map[string]bool{used.Path + "/file": true, link + "/file": true, other + "/file": true, fresh.Path: true, killed.Path: false} {
		if _, err := os.Stat(path); (err == nil) != want {
			t.Errorf("%s: kept is %v, want %v", path, err == nil, want)
		}
	}
}
