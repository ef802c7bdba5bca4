package trace

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"runtime/debug"
)

// seekable is a file that can be read at any offset.
type seekable struct {
	*os.File
	path    string // "" for a temporary copy
	size    int64
	cleanup string // a temporary file to remove on Close

	view      []byte // the mapped part, from viewStart on
	viewStart int64
}

// openSeekable opens path. A pipe is first copied to a temporary file, since a
// recording's sideband must be read before its trace.
func openSeekable(path string) (*seekable, error) {
	if path == "-" {
		return spool(os.Stdin)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	info, err := file.Stat()
	if err == nil && info.Mode().IsRegular() {
		return &seekable{File: file, path: path, size: info.Size()}, nil
	}
	defer file.Close()
	switch {
	case err != nil:
		return nil, err
	case info.Mode()&fs.ModeDevice != 0:
		return nil, fmt.Errorf("%s is a device, not a recording", path)
	}
	return spool(file)
}

func spool(pipe io.Reader) (*seekable, error) {
	file, err := os.CreateTemp("", "backtrail-*")
	if err != nil {
		return nil, fmt.Errorf("buffering a pipe: %w", err)
	}
	s := &seekable{File: file}
	// Where an open file can be removed, even a killed process leaves nothing behind.
	if os.Remove(file.Name()) != nil {
		s.cleanup = file.Name()
	}
	if s.size, err = io.Copy(file, pipe); err != nil {
		return nil, errors.Join(fmt.Errorf("buffering a pipe: %w", err), s.Close())
	}
	return s, nil
}

// surviveShrinking runs read, and turns the fault from a mapped file that has
// shrunk meanwhile into an error.
func surviveShrinking(read func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		problem := recover()
		if _, isFault := problem.(interface{ Addr() uintptr }); isFault {
			err = errors.New("the file was cut short, or became unreadable, while it was being read")
		} else if problem != nil {
			panic(problem)
		}
	}()
	return read()
}

func (s *seekable) Close() error {
	s.unmap()
	err := s.File.Close()
	if s.cleanup != "" {
		err = errors.Join(err, os.Remove(s.cleanup))
	}
	return err
}
