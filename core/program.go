package core

import (
	"cmp"
	"debug/elf"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"sort"
	"sync"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/loaded"
	"github.com/backtrail/backtrail/internal/regular"
)

// Options says where a core's binaries are.
type Options struct {
	// Exe replaces the executable that the core names.
	Exe string
	// Sysroot is searched first for binaries and their debug files: as the root
	// directory, by base name, and as a .build-id tree.
	Sysroot string
}

// Program is a core joined with its binaries. Its methods are safe for concurrent use.
type Program struct {
	// Space holds the executable mappings. A binary is looked for when it is first
	// needed, and one from another build is refused.
	Space *image.Space

	core    *File
	sysroot string
	finder  image.Finder
	mapped  []mappedFile // sorted

	mu       sync.Mutex
	warnings []string
}

type mappedFile struct {
	loaded.Region
	module *image.Module
}

// Load places the binaries that the program had mapped. It fails if Options.Exe
// is not the one that ran.
func (f *File) Load(opts Options) (*Program, error) {
	p := &Program{core: f, sysroot: opts.Sysroot}
	if opts.Sysroot != "" {
		p.finder.Dirs = []string{opts.Sysroot}
	}
	var exe *image.File
	if opts.Exe != "" {
		var err error
		if exe, err = p.finder.FindAt(opts.Exe, opts.Exe, nil); err != nil {
			return nil, err
		}
	}
	load := p.loadFromList
	if len(f.files) == 0 {
		load = p.loadFromLinkMap
	}
	if err := load(exe); err != nil {
		return nil, fmt.Errorf("wrong executable for this core: %w", err)
	}
	for _, s := range f.segments {
		if s.start == f.auxv[auxVDSO] && s.start != 0 {
			p.Space = p.Space.With(loaded.MapVDSO(f, s.start, s.end))
		} else if s.exec && !p.Space.Overlaps(s.start, s.end) {
			p.Space = p.Space.With(loaded.Generated(loaded.Anonymous, s.start, s.end))
		}
	}
	return p, nil
}

// Warnings lists the doubts about the binaries that have been needed so far.
func (p *Program) Warnings() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.warnings)
}

func (p *Program) warnf(format string, args ...any) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.warnings = append(p.warnings, fmt.Sprintf(format, args...))
}

// loadFromList places the files that the core lists.
func (p *Program) loadFromList(exe *image.File) error {
	objects := loaded.Group(p.withCopies(exe), p.core, func(loaded.Region) bool { return true })
	var main *loaded.Object
	if exe != nil {
		var err error
		if main, err = p.objectOf(exe, objects); err != nil {
			return err
		}
	}
	for _, o := range objects {
		module := image.NewModule(o.Path, o.BuildID(), func() (*image.File, error) {
			if main != nil && o.Path == main.Path {
				p.noteDoubts(main, exe)
				return exe, nil
			}
			return p.open(o)
		})
		p.markCode(o)
		p.add(o, module)
	}
	p.sortMapped()
	return nil
}

// withCopies returns the listed regions, and the anonymous ones that stand for code of theirs.
func (p *Program) withCopies(exe *image.File) []loaded.Region {
	regions, listed := slices.Clone(p.core.files), map[uint64]bool{}
	for i, r := range regions {
		s := p.core.segmentAt(r.Start)
		regions[i].Exec, listed[r.Start] = s != nil && s.exec, true
	}
	for _, s := range p.core.segments {
		if !listed[s.start] && s.start != p.core.auxv[auxVDSO] {
			regions = append(regions, loaded.Region{Start: s.start, End: s.end, Exec: s.exec})
		}
	}
	byAddress := func(a, b loaded.Region) int { return cmp.Compare(a.Start, b.Start) }
	slices.SortStableFunc(regions, byAddress)
	copies := loaded.FindCopies(regions, p.core, "", func(r loaded.Region, h *loaded.Header) *image.File {
		if exe != nil && h.Check(exe) == nil {
			return exe
		}
		file, _ := p.find(r.Path, h.BuildID, h.Check) // then it stays anonymous
		return file
	})
	if copies == nil {
		return p.core.files
	}
	regions = slices.DeleteFunc(slices.Clone(p.core.files), func(r loaded.Region) bool {
		return slices.ContainsFunc(copies, func(c loaded.Region) bool { return r.Start <= c.Start && c.Start < r.End })
	})
	return slices.SortedStableFunc(slices.Values(append(regions, copies...)), byAddress)
}

// objectOf returns the object that exe stands for.
func (p *Program) objectOf(exe *image.File, objects []*loaded.Object) (*loaded.Object, error) {
	main := objects[max(0, slices.IndexFunc(objects, p.holdsEntry))]
	err := p.check(main, exe)
	if err != nil && main.Header != nil && main.Header.Type == elf.ET_DYN && main.Header.Prog(elf.PT_INTERP) == nil {
		// The kernel may have loaded ld.so, and that the program.
		for _, o := range objects {
			if o.Header != nil && o.Header.Check(exe) == nil {
				return o, nil
			}
		}
	}
	return main, err
}

func (p *Program) holdsEntry(o *loaded.Object) bool {
	entry := p.core.auxv[auxEntry]
	return slices.ContainsFunc(o.Regions, func(r loaded.Region) bool { return r.Start <= entry && entry < r.End })
}

// markCode finds the executable regions. gdb writes no segment for a region that
// it doesn't save, which leaves the program headers to ask.
func (p *Program) markCode(o *loaded.Object) {
	for i, r := range o.Regions {
		if s := p.core.segmentAt(r.Start); s != nil {
			o.Regions[i].Exec = s.exec
		} else if o.Header != nil {
			_, o.Regions[i].Exec = o.Header.CodeIn(r)
		} else {
			o.Regions[i].Exec = true
		}
	}
}

func (p *Program) add(o *loaded.Object, module *image.Module) {
	if o.IsGenerated() {
		return
	}
	for _, m := range o.Code(module) {
		p.Space = p.Space.With(m)
	}
	for _, r := range o.Regions {
		p.mapped = append(p.mapped, mappedFile{r, module})
	}
}

// sortMapped must follow add before memory is read.
func (p *Program) sortMapped() {
	slices.SortStableFunc(p.mapped, func(a, b mappedFile) int { return cmp.Compare(a.Start, b.Start) })
}

// mappedAfter returns the index of the first mapped file that starts above addr.
func (p *Program) mappedAfter(addr uint64) int {
	return sort.Search(len(p.mapped), func(i int) bool { return p.mapped[i].Start > addr })
}

// open returns an object's file, or else what the core holds of it.
func (p *Program) open(o *loaded.Object) (*image.File, error) {
	file, err := p.find(o.Path, o.BuildID(), func(file *image.File) error { return p.check(o, file) })
	if err == nil {
		p.noteDoubts(o, file)
		return file, nil
	}
	if o.Header != nil {
		if rebuilt, rebuildErr := o.Header.Rebuild(o.Path, p.core); rebuildErr == nil {
			p.warnf("%v; using the copy in the core, which has only exported names", err)
			return rebuilt, nil
		}
	}
	return nil, err
}

// find returns the first file for path that passes check.
func (p *Program) find(path string, buildID []byte, check func(*image.File) error) (*image.File, error) {
	checked := func(file *image.File, err error) (*image.File, error) {
		if err == nil {
			if err = check(file); err != nil {
				file.Close()
				return nil, err
			}
		}
		return file, err
	}
	var rootErr error
	if p.sysroot != "" {
		place := regular.InRoot(p.sysroot, regular.Undeleted(path))
		file, err := checked(p.finder.FindAt(place, path, buildID))
		if err == nil {
			return file, nil
		} else if !errors.Is(err, fs.ErrNotExist) {
			rootErr = err
		}
	}
	file, err := checked(p.finder.Find(path, buildID))
	if err != nil {
		return nil, cmp.Or(rootErr, err)
	}
	return file, nil
}

// check returns an error if the core shows that file is not the object's.
func (p *Program) check(o *loaded.Object, file *image.File) error {
	if o.Header != nil {
		return o.Header.Check(file)
	}
	header := loaded.HeaderOf(file)
	if header == nil && !p.holdsEntry(o) {
		return nil // data
	}
	if err := p.checkTarget(file, header); err != nil {
		return err
	}
	if first := o.Regions[0]; first.Offset == 0 && len(o.Regions) > 1 {
		header.PlaceAt(first.Start)
		return p.checkLayout(file, header, p.holdsEntry(o))
	}
	return nil
}

// noteDoubts warns if nothing proves that file is the one that ran.
func (p *Program) noteDoubts(o *loaded.Object, file *image.File) {
	if o.BuildID() != nil || file.Format != image.FormatELF || o.Header != nil && o.Header.Shows(file.BuildID) {
		return
	}
	if o.Header == nil || file.BuildID != nil {
		p.warnf("%s: the core lacks its build ID, so only its layout could be checked", file.Path)
	} else if info, err := os.Stat(file.Path); err == nil && !p.core.written.IsZero() && info.ModTime().After(p.core.written) {
		p.warnf("%s: is newer than the core, and has no build ID to show that it is the same", file.Path)
	}
}

// ReadMemory implements [abi.Memory]. What the core left out comes from the mapped files.
func (p *Program) ReadMemory(buf []byte, addr uint64) (done int, err error) {
	for {
		n, err := p.core.ReadMemory(buf[done:], addr+uint64(done))
		if done += n; !errors.Is(err, abi.ErrNotSaved) {
			return done, err
		}
		data, err := p.fileBytes(addr+uint64(done), uint64(len(buf)-done))
		if err != nil {
			return done, err
		}
		done += copy(buf[done:], data)
	}
}

// fileBytes returns from 1 to size bytes of the file that is mapped at addr.
func (p *Program) fileBytes(addr, size uint64) ([]byte, error) {
	i := p.mappedAfter(addr)
	if i == 0 || addr >= p.mapped[i-1].End {
		return nil, abi.ErrNotSaved
	}
	m := &p.mapped[i-1]
	end := m.End
	if s := p.core.segmentFrom(addr); s != nil && s.start > addr {
		end = min(end, s.start)
	} else if s != nil {
		end = min(end, s.end)
	}
	file, err := m.module.File()
	if err != nil {
		return nil, fmt.Errorf("%w: %w", abi.ErrNotSaved, err)
	}
	data, err := file.Bytes(m.Offset+addr-m.Start, min(size, end-addr))
	if len(data) == 0 {
		return nil, cmp.Or(err, abi.ErrNotSaved)
	}
	return data, nil
}
