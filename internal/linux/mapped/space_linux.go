package mapped

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/linux/ptrace"
	"github.com/backtrail/backtrail/internal/loaded"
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

// objectsOf returns the files in maps that have code, and whose paths are wanted.
func (p *Process) objectsOf(maps []ptrace.Mapping, wanted func(path string) bool) []*loaded.Object {
	var regions []loaded.Region
	hasCode := map[string]bool{} // reading a device's mapping can have side effects
	for _, m := range maps {
		if strings.HasPrefix(m.Name, "/") && wanted(m.Name) {
			regions, hasCode[m.Name] = append(regions, regionOf(m)), hasCode[m.Name] || isCode(m)
		}
	}
	regions = slices.DeleteFunc(regions, func(r loaded.Region) bool { return !hasCode[r.Path] })
	return loaded.Group(regions, p, func(loaded.Region) bool { return true })
}

// Space returns the executable ones of maps, which are all that the process has.
// Calls share the modules and mappings that have not changed. A file is looked for
// when it is first needed. exe, unless "", is a copy to use for the executable.
func (p *Process) Space(maps []ptrace.Mapping, exe string) (*image.Space, error) {
	maps = p.nameCopies(maps)
	objects := p.objectsOf(maps, func(string) bool { return true })
	main, given, err := p.givenExe(exe, objects)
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
		if o.IsGenerated() {
			continue
		}
		key, first := moduleKey{o.Path, string(o.BuildID()), o.Regions[0].Inode}, mappingAt(maps, o.Regions[0].Start)
		if p.modules[key] == nil {
			p.modules[key] = image.NewModule(o.Path, o.BuildID(), func() (*image.File, error) {
				if main != nil && o.Path == main.Path {
					return given, nil
				}
				return p.openObject(first, o.Header)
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

func (p *Process) openObject(m ptrace.Mapping, header *loaded.Header) (*image.File, error) {
	file, err := p.find(m, func() *loaded.Header { return header })
	if err != nil {
		return nil, err
	}
	if file.Rebuilt != nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.warnings = append(p.warnings, file.Rebuilt.Error())
	}
	return file.File, nil
}

// Warnings lists the doubts about the files of [Process.Space] that have been needed so far.
func (p *Process) Warnings() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.warnings)
}

// givenExe opens the file at path, and returns the object that it is a copy of.
func (p *Process) givenExe(path string, objects []*loaded.Object) (*loaded.Object, *image.File, error) {
	if path == "" {
		return nil, nil, nil
	}
	exe, err := p.files.Finder().FindAt(path, path, nil)
	if err != nil {
		return nil, nil, err
	}
	err = fmt.Errorf("%s: is not loaded", exe.Path)
	for _, o := range objects {
		if o.Header == nil {
			continue
		}
		if mismatch := o.Header.Prove(exe, p); mismatch == nil {
			return o, exe, nil
		} else if o.Path == p.program() {
			err = mismatch
		}
	}
	exe.Close()
	return nil, nil, err
}
