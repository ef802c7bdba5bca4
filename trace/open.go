package trace

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/backtrail/backtrail/internal/foreign"
	"github.com/backtrail/backtrail/internal/regular"
)

// input is a file whose kind is not yet known.
type input struct {
	path string // "" if it is no file on disk, and so has no neighbours
	data io.ReaderAt
	size int64
	head []byte // the first headSize bytes, or all of a shorter file

	packed int64 // the size of the file that this was unpacked from, or 0
}

const headSize = 512

func (in *input) readHead() error {
	in.head = make([]byte, min(in.size, headSize))
	if n, err := in.data.ReadAt(in.head, 0); n < len(in.head) {
		return err
	}
	return nil
}

// A fileKind is a sort of file, and how to load one or say why not.
type fileKind struct {
	is   func(*input) bool
	load func(*Trace, *input) error
}

// fileKinds are tried in order. What none claims is taken for raw packets.
func fileKinds() []fileKind {
	return []fileKind{
		{isPerfData, (*Trace).loadPerfFile},
		{isCompressed, (*Trace).loadCompressed},
		{isArchive, (*Trace).loadArchive},
		{isWindowsFile, (*Trace).loadWindowsFile},
		{isSimplePTFile, (*Trace).loadSimplePTFile},
		{isBundleFile, (*Trace).loadBundleFile},
	}
}

// A folderKind is a sort of folder that holds one recording.
type folderKind struct {
	is   func(dir string) bool
	load func(t *Trace, dir string) error
}

// folderKinds are tried in order.
func folderKinds() []folderKind {
	return []folderKind{
		{isPerfFolder, (*Trace).loadPerfFolder},
		{foreign.IsWindowsFolder, (*Trace).loadWindowsFolder},
		{isSimplePTFolder, (*Trace).loadSimplePTFolder},
		{foreign.IsBundleFolder, (*Trace).loadBundleFolder},
	}
}

// Open opens the recording at path, or on standard input if path is "-". It may
// be a folder, compressed, or in an archive.
func Open(path string, options Options) (*Trace, error) {
	t := &Trace{options: options}
	if err := t.unpackArchives(); err != nil {
		return t.opened("", err)
	}
	if info, err := os.Stat(path); err == nil && info.IsDir() && path != "-" {
		kinds := folderKinds()
		i := slices.IndexFunc(kinds, func(kind folderKind) bool { return kind.is(path) })
		if i < 0 {
			return t.opened("", otherFolder(path))
		}
		return t.opened(path, kinds[i].load(t, path))
	}
	file, err := openSeekable(path)
	if err != nil {
		return t.opened("", err)
	}
	t.closers = append(t.closers, file)
	return t.opened(path, t.loadFile(&input{path: file.path, data: file, size: file.size}))
}

// New is like Open for a recording that is at hand.
func New(data io.ReaderAt, size int64, options Options) (*Trace, error) {
	t := &Trace{options: options}
	if err := t.unpackArchives(); err != nil {
		return t.opened("", err)
	}
	return t.opened("", t.loadFile(&input{data: data, size: size}))
}

// opened ends the opening of the recording at path, which loading met err.
func (t *Trace) opened(path string, err error) (*Trace, error) {
	if err == nil {
		t.applyOptions()
		err = t.applySelection()
	}
	if err != nil {
		if path != "" {
			err = fmt.Errorf("%s: %w", path, err)
		}
		return nil, errors.Join(err, t.Close())
	}
	return t, nil
}

func (t *Trace) loadFile(in *input) error {
	if err := in.readHead(); err != nil {
		return err
	}
	for _, kind := range fileKinds() {
		if kind.is(in) {
			return kind.load(t, in)
		}
	}
	return t.loadRaw(in)
}

// openPart opens a file that belongs to the recording, until the trace is
// closed. Since the user did not name it, only a regular file will do.
func (t *Trace) openPart(path string) (*seekable, error) {
	file, info, err := regular.Open(path)
	if err != nil {
		return nil, err
	}
	part := &seekable{File: file, path: path, size: info.Size()}
	t.closers = append(t.closers, part)
	return part, nil
}

func (t *Trace) warn(format string, args ...any) {
	t.Warnings = append(t.Warnings, fmt.Sprintf(format, args...))
}

// Close closes the files that the trace has opened, and removes its temporary ones.
func (t *Trace) Close() (err error) {
	for _, closer := range slices.Backward(t.closers) {
		err = errors.Join(err, closer.Close())
	}
	t.closers = nil
	return err
}
