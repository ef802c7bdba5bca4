package trace

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/backtrail/backtrail/internal/perfarchive"
)

func isArchive(in *input) bool { return perfarchive.IsTar(in.head) }

// loadArchive opens the recording in an archive or, if that holds only binaries,
// the one that perf archive made it from.
func (t *Trace) loadArchive(in *input) error {
	archive, err := t.extract(in)
	if err != nil {
		return err
	}
	t.options.Binaries = append(slices.Clone(t.options.Binaries), archive.Cache)
	if archive.Recording != "" {
		return t.loadPerfFolder(archive.Recording)
	}
	path, ok := strings.CutSuffix(in.path, ".tar.bz2")
	switch {
	case ok && isPerfFolder(path):
		return t.loadPerfFolder(path)
	case ok:
		if file, err := t.openPart(path); err == nil {
			if beside := (&input{path: path, data: file, size: file.size}); beside.readHead() == nil && isPerfData(beside) {
				return t.loadPerfFile(beside)
			}
		}
	}
	return errors.New("this archive holds no perf.data; if it is from perf archive, name the recording and add --binaries ARCHIVE, or else unpack it first")
}

// unpackArchives replaces each archive among the places to look for binaries
// with the folder that it is unpacked into.
func (t *Trace) unpackArchives() error {
	t.options.Binaries = slices.Clone(t.options.Binaries)
	for i, path := range t.options.Binaries {
		if info, err := os.Stat(path); err != nil || info.IsDir() {
			continue
		}
		file, err := t.openPart(path)
		if err != nil {
			return err
		}
		archive, err := t.extract(&input{data: file, size: file.size})
		if err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		if archive.Files == 0 {
			t.warn("%s holds no binaries by build ID, as perf archive stores them", path)
		}
		t.options.Binaries[i] = archive.Cache
	}
	return nil
}

// extract unpacks an archive into a private folder, which lasts until the trace is closed.
func (t *Trace) extract(in *input) (*perfarchive.Contents, error) {
	dir, err := perfarchive.NewFolder()
	if err != nil {
		return nil, fmt.Errorf("unpacking an archive: %w", err)
	}
	t.closers = append(t.closers, dir)
	contents := perfarchive.New(dir.Path)
	if err := t.extractInto(contents, in); err != nil || contents.Inner == "" {
		return contents, err
	}
	// perf archive --all puts the archive of binaries inside another.
	inner, err := t.openPart(contents.Inner)
	if err != nil {
		return nil, err
	}
	// What is compressed shrinks no further, unless it is there to multiply the limits.
	if inner.size > 2*cmp.Or(in.packed, in.size) {
		return nil, fmt.Errorf("%s in this archive is taken for a decompression bomb", filepath.Base(inner.path))
	}
	return contents, t.extractInto(contents, &input{data: inner, size: inner.size})
}

func (t *Trace) extractInto(contents *perfarchive.Contents, in *input) error {
	err := in.readHead()
	if err == nil && isCompressed(in) {
		in, err = t.unpack(in)
	}
	switch {
	case err != nil:
		return err
	case !isArchive(in):
		return errors.New("is not a folder or an archive from perf archive")
	}
	err = contents.Extract(io.NewSectionReader(in.data, 0, in.size), in.size)
	if errors.Is(err, io.ErrUnexpectedEOF) {
		t.warn("the archive is cut short; what it holds is used")
		return nil
	}
	return err
}
