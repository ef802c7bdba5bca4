package trace

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/backtrail/backtrail/internal/perfwire"
	"github.com/backtrail/backtrail/perfdata"
)

// Names in the folder that perf record makes with --threads or --kcore.
const (
	mainFileName = "data"
	kcoreDirName = "kcore_dir"
)

// perfFiles is a perf.data, and the files that hold the rest of its records.
type perfFiles struct {
	main  *input
	parts []*seekable
}

func (f *perfFiles) newReader() (*perfdata.Reader, error) {
	reader, err := perfdata.NewReader(f.main.data, f.main.size)
	if err != nil {
		return nil, err
	}
	for _, part := range f.parts {
		reader.AddPart(filepath.Base(part.path), part, part.size)
	}
	return reader, nil
}

// folder returns the folder that perf made for the recording, or "".
func (f *perfFiles) folder() string {
	if filepath.Base(f.main.path) != mainFileName {
		return ""
	}
	return filepath.Dir(f.main.path)
}

func isPerfFolder(dir string) bool {
	info, err := os.Stat(filepath.Join(dir, mainFileName))
	return err == nil && !info.IsDir()
}

func (t *Trace) loadPerfFolder(dir string) error {
	file, err := t.openPart(filepath.Join(dir, mainFileName))
	if err != nil {
		return err
	}
	in := &input{path: file.path, data: file, size: file.size}
	switch err := in.readHead(); {
	case err != nil:
		return err
	case in.size == 0:
		return errors.New("the file 'data' in this folder is empty: perf stopped before it recorded anything")
	case !isPerfData(in):
		return errors.New("the file 'data' in this folder is no perf.data; name the recording in the folder")
	}
	return t.loadPerfFile(in)
}

func isPerfData(in *input) bool { return perfwire.HasMagic(in.head) }

func (t *Trace) loadPerfFile(in *input) error {
	files := &perfFiles{main: in}
	if dir := files.folder(); dir != "" {
		reader, err := files.newReader()
		if err == nil && reader.MayHaveParts() {
			files.parts, err = t.openThreadFiles(dir)
		}
		if err != nil {
			return err
		}
	}
	return surviveShrinking(func() error { return t.loadPerf(files) })
}

// partNumber returns N for the name "data.N".
func partNumber(name string) (n int, ok bool) {
	digits, ok := strings.CutPrefix(name, mainFileName+".")
	n, err := strconv.Atoi(digits)
	return n, ok && err == nil && n >= 0 && strconv.Itoa(n) == digits
}

// openThreadFiles opens the files that perf's threads wrote, in order.
func (t *Trace) openThreadFiles(dir string) ([]*seekable, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	var numbers []int
	for _, entry := range entries {
		if n, ok := partNumber(entry.Name()); ok {
			numbers = append(numbers, n)
		}
	}
	slices.Sort(numbers)
	var parts []*seekable
	for _, n := range numbers {
		part, err := t.openPart(filepath.Join(dir, fmt.Sprint(mainFileName, ".", n)))
		if err != nil {
			return nil, err
		}
		// A whole recording of that name, such as an older one, is no part of this one.
		if magic, _ := io.ReadAll(io.NewSectionReader(part, 0, 8)); !perfwire.HasMagic(magic) {
			parts = append(parts, part)
		}
	}
	if n := len(numbers); len(parts) > 0 && numbers[n-1] >= n {
		t.warn("only %d of the files data.0 to data.%d are there; the samples in the others are missing", n, numbers[n-1])
	}
	return parts, nil
}
