package image_test

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/backtrail/backtrail/image"
)

func TestOpenRefusesSpecialFiles(t *testing.T) {
	fifo := filepath.Join(t.TempDir(), "fifo")
	if err := syscall.Mkfifo(fifo, 0o600); err != nil {
		t.Fatal(err)
	}
	for path, want := range map[string]string{fifo: "is a pipe", os.DevNull: "is a device"} {
		if _, err := image.Open(path); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got error %v, want %q", path, err, want)
		}
	}
}

func TestDescriptorsAreBounded(t *testing.T) {
	path := putFile(t, tinyProgram(), t.TempDir(), "program")
	var files []*image.File
	for range 1000 {
		files = append(files, openFile(t, path))
	}
	for _, f := range files {
		only(t, f, "first")
	}
	if open, err := os.ReadDir("/proc/self/fd"); err != nil || len(open) > 200 {
		t.Errorf("%d descriptors are open, %v", len(open), err)
	}
}

func TestReplacedFile(t *testing.T) {
	dir := t.TempDir()
	path := putFile(t, tinyProgram(), dir, "program")
	kept, closed := openFile(t, path), openFile(t, path)
	closed.Close()
	if err := os.Rename(putFile(t, tinyProgram(), dir, "new"), path); err != nil {
		t.Fatal(err)
	}
	only(t, kept, "first")
	wantWarning(t, closed, "changed after it was opened")
}
