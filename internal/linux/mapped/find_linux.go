package mapped

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/linux/ptrace"
	"github.com/backtrail/backtrail/internal/loaded"
	"github.com/backtrail/backtrail/internal/regular"
)

// File returns the file behind a mapping.
func (p *Process) File(m ptrace.Mapping) (*File, error) {
	return p.find(m, func() *loaded.Header {
		maps, _ := p.Mappings()
		for _, o := range p.objectsOf(p.nameCopies(maps), func(path string) bool { return path == m.Name }) {
			if slices.ContainsFunc(o.Regions, func(r loaded.Region) bool { return r.Start <= m.Start && m.Start < r.End }) {
				return o.Header
			}
		}
		return nil
	})
}

// Path returns a path to the very file that the kernel has behind the mapping at
// addr, and not to a copy.
func (p *Process) Path(addr uint64) (string, error) {
	maps, err := p.Mappings()
	if err != nil {
		return "", err
	}
	m := mappingAt(maps, addr)
	if !strings.HasPrefix(m.Name, "/") || mappingAt(p.nameCopies(maps), addr) != m {
		return "", errors.New("its code is not mapped from its file")
	}
	thread := living(p.PID)
	for at := range p.certainPlaces(thread, m, namedPlaces(thread, m.Name)) {
		return at.path, nil
	}
	return "", &image.NotFoundError{Path: m.Name}
}

// find asks for the header in memory, which may be nil, only if a copy has to be proved.
func (p *Process) find(m ptrace.Mapping, readHeader func() *loaded.Header) (*File, error) {
	if !strings.HasPrefix(m.Name, "/") {
		return nil, loaded.ErrGenerated
	}
	thread, key, header := living(p.PID), keyOf(m), sync.OnceValue(readHeader)
	prove := func(file *image.File) error { return header().Prove(file, p) }
	var firstErr error
	found := func(err error) bool {
		if !errors.Is(err, fs.ErrNotExist) {
			firstErr = cmp.Or(firstErr, err)
		}
		return err == nil
	}
	tryCopies := func(paths ...string) *File {
		for _, path := range paths {
			if id, ok := identify(path); ok {
				if file, err := p.files.openAt(thread, place{path, id}, key, prove); found(err) {
					return file
				}
			}
		}
		return nil
	}

	if root := p.files.Sysroot; root != "" && header() != nil {
		if file := tryCopies(regular.InRoot(root, key.path), filepath.Join(root, filepath.Base(key.path))); file != nil {
			return file, nil
		}
	}
	named := namedPlaces(thread, m.Name)
	for at := range p.certainPlaces(thread, m, named) {
		if file, err := p.files.openAt(thread, at, key, unchecked); found(err) {
			return file, nil
		}
	}
	h := header()
	if h == nil {
		return nil, cmp.Or(firstErr, error(&image.NotFoundError{Path: m.Name}))
	}
	known := p.files.lookUp(key)
	if known != nil && known.Rebuilt == nil && prove(known.File) == nil {
		return known, nil
	}
	// Equal code may have other names, so without a build ID only the first will do.
	for i, at := range named {
		if i == 0 || h.BuildID != nil {
			if file := tryCopies(at.path); file != nil {
				return file, nil
			}
		}
	}
	if known != nil && prove(known.File) == nil {
		return known, nil
	}
	if h.BuildID != nil {
		if file, err := p.files.finderFor(thread).Find(m.Name, h.BuildID); found(err) {
			return p.files.remember(key, &File{File: file}), nil
		}
	}
	err := cmp.Or(firstErr, error(&image.NotFoundError{Path: m.Name, BuildID: h.BuildID}))
	rebuilt, rebuildErr := h.Rebuild(m.Name, p)
	if rebuildErr != nil {
		return nil, err
	}
	err = fmt.Errorf("%w; using the copy in memory, which has only exported names", err)
	return p.files.remember(key, &File{File: rebuilt, Rebuilt: err}), nil
}

// certainPlaces yields the places that the kernel shows to hold the file behind m.
func (p *Process) certainPlaces(thread ptrace.Thread, m ptrace.Mapping, named []place) iter.Seq[place] {
	return func(yield func(place) bool) {
		for _, at := range named {
			if at.id.isBehind(m) && !yield(at) {
				return
			}
		}
		for link, isMapping := range p.links(thread, m) {
			target, _ := os.Readlink(link)
			id, ok := identify(link)
			if !ok || regular.Undeleted(target) != keyOf(m).path || id.inode != m.Inode && !isMapping {
				continue
			}
			at := place{link, id}
			if i := slices.IndexFunc(named, func(other place) bool { return other.id == id }); i >= 0 {
				at = named[i] // it outlasts the mapping
			}
			if !yield(at) {
				return
			}
		}
	}
}

// links yields the links in /proc that may lead to the file behind m, and whether
// each is that of a mapping of it. Only root can follow those.
func (p *Process) links(thread ptrace.Thread, m ptrace.Mapping) iter.Seq2[string, bool] {
	return func(yield func(string, bool) bool) {
		if !yield(thread.Path("exe"), false) {
			return
		}
		maps, _ := p.Mappings()
		for _, now := range maps {
			if keyOf(now) == keyOf(m) && !yield(thread.Path(fmt.Sprintf("map_files/%x-%x", now.Start, now.End)), true) {
				return
			}
		}
		if strings.HasSuffix(m.Name, loaded.DeletedSuffix) {
			open, _ := filepath.Glob(thread.Path("fd/*"))
			for _, link := range open {
				if !yield(link, false) {
					return
				}
			}
		}
	}
}
