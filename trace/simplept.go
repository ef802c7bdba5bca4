package trace

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/foreign"
	"github.com/backtrail/backtrail/perfdata"
	"github.com/backtrail/backtrail/pt"
)

func isSimplePTFile(in *input) bool { return in.path != "" && foreign.IsSimplePT(in.path) }

func (t *Trace) loadSimplePTFile(in *input) error { return t.loadSimplePT(in.path) }

func isSimplePTFolder(dir string) bool { return len(foreign.SidebandsIn(dir)) > 0 }

func (t *Trace) loadSimplePTFolder(dir string) error {
	list := foreign.SidebandsIn(dir)
	if len(list) != 1 {
		return fmt.Errorf("this folder holds %d recordings of simple-pt; name the .sideband file of one", len(list))
	}
	return t.loadSimplePT(list[0])
}

// pagedProcess is an address space that only its page tables identify.
type pagedProcess struct {
	pid   int32
	name  string
	space *image.Space
	index int // among a CPU's turns
}

// pageTables drops from CR3 the PCID, and the bit by which page table isolation
// tells a process's user tables from its kernel tables.
func pageTables(cr3 uint64, isolated bool) uint64 {
	if isolated {
		return cr3 &^ 0x1fff
	}
	return cr3 &^ 0xfff
}

func (t *Trace) loadSimplePT(path string) error {
	sideband, err := foreign.ReadSimplePT(path)
	if err != nil {
		return err
	}
	t.Warnings = append(t.Warnings, sideband.Warnings...)
	t.config.CPU, t.config.Clock = sideband.CPU, sideband.Clock
	if ratio := uint64(cmp.Or(t.options.Clock.NominalRatio, sideband.Clock.NominalRatio)); ratio != 0 {
		const shift, busPeriod = 24, 10 // nanoseconds
		t.clock = perfdata.Clock{Valid: true, Shift: shift, Mult: busPeriod << shift / ratio}
	}
	processes, unlisted, all, err := t.pagedProcesses(sideband)
	if err != nil {
		return err
	}
	list := []*pagedProcess{unlisted, all}
	for _, cr3 := range slices.Sorted(maps.Keys(processes)) {
		list = append(list, processes[cr3])
	}
	if len(list)*len(sideband.Buffers) > 1<<22 {
		return errors.New("there are too many processes on too many CPUs; name one CPU's file")
	}
	for _, from := range sideband.Buffers {
		buffer, err := t.addBuffer(from)
		if err != nil {
			return err
		} else if buffer == nil {
			continue
		}
		first := len(t.turns)
		for _, p := range list {
			p.index = t.addCPUThread(buffer, p.pid, p.name) - first
		}
		buffer.streams[0].Context = func(now pt.Moment) pt.Context {
			p := all // without the kernel's trace, there is no CR3
			if now.CR3 != 0 {
				p = cmp.Or(processes[pageTables(now.CR3, false)], processes[pageTables(now.CR3, true)], unlisted)
			}
			return pt.Context{Space: p.space, Thread: first + p.index}
		}
	}
	return t.finishForeign()
}

// pagedProcesses returns the processes by CR3, what stands for those that the
// sideband lacks, and all of them laid over each other.
func (t *Trace) pagedProcesses(sideband *foreign.Sideband) (processes map[uint64]*pagedProcess, unlisted, all *pagedProcess, err error) {
	given, err := t.userImages()
	if err != nil {
		return nil, nil, nil, err
	}
	// sptarchive unpacks the binaries beside the sideband.
	c := newCatalog(nil, t.finder())
	c.finder.Dirs = append(slices.Clone(c.finder.Dirs), sideband.Dir)
	kernel := c.module(moduleKey{path: kernelName}, nil, func() (*image.File, error) { return nil, ErrKernel })
	unlisted = &pagedProcess{pid: -1, space: withAll(nil, []*image.Mapping{{Start: kernelStart, End: math.MaxUint64, Module: kernel}})}
	for _, m := range sideband.Maps {
		if m.CR3 == 0 {
			unlisted.space = withAll(unlisted.space, t.sidebandMappings(c, m))
		}
	}
	processes, all = map[uint64]*pagedProcess{}, &pagedProcess{pid: -1, space: unlisted.space}
	reused := 0
	for _, m := range sideband.Maps {
		if m.CR3 == 0 {
			continue
		}
		mappings, p := t.sidebandMappings(c, m), processes[pageTables(m.CR3, false)]
		if p == nil {
			p = &pagedProcess{pid: m.PID, name: (&image.Module{Path: m.Path}).Name(), space: unlisted.space}
			processes[pageTables(m.CR3, false)] = p
		}
		if slices.ContainsFunc(mappings, func(later *image.Mapping) bool {
			old := p.space.Find(later.Start)
			return old != nil && old.Module != later.Module
		}) {
			reused++
		}
		p.space, all.space = withAll(p.space, mappings), withAll(all.space, mappings)
	}
	if reused > 0 {
		t.Warnings = append(t.Warnings, fmt.Sprintf(
			"%d of the sideband's mappings replace others under the same CR3; its times are not the trace's, so the last is used throughout", reused))
	}
	for _, p := range processes {
		if p.space = withAll(p.space, given); len(processes) == 1 {
			all.pid, all.name = p.pid, p.name
		}
	}
	unlisted.space, all.space = withAll(unlisted.space, given), withAll(all.space, given)
	t.modules = append(t.modules, c.modules...)
	return processes, unlisted, all, nil
}

func (t *Trace) sidebandMappings(c *catalog, m foreign.Map) []*image.Mapping {
	module := c.module(moduleKey{path: m.Path}, nil, func() (*image.File, error) {
		file, err := c.find(m.Path, nil)
		if _, code, isPair := strings.Cut(m.Path, ":"); err != nil && isPair { // SYMBOLS:CODE
			return c.find(code, nil)
		}
		return file, err
	})
	if m.Size > 0 {
		return []*image.Mapping{c.mapping(mappingKey{module: module, start: m.Addr, end: m.Addr + m.Size, offset: m.Offset}, nil)}
	}
	file, err := module.File()
	if err != nil {
		if warning := err.Error(); !slices.Contains(t.Warnings, warning) {
			t.Warnings = append(t.Warnings, warning)
		}
		return nil
	}
	var bias uint64
	if linked, ok := file.AddrOf(m.Offset); m.Addr != 0 && m.Offset != 0 && ok {
		bias = m.Addr - linked
	} else if m.Addr != 0 {
		bias = m.Addr - loadBase(file)
	}
	return codeMappings(module, file, bias)
}
