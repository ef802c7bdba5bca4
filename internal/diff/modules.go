package diff

import (
	"regexp"
	"slices"
	"strings"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/reach"
)

// group is the modules of both runs that stand for each other.
type group struct {
	name     string
	recorded [2][]*image.Module
	ran      [2][]*reach.Module
	// byName means that addresses can't be compared, so only the names of functions are.
	byName bool
	wanted bool // by the filter
	kind   moduleKind
}

type moduleKind uint8

const (
	ordinary moduleKind = iota
	cLibrary
	runtimeLibrary // any other of the C and C++ runtime
	loader
	vdso
)

var (
	cName       = regexp.MustCompile(`^(libc|ld-musl-\w+)(-[\d.]+)?\.so($|\.)`)
	runtimeName = regexp.MustCompile(`^lib(m|mvec|pthread|dl|rt|gcc_s|stdc\+\+|c\+\+|c\+\+abi)(-[\d.]+)?\.so($|\.)`)
	loaderName  = regexp.MustCompile(`^ld-(linux[\w-]*|[\d.]+)\.so($|\.)`)
)

func kindOf(name string) moduleKind {
	switch {
	case name == "[vdso]":
		return vdso
	case loaderName.MatchString(name):
		return loader
	case cName.MatchString(name):
		return cLibrary
	case runtimeName.MatchString(name):
		return runtimeLibrary
	}
	return ordinary
}

// pairings say, from the surest on, which module of one run is which of the other.
// Programs that are left over at the end are paired in order, as for ./old and ./new.
var pairings = []func(*image.Module) string{
	func(m *image.Module) string { return unpadded(m.BuildID) },
	(*image.Module).Name,
	func(m *image.Module) string {
		if stem, _, isLibrary := strings.Cut(m.Name(), ".so"); isLibrary {
			return strings.TrimRight(stem, "0123456789.-") + ".so"
		} else if strings.HasPrefix(stem, "[") {
			return ""
		}
		return "program"
	},
}

// unpadded returns a build ID without the zeros that perf pads it with.
func unpadded(id []byte) string { return strings.TrimRight(string(id), "\x00") }

// groupModules puts the modules of a run that share a name together, and then pairs the runs' groups.
func groupModules(modules [2][]*image.Module) (all []*group) {
	var sides [2][]*group
	for side, list := range modules {
		named := map[string]*group{}
		for _, m := range list {
			g := named[m.Name()]
			if g == nil {
				g = &group{name: m.Name(), kind: kindOf(m.Name())}
				named[g.name], sides[side] = g, append(sides[side], g)
			}
			g.recorded[side] = append(g.recorded[side], m)
		}
	}
	all = slices.Clone(sides[0])
	for _, keyOf := range pairings {
		waiting := map[string][]*group{}
		for _, g := range sides[0] {
			if key := keyOf(g.recorded[0][0]); key != "" && g.recorded[1] == nil {
				waiting[key] = append(waiting[key], g)
			}
		}
		sides[1] = slices.DeleteFunc(sides[1], func(g *group) bool {
			key := keyOf(g.recorded[1][0])
			if len(waiting[key]) == 0 {
				return false
			}
			waiting[key][0].recorded[1], waiting[key] = g.recorded[1], waiting[key][1:]
			return true
		})
	}
	all = append(all, sides[1]...)
	for _, g := range all {
		builds := map[string]bool{}
		for _, m := range slices.Concat(g.recorded[0], g.recorded[1]) {
			if id := unpadded(m.BuildID); id != "" {
				builds[id] = true
			}
			g.byName = g.byName || m.Names != nil || len(builds) > 1
		}
	}
	return all
}

// groupOf also serves for a module that its recording does not list.
func (c *comparison) groupOf(m *image.Module) *group {
	if c.byModule[m] == nil {
		i := slices.IndexFunc(c.groups, func(g *group) bool { return g.name == m.Name() })
		if i < 0 {
			i, c.groups = len(c.groups), append(c.groups, &group{name: m.Name(), kind: kindOf(m.Name()), wanted: c.matcher.Module(m)})
		}
		c.byModule[m] = c.groups[i]
	}
	return c.byModule[m]
}

// settle checks, once it is known what ran, that the group's addresses can be
// compared: build IDs may be missing. It reports whether it changed its mind.
func (g *group) settle() (changed bool) {
	if g.byName {
		return false
	}
	a, b := g.ran[0], g.ran[1]
	g.byName = len(a) > 1 || len(b) > 1 || slices.ContainsFunc(slices.Concat(a, b), isGenerated) ||
		len(a) == 1 && len(b) == 1 && !a[0].SameBuild(b[0])
	if !g.byName && len(a) == 1 && len(b) == 1 {
		a[0].ShareFunctions(b[0])
	}
	return g.byName
}

func isGenerated(m *reach.Module) bool {
	_, err := m.File()
	return err != nil
}
