package process

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/loaded"
	"github.com/backtrail/backtrail/internal/ptrace"
	"github.com/backtrail/backtrail/internal/regular"
)

type moduleKey struct {
	path, buildID string
	inode         uint64
}

type mappingKey struct {
	start, end, offset uint64
	module             *image.Module
	name               string // if there is no file
}

// Space returns the executable mappings as they are now. Calls share the modules
// and mappings that have not changed. A binary is looked for when it is first
// needed, and is found even if it was deleted or is in another mount namespace.
func (p *Process) Space() (*image.Space, error) {
	var maps []ptrace.Mapping
	err := p.throughThread(func(thread ptrace.Thread) (err error) {
		maps, err = readMappings(thread)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("process %d: %w", p.PID, err)
	}
	return p.spaceOf(maps)
}

func readMappings(thread ptrace.Thread) ([]ptrace.Mapping, error) {
	maps, err := thread.Mappings()
	if err == nil && len(maps) == 0 {
		err = unix.ESRCH
	}
	return maps, err
}

func (p *Process) spaceOf(maps []ptrace.Mapping) (*image.Space, error) {
	var regions []loaded.Region
	hasCode := map[string]bool{} // reading a device's mapping can have side effects
	for _, m := range maps {
		if strings.HasPrefix(m.Name, "/") {
			regions = append(regions, loaded.Region{Start: m.Start, End: m.End, Offset: m.Offset, Path: m.Name, Inode: m.Inode, Exec: isCode(m)})
			hasCode[m.Name] = hasCode[m.Name] || isCode(m)
		}
	}
	objects := loaded.Group(regions, p, func(r loaded.Region) bool { return hasCode[r.Path] })
	main, exe, err := p.givenExe(objects)
	if err != nil {
		return nil, fmt.Errorf("wrong executable for process %d: %w", p.PID, err)
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	var space *image.Space
	before, now := p.mappings, map[mappingKey]*image.Mapping{}
	add := func(key mappingKey, create func() *image.Mapping) {
		if now[key] = before[key]; now[key] == nil {
			now[key] = create()
		}
		space = space.With(now[key])
	}
	for _, o := range objects {
		if !hasCode[o.Path] || o.IsGenerated() {
			continue
		}
		key := moduleKey{o.Path, string(o.BuildID()), o.Regions[0].Inode}
		if p.modules[key] == nil {
			p.modules[key] = image.NewModule(o.Path, o.BuildID(), func() (*image.File, error) {
				if main != nil && o.Path == main.Path {
					return exe, nil
				}
				return p.open(o)
			})
		}
		for _, m := range o.Code(p.modules[key]) {
			add(mappingKey{m.Start, m.End, m.Offset, m.Module, ""}, func() *image.Mapping { return m })
		}
	}
	for _, m := range maps {
		if isCode(m) && !space.Overlaps(m.Start, m.End) {
			add(mappingKey{start: m.Start, end: m.End, name: m.Name}, func() *image.Mapping {
				if m.Name == loaded.VDSO {
					return loaded.MapVDSO(p, m.Start, m.End)
				}
				return loaded.Generated(cmp.Or(m.Name, loaded.Anonymous), m.Start, m.End)
			})
		}
	}
	p.mappings = now
	return space, nil
}

func isCode(m ptrace.Mapping) bool { return strings.Contains(m.Perms, "x") }

// givenExe opens Options.Exe, and returns the object that it is a copy of.
func (p *Process) givenExe(objects []*loaded.Object) (*loaded.Object, *image.File, error) {
	if p.opts.Exe == "" {
		return nil, nil, nil
	}
	exe, err := p.finder().FindAt(p.opts.Exe, p.opts.Exe, nil)
	if err != nil {
		return nil, nil, err
	}
	err = fmt.Errorf("%s: is not loaded", exe.Path)
	name, _ := os.Readlink(procPath(ptrace.Thread(p.PID), "exe"))
	for _, o := range objects {
		if o.Header == nil {
			continue
		}
		if mismatch := o.Header.Check(exe); mismatch == nil {
			return o, exe, nil
		} else if o.Path == name {
			err = mismatch
		}
	}
	exe.Close()
	return nil, nil, err
}

func (p *Process) finder(roots ...string) *image.Finder {
	if p.opts.Sysroot != "" {
		roots = slices.Insert(roots, 0, p.opts.Sysroot)
	}
	return &image.Finder{Dirs: roots}
}

// open returns an object's file, or else a copy from memory.
func (p *Process) open(o *loaded.Object) (file *image.File, err error) {
	var located error
	err = p.throughThread(func(thread ptrace.Thread) error {
		if file, located = p.locate(thread, o); located == nil {
			return nil
		}
		_, err := os.Stat(procPath(thread, "root"))
		return err
	})
	if file != nil {
		return file, nil
	}
	if err = cmp.Or(located, err); o.Header != nil {
		if rebuilt, rebuildErr := o.Header.Rebuild(o.Path, p); rebuildErr == nil {
			p.warnf("%v; using the copy in memory, which has only exported names", err)
			return rebuilt, nil
		}
	}
	return nil, err
}

// locate finds the mapped file, whose name may be gone, or be another file's here.
func (p *Process) locate(thread ptrace.Thread, o *loaded.Object) (*image.File, error) {
	first, root := o.Regions[0], procPath(thread, "root")
	path, deleted := strings.CutSuffix(o.Path, loaded.DeletedSuffix)
	finder := p.finder()
	if !sameFile("/", root) {
		finder = p.finder(root)
	}
	var firstErr error
	try := func(file *image.File, err error) *image.File {
		if err == nil && o.Header != nil {
			if err = o.Header.Check(file); err != nil {
				file.Close()
			}
		}
		if err == nil {
			return file
		} else if !errors.Is(err, fs.ErrNotExist) {
			firstErr = cmp.Or(firstErr, err)
		}
		return nil
	}

	var places []string
	if p.opts.Sysroot != "" && o.Header != nil {
		places = append(places, regular.InRoot(p.opts.Sysroot, path), filepath.Join(p.opts.Sysroot, filepath.Base(path)))
	}
	named := []string{o.Path, root + o.Path}
	links := []string{procPath(thread, "exe"), procPath(thread, fmt.Sprintf("map_files/%x-%x", first.Start, first.End))}
	if deleted {
		open, _ := filepath.Glob(procPath(thread, "fd/*"))
		links = append(links, open...)
	}
	for _, place := range slices.Concat(named, links) {
		if info, err := os.Stat(place); err == nil && info.Sys().(*syscall.Stat_t).Ino == first.Inode {
			places = append(places, place)
		}
	}
	// Layered file systems may show one file under two inode numbers.
	if target, _ := os.Readlink(links[0]); target == o.Path && o.Header != nil {
		places = append(places, links[0])
	}
	if !deleted && o.Header != nil {
		places = append(places, named[1], named[0])
	}
	for _, place := range places {
		if file := try(finder.FindAt(place, o.Path, o.BuildID())); file != nil {
			return file, nil
		}
	}
	if o.BuildID() != nil { // then any copy will do
		if file := try(finder.Find(o.Path, o.BuildID())); file != nil {
			return file, nil
		}
	}
	return nil, cmp.Or(firstErr, error(&image.NotFoundError{Path: o.Path, BuildID: o.BuildID()}))
}

func sameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}
