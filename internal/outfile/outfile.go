// Package outfile writes the file that -o names, whole or not at all.
package outfile

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
)

// maxLinks is as many symbolic links as Linux follows.
const maxLinks = 40

// Write lets fill write the file at path, or stdout if path is "" or "-".
//
// A regular file is made under another name, and takes its place only when it is
// complete. If fill fails or a signal ends the process, what was at path stays.
// A symbolic link is followed. Devices, pipes and open descriptors are written as they are.
func Write(path string, stdout io.Writer, fill func(io.Writer) error) error {
	if path == "" || path == "-" {
		return fill(stdout)
	}
	target, isDescriptor := resolve(path)
	old, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist) && !isDescriptor:
		return replace(target, nil, fill)
	case err != nil:
		return err
	case isDescriptor && isFile(old, os.Stdout):
		return fill(stdout)
	case isDescriptor && isFile(old, os.Stderr):
		return fill(os.Stderr)
	case isDescriptor:
		return writeInPlace(path, os.O_APPEND, fill)
	case !old.Mode().IsRegular():
		return writeInPlace(path, 0, fill)
	}
	// Renaming would get round the file's own permissions.
	if err := writeInPlace(path, 0, func(io.Writer) error { return nil }); err != nil {
		return err
	}
	return replace(target, old, fill)
}

// Overwrites reports whether writing path would destroy input: a file, a file
// in a folder, or standard input for "-".
func Overwrites(path, input string) bool {
	out, err := os.Stat(path)
	if err != nil || !out.Mode().IsRegular() || path == "-" {
		return false
	}
	if input == "-" {
		return isFile(out, os.Stdin)
	}
	in, err := os.Stat(input)
	if err == nil && in.IsDir() {
		target, _ := resolve(path)
		out, err = os.Stat(filepath.Dir(target))
	}
	return err == nil && os.SameFile(in, out)
}

func isFile(info fs.FileInfo, file *os.File) bool {
	other, err := file.Stat()
	return err == nil && os.SameFile(info, other)
}

// resolve follows links, even to a file that does not exist yet. It stops at the
// name of an open descriptor, such as /dev/stdout leads to.
func resolve(path string) (target string, isDescriptor bool) {
	for range maxLinks {
		dir, name := filepath.Split(path)
		dir, err := filepath.EvalSymlinks(dir + ".")
		if err != nil {
			break
		}
		if path = filepath.Join(dir, name); dir == "/dev/fd" || strings.HasPrefix(dir, "/proc/") {
			return path, true
		}
		link, err := os.Readlink(path)
		if err != nil {
			break
		}
		if path = link; !filepath.IsAbs(link) {
			path = dir + string(filepath.Separator) + link // Join would fold .. without looking
		}
	}
	return path, false
}

func writeInPlace(path string, flag int, fill func(io.Writer) error) error {
	file, err := os.OpenFile(path, os.O_WRONLY|flag, 0)
	if err != nil {
		return err
	}
	return fillAndClose(file, fill)
}

func fillAndClose(file *os.File, fill func(io.Writer) error) error {
	err := fill(file)
	if closeErr := file.Close(); err == nil {
		return closeErr
	}
	return err
}

// TemporaryName returns a name for a hidden file that no other has.
func TemporaryName() string {
	return fmt.Sprintf(".backtrail-%016x.tmp", rand.Uint64()) //nolint:gosec // only to differ
}

// replace puts a new file at target. old is what is there, or nil.
func replace(target string, old fs.FileInfo, fill func(io.Writer) error) error {
	guard := newGuard()
	defer guard.close()
	mode := fs.FileMode(0o666)
	if old != nil {
		mode = 0o600 // until it has the old file's
	}
	dir, _ := filepath.Split(target)
	name := TemporaryName()
	file, err := guard.create(dir+name, mode)
	isBeside := err == nil
	if old != nil && errors.Is(err, fs.ErrPermission) {
		file, err = guard.create(filepath.Join(os.TempDir(), name), mode)
	}
	if err == nil {
		err = fillAndClose(file, fill)
	}
	if err == nil {
		err = guard.uninterrupted(func() error { return install(file.Name(), target, old, isBeside) })
	}
	if failure, ok := errors.AsType[*fs.PathError](err); ok && filepath.Base(failure.Path) == name {
		failure.Path = target
	}
	return err
}

// install makes a finished file the target. One that can be written but not
// replaced, being mounted or in another's folder, gets a copy.
func install(finished, target string, old fs.FileInfo, isBeside bool) error {
	if old == nil {
		return os.Rename(finished, target)
	}
	if isBeside {
		inherit(finished, old)
		if os.Rename(finished, target) == nil {
			return nil
		}
	}
	from, err := os.Open(finished)
	if err != nil {
		return err
	}
	defer from.Close()
	return writeInPlace(target, os.O_TRUNC, func(w io.Writer) error {
		_, err := io.Copy(w, from)
		if err != nil {
			return errors.Join(err, os.Truncate(target, 0))
		}
		return nil
	})
}
