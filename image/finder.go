package image

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/backtrail/backtrail/internal/buildid"
	"github.com/backtrail/backtrail/internal/regular"
)

// Finder finds the binaries that a recording names. The zero value is ready to
// use, and it is safe for concurrent use. It keeps no files: callers cache.
type Finder struct {
	// Dirs are each searched as a sysroot, by base name and as a .build-id tree,
	// for binaries and for their separate debug files.
	Dirs []string

	// Root, unless "", stands for the root of the machine that recorded, as with
	// perf's --symfs. Recorded paths are looked for there instead of here.
	Root string

	// Cache is perf's build-ID cache. Empty means $PERF_BUILDID_DIR or ~/.debug.
	Cache string
}

// NotFoundError reports that a binary is in none of the places searched.
type NotFoundError struct {
	Path    string
	BuildID []byte
}

func (e *NotFoundError) Error() string {
	if len(e.BuildID) == 0 {
		return e.Path + ": not found"
	}
	return fmt.Sprintf("%s: not found (build ID %x)", e.Path, e.BuildID)
}

// Unwrap makes the error match fs.ErrNotExist.
func (e *NotFoundError) Unwrap() error { return fs.ErrNotExist }

// MismatchError reports a file with the right name from another build.
type MismatchError struct {
	Path        string // the file that was found
	Want, Found []byte // build IDs; Found is empty if the file has none
}

func (e *MismatchError) Error() string {
	if len(e.Found) == 0 {
		return fmt.Sprintf("%s: has no build ID, want %x", e.Path, e.Want)
	}
	return fmt.Sprintf("%s: has build ID %x, want %x", e.Path, e.Found, e.Want)
}

// Find opens the binary that was at the recorded path. It tries Dirs, the path
// itself, perf's cache and then any debuginfod servers in $DEBUGINFOD_URLS.
// If buildID is given, the file must have it. The result's Name comes from the
// recorded path, wherever the file was found.
//
// The error is a *NotFoundError if no candidate exists. Otherwise it is about
// the first that does: a *MismatchError, or the reason it can't be read.
func (f *Finder) Find(path string, buildID []byte) (*File, error) {
	if allZero(buildID) {
		buildID = nil
	}
	var firstErr error
	for _, candidate := range f.candidates(path, buildID) {
		file, err := openBuild(candidate, buildID)
		if err == nil {
			if path != "" {
				file.Name = baseName(path)
			}
			file.debugDirs = f.trees()
			file.recordedPath = regular.Undeleted(path)
			if buildID == nil && candidate == file.recordedPath && candidate != path {
				file.warn("identity", errors.New("the recorded file was deleted, and no build ID shows that this is the same"))
			}
			return file, nil
		}
		if firstErr == nil && !isAbsent(err) {
			firstErr = err
		}
	}
	if fetched := fetchBinary(path, buildID); fetched != "" {
		return f.FindAt(fetched, path, buildID)
	}
	if firstErr != nil {
		return nil, firstErr
	}
	return nil, &NotFoundError{path, buildID}
}

func baseName(recorded string) string {
	return path.Base(filepath.ToSlash(regular.Undeleted(recorded)))
}

func isAbsent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)
}

// under joins a recorded path to dir so that ".." can't lead out of it.
func under(dir, recorded string) string {
	return filepath.Join(dir, filepath.Clean(string(filepath.Separator)+recorded))
}

// cache lists the folders besides Dirs that may have a .build-id tree.
func (f *Finder) cache() []string { return buildid.Caches(f.Root, f.Cache) }

func (f *Finder) trees() []string { return slices.Concat(f.Dirs, f.cache()) }

func (f *Finder) candidates(recorded string, buildID []byte) []string {
	var list []string
	byID := func(dir string) { list = append(list, buildid.Entries(dir, buildID, "elf", "vdso")...) }
	live := regular.Undeleted(recorded)
	for _, dir := range f.Dirs {
		if live != "" {
			list = append(list, under(dir, live), under(dir, baseName(live)))
		}
		byID(dir)
	}
	switch {
	case strings.HasPrefix(recorded, "["): // a name such as [vdso] is no path
	case f.Root != "":
		list = append(list, regular.InRoot(f.Root, live))
		if buildID != nil {
			// A link may also be meant for this machine. The ID shows whether it is.
			list = append(list, under(f.Root, live))
		}
	case len(filepath.VolumeName(recorded)) <= len("C:"): // on Windows, others are devices and servers
		list = append(list, recorded, live)
	}
	for _, dir := range f.cache() {
		byID(dir)
	}
	return slices.Compact(list)
}

// openBuild opens a binary and checks its build ID, if one is given.
func openBuild(path string, buildID []byte) (*File, error) {
	file, err := Open(path)
	if err != nil {
		return nil, err
	}
	switch {
	case len(buildID) > 0 && !buildid.Same(buildID, file.BuildID):
		err = &MismatchError{path, buildID, file.BuildID}
	case file.elf != nil && file.elf.isDebugOnly():
		err = fmt.Errorf("%s: is a separate debug file, which holds no code", path)
	default:
		return file, nil
	}
	file.Close()
	return nil, err
}
