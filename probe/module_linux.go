package probe

import (
	"cmp"
	"slices"
	"strings"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/binary/match"
	"github.com/backtrail/backtrail/internal/choose"
	"github.com/backtrail/backtrail/internal/linux/ptrace"
	"github.com/backtrail/backtrail/internal/loaded"
)

// A module is an executable mapping of a binary. Other mappings have no binary.
type module struct {
	ptrace.Mapping
	*binary
	bias uint64
}

func (sp *space) moduleAt(addr uint64) *module {
	for i := range sp.modules {
		if m := &sp.modules[i]; m.Start <= addr && addr < m.End && m.binary != nil {
			return m
		}
	}
	return nil
}

// continuedBy says whether now is all or part of the mapping that m was.
func (m *module) continuedBy(now ptrace.Mapping) bool {
	return m.Inode == now.Inode && m.Start-m.Offset == now.Start-now.Offset && m.Start < now.End && now.Start < m.End
}

// isMoving says whether other memory has taken the place of a module whose file is
// still loaded. A copy of the code is then on its way there, with our breakpoints.
func (sp *space) isMoving(m *module) bool {
	maps, _ := sp.view.Mappings()
	return slices.ContainsFunc(maps, func(now ptrace.Mapping) bool {
		return now.Start <= m.Start && m.Start < now.End && loaded.IsTemporary(now.Name)
	}) &&
		slices.ContainsFunc(maps, func(now ptrace.Mapping) bool { return now.Inode == m.Inode && now.Name == m.Name })
}

// rescan probes the binaries that have been mapped, and forgets those that have gone.
func (s *session) rescan(t *thread) error {
	added, err := s.findModules(t)
	for _, m := range added {
		err = cmp.Or(err, s.placeModule(t, &m))
	}
	return err
}

func (s *session) findModules(t *thread) (added []module, err error) {
	sp := t.task.space
	if sp.file == nil {
		return nil, nil
	}
	maps, err := sp.view.CodeMappings(nil)
	if err != nil {
		return nil, err
	}
	// A write to a shared mapping would change the file.
	maps = slices.DeleteFunc(maps, func(m ptrace.Mapping) bool { return !strings.HasPrefix(m.Name, "/") || m.Perms[3] != 'p' })
	var kept []module
	for _, m := range sp.modules {
		var parts []ptrace.Mapping
		maps = slices.DeleteFunc(maps, func(now ptrace.Mapping) bool {
			if m.continuedBy(now) {
				parts = append(parts, now)
			}
			return m.continuedBy(now)
		})
		if len(parts) == 0 && sp.isMoving(&m) {
			kept = append(kept, m)
			continue
		} else if len(parts) == 0 {
			sp.forget(&m)
			sp.layout = nil
			continue
		}
		m.Mapping = parts[0]
		m.End = parts[len(parts)-1].End
		kept = append(kept, m)
	}
	if sp.modules = kept; len(maps) == 0 {
		return nil, nil
	}
	sp.layout = nil
	layout, err := sp.mapped()
	if err != nil {
		return nil, err
	}
	for _, now := range maps {
		m := module{Mapping: now}
		if mapping := layout.Find(now.Start); mapping != nil {
			file, err := mapping.Module.File()
			if err != nil && mapping.Module.Path == now.Name {
				s.warn("%s is not probed: %v", now.Name, err)
			} else if err == nil && file.Format == image.FormatELF && file.Machine.Arch() == sp.target.Arch {
				if m.binary, err = s.catalog.binaryOf(file, now.Name, sp.target); err != nil {
					return nil, err
				}
				m.bias = mapping.Bias()
				sp.addSpareRoom(&m)
				added = append(added, m)
			}
		}
		sp.modules = append(sp.modules, m)
	}
	return added, nil
}

func (s *session) placeModule(t *thread, m *module) (err error) {
	for _, site := range m.hooks {
		if addr := site.addr + m.bias; m.Start <= addr && addr < m.End {
			err = cmp.Or(err, s.setHook(t, addr, site.hook))
		}
	}
	for _, f := range m.functions {
		if addr := f.start + m.bias; m.Start <= addr && addr < m.End {
			err = cmp.Or(err, s.place(t, f, m.bias))
		}
	}
	return err
}

// A placement is a function in one address space.
type placement struct {
	*function
	// points holds its addresses, the entry last: in a running program no call must
	// be seen to begin before it can be seen to end.
	points []uint64
}

// roles calls visit for each of the function's addresses, with the purpose that it has.
func (f *function) roles(bias uint64, visit func(addr uint64, role func(*point) **function)) {
	each := func(addrs []uint64, role func(*point) **function) {
		for _, addr := range addrs {
			visit(addr+bias, role)
		}
	}
	if f.follow {
		each(f.shape.Returns, func(p *point) **function { return &p.exit })
	}
	each(f.shape.LoopEnds, func(p *point) **function { return &p.loopEnd })
	each(f.shape.Loops, func(p *point) **function { return &p.loop })
	each(f.shape.Passes, func(p *point) **function { return &p.pass })
	each([]uint64{f.start}, func(p *point) **function { return &p.entry })
}

func (f *function) at(bias uint64) placement {
	placed := placement{function: f}
	f.roles(bias, func(addr uint64, _ func(*point) **function) {
		placed.points = append(slices.DeleteFunc(placed.points, func(other uint64) bool { return other == addr }), addr)
	})
	return placed
}

// place starts catching the calls of a function.
func (s *session) place(t *thread, f *function, bias uint64) (err error) {
	sp, placed := t.task.space, f.at(bias)
	for _, addr := range placed.points {
		if _, err := sp.pointAt(addr); err != nil {
			s.warn("%s is not probed: %v", f.name, err)
			return nil
		}
	}
	f.roles(bias, func(addr uint64, role func(*point) **function) { *role(sp.points[addr]) = f })
	if s.Engine == EngineUprobe && !f.resolves {
		if reason := s.moveToKernel(t, placed); reason != nil {
			s.warn("%s is probed through ptrace: %v", f.name, reason)
		}
	}
	for _, addr := range placed.points {
		err = cmp.Or(err, s.prepare(t, sp.points[addr]), sp.update(sp.points[addr]))
	}
	return err
}

// resolved probes the function that the resolver of an indirect function has chosen.
func (s *session) resolved(t *thread, resolver *function, addr uint64) error {
	sp := t.task.space
	if p := sp.points[addr]; p != nil && p.entry != nil {
		if p.entry.name != resolver.name && !resolver.probe.IsGlob() {
			s.warn("%s is the same code as %s, and is reported as that", resolver.name, p.entry.name)
		}
		return nil
	}
	m := sp.moduleAt(addr)
	if m == nil {
		if m = sp.kernelCodeAt(addr); m == nil {
			s.warn("%s is not probed: it resolves to %#x, which is in no binary", resolver.name, addr)
			return nil
		}
	}
	f, err := m.newFunction(resolver.probe, match.Code{Symbol: image.Symbol{Start: addr - m.bias, End: addr - m.bias}, Kind: match.Variant, Title: resolver.name})
	if err != nil {
		return err
	}
	return s.place(t, f, m.bias)
}

// kernelCodeAt returns the vDSO, if it holds addr. Names are not looked up there,
// since the C library has a function of its own for each.
func (sp *space) kernelCodeAt(addr uint64) *module {
	layout, _ := sp.mapped()
	mapping := layout.Find(addr)
	if mapping == nil || mapping.Module.Name() != "[vdso]" {
		return nil
	}
	file, err := mapping.Module.File()
	if err != nil {
		return nil
	}
	return &module{binary: &binary{Binary: choose.Binary{File: file}, target: sp.target}, bias: mapping.Bias()}
}
