package mapped

import (
	"bytes"
	"os"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/linux/ptrace"
	"github.com/backtrail/backtrail/internal/regular"
)

// Files holds the files that have been found, so that processes which map one
// file get the same [File]. The zero value is ready, and safe for concurrent use.
type Files struct {
	// Sysroot, unless "", is searched first for copies of binaries and for their
	// debug files: as the root directory, by base name, and as a .build-id tree.
	Sysroot string

	mu    sync.Mutex
	known map[fileKey]*File
}

// File is the file behind a mapping, or a copy of it.
type File struct {
	*image.File
	// Rebuilt says why the file had to be put together from memory, or is nil.
	Rebuilt error

	id identity // zero unless it was opened at a place
	// pin keeps a file within reach that was found through a process, which may end.
	pin *os.File
}

// A fileKey is what the kernel says of a mapped file: its build ID, or else its inode.
type fileKey struct {
	path, buildID string
	major, minor  uint32
	inode         uint64
}

func keyOf(m ptrace.Mapping) fileKey {
	return fileKey{path: regular.Undeleted(m.Name), major: m.Major, minor: m.Minor, inode: m.Inode}
}

// An identity tells a file from all others, and from an earlier one that had its inode.
type identity struct {
	device, inode     uint64
	size              int64
	modified, changed unix.Timespec
}

// identify reports false unless path leads to a regular file.
func identify(path string) (identity, bool) {
	var stat unix.Stat_t
	if unix.Stat(path, &stat) != nil {
		return identity{}, false
	}
	return identityOf(&stat)
}

func identityOf(stat *unix.Stat_t) (identity, bool) {
	device := uint64(stat.Dev) //nolint:unconvert // it has 32 bits on some targets
	return identity{device, stat.Ino, stat.Size, stat.Mtim, stat.Ctim}, stat.Mode&unix.S_IFMT == unix.S_IFREG
}

// isBehind may be false of the right file: overlayfs and btrfs give stat other
// numbers than they give mappings.
func (id identity) isBehind(m ptrace.Mapping) bool {
	return id.inode == m.Inode && id.device == unix.Mkdev(m.Major, m.Minor)
}

// A place is a path, and the file that it has led to.
type place struct {
	path string
	id   identity
}

// namedPlaces returns where a mapping's path leads, for the thread and then for us.
func namedPlaces(thread ptrace.Thread, path string) (places []place) {
	root := thread.Path("root")
	paths := []string{root + path, path}
	// A list of mappings has paths from the top of the mounts, even after a chroot.
	if dir, _ := os.Readlink(root); len(dir) > 1 && strings.HasPrefix(path, dir+"/") {
		paths = slices.Insert(paths, 0, root+path[len(dir):])
	}
	for _, path := range paths {
		if id, ok := identify(path); ok {
			// Of two ways to one file, ours outlasts the process.
			places = append(slices.DeleteFunc(places, func(p place) bool { return p.id == id }), place{path, id})
		}
	}
	return places
}

// Finder returns a finder for the binaries and debug files that the user supplies.
func (f *Files) Finder() *image.Finder {
	if f.Sysroot == "" {
		return new(image.Finder)
	}
	return &image.Finder{Dirs: []string{f.Sysroot}}
}

// finderFor also finds the debug files in a container.
func (f *Files) finderFor(thread ptrace.Thread) *image.Finder {
	finder, root := f.Finder(), thread.Path("root")
	ours, _ := identify("/")
	if theirs, _ := identify(root); theirs.inode != 0 && theirs != ours {
		finder.Dirs = append(finder.Dirs, root)
	}
	return finder
}

func (f *Files) lookUp(key fileKey) *File {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.known[key]
}

func (f *Files) remember(key fileKey, file *File) *File {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.known == nil {
		f.known = map[fileKey]*File{}
	}
	f.known[key] = file
	return file
}

// openAt returns the file at a place, if check has nothing against it.
func (f *Files) openAt(thread ptrace.Thread, at place, key fileKey, check func(*image.File) error) (*File, error) {
	known := f.lookUp(key)
	if known != nil && known.id == at.id {
		return known, check(known.File)
	}
	file, err := f.open(thread, at, key.path)
	if err != nil {
		return nil, err
	}
	if err := check(file.File); err != nil {
		file.discard()
		return nil, err
	}
	if known != nil && known.id.size == at.id.size && known.id.modified == at.id.modified &&
		file.BuildID != nil && bytes.Equal(file.BuildID, known.BuildID) {
		file.discard() // only its mode or links have changed
		return known, nil
	}
	return f.remember(key, file), nil
}

func (f *Files) open(thread ptrace.Thread, at place, name string) (_ *File, err error) {
	file, path := &File{id: at.id}, at.path
	if strings.HasPrefix(path, "/proc/") {
		if file.pin, err = os.OpenFile(path, unix.O_PATH, 0); err != nil {
			return nil, err
		}
		path = fdPath(file.pin)
	}
	if file.File, err = f.finderFor(thread).FindAt(path, name, nil); err != nil {
		file.pin.Close()
		return nil, err
	}
	if now, _ := identify(path); now.device != at.id.device || now.inode != at.id.inode {
		file.discard() // it was replaced just now
		return nil, &image.NotFoundError{Path: name}
	}
	file.Path = at.path
	return file, nil
}

func (f *File) discard() {
	f.Close()
	f.pin.Close()
}

func unchecked(*image.File) error { return nil }
