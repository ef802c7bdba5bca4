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
	path     string // "" for standard input and for a temporary copy
	size     int64
	cleanup  string // a temporary file to remove on Close
	borrowed bool   // Close leaves the file open

	view      []byte // the mapped part, from viewStart on
	viewStart int64
}

// openSeekable opens path. A pipe is first copied to a temporary file, since a
// recording's sideband must be read before its trace.
func openSeekable(path string) (*seekable, error) {
	if path == "-" {
		return openStdin()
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

// openStdin reads a file in place if the shell has redirected one.
func openStdin() (*seekable, error) {
	info, err := os.Stdin.Stat()
	if err != nil {
		return nil, err
	}
	if null, _ := os.Stat(os.DevNull); info.Mode()&fs.ModeDevice != 0 && !os.SameFile(info, null) {
		return nil, errors.New("standard input is a terminal or another device; pipe a recording into it, or name a file")
	}
	if at, err := os.Stdin.Seek(0, io.SeekCurrent); err == nil && at == 0 && info.Mode().IsRegular() && info.Size() > 0 {
		return &seekable{File: os.Stdin, size: info.Size(), borrowed: true}, nil
	}
	return spool(os.Stdin)
}

// spool copies a stream to a temporary file.
func spool(stream io.Reader) (*seekable, error) {
	const purpose = "making a temporary copy (TMPDIR says where): %w"
	file, err := os.CreateTemp("", "backtrail-*")
	if err != nil {
		return nil, fmt.Errorf(purpose, err)
	}
	s := &seekable{File: file}
	// Where an open file can be removed, even a killed process leaves nothing behind.
	if os.Remove(file.Name()) != nil {
		s.cleanup = file.Name()
	}
	// The struct hides the file's ReadFrom, which would copy in small steps.
	s.size, err = io.CopyBuffer(struct{ io.Writer }{file}, stream, make([]byte, 1<<20))
	if failed, ok := errors.AsType[*fs.PathError](err); ok && failed.Path == file.Name() {
		err = fmt.Errorf(purpose, err)
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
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
	if s.borrowed {
		return nil
	}
	err := s.File.Close()
	if s.cleanup != "" {
		err = errors.Join(err, os.Remove(s.cleanup))
	}
	return err
}
