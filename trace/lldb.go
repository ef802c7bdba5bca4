package trace

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"path/filepath"
	"slices"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/foreign"
	"github.com/backtrail/backtrail/internal/regular"
	"github.com/backtrail/backtrail/perfdata"
)

func isBundleFile(in *input) bool { return foreign.IsBundle(in.head) }

func (t *Trace) loadBundleFile(in *input) error {
	if in.path == "" {
		return errors.New("LLDB's trace.json names the files around it; give its path, or its folder")
	}
	return t.loadBundle(in.path)
}

func (t *Trace) loadBundleFolder(dir string) error {
	if err := t.loadBundle(filepath.Join(dir, foreign.BundleName)); err != nil {
		return fmt.Errorf("%s: %w", foreign.BundleName, err)
	}
	return nil
}

func (t *Trace) loadBundle(path string) error {
	bundle, err := foreign.ReadBundle(path)
	if err != nil {
		return err
	}
	t.config.CPU, t.clock = bundle.CPU, bundle.Clock
	given, err := t.userImages()
	if err != nil {
		return err
	}
	h := newHistory(newCatalog(nil, t.finder()))
	var kernel *image.Space
	if bundle.Kernel != nil {
		kernel = withAll(h.catalog.place([]foreign.Module{*bundle.Kernel}), given)
		t.Warnings = append(t.Warnings, "a kernel patches its own code, so expect gaps unless its file is a copy of its memory")
	}
	for _, process := range bundle.Processes {
		h.processes[process.PID] = &spaces{}
		h.processes[process.PID].Reset(0, h.catalog.place(process.Modules))
	}
	h.overlay(given)
	t.modules = append(t.modules, h.catalog.modules...)
	for _, from := range bundle.Buffers {
		switch buffer, err := t.addBuffer(from); {
		case err != nil:
			return err
		case buffer == nil:
		case bundle.Kernel != nil:
			t.runIn(buffer, kernel)
		default:
			if err := t.scheduleBuffer(buffer, from, h); err != nil {
				return err
			}
		}
	}
	return t.finishForeign()
}

// scheduleBuffer tells the decoder which threads ran in a bundle's buffer.
func (t *Trace) scheduleBuffer(buffer *Buffer, from foreign.Buffer, h *history) error {
	stream := &buffer.streams[0]
	if from.Switches == "" {
		h.thread(from.PID, from.TID)
	} else {
		file, _, err := regular.Open(from.Switches)
		if err != nil {
			return err
		}
		defer file.Close()
		if err := t.replaySwitches(file, buffer, h); err != nil {
			t.Warnings = append(t.Warnings, fmt.Sprintf("%s: %v; later threads of %s can't be told apart", from.Switches, err, buffer))
		}
	}
	stream.Context = t.contextOf(buffer, h)
	return nil
}

func (t *Trace) replaySwitches(from io.Reader, buffer *Buffer, h *history) error {
	return foreign.ReadSwitches(from, buffer.CPU, func(r *perfdata.Switch) {
		// The first record also says who ran before it.
		if h.cpus[r.CPU] == nil {
			buffer.streams[0].Reference = t.tscAt(r.Time)
			if r.Out {
				h.enter(r.CPU, r.PID, r.TID, 0)
			}
		}
		h.apply(r)
	})
}

// place lays out modules of which only the load addresses are known.
func (c *catalog) place(modules []foreign.Module) (space *image.Space) {
	const maxSize = 1 << 30
	modules = slices.SortedStableFunc(slices.Values(modules), func(a, b foreign.Module) int { return cmp.Compare(a.Addr, b.Addr) })
	for i, m := range modules {
		module := c.module(moduleKey{path: m.Path, identity: m.Copy + string(m.BuildID)}, m.BuildID, func() (*image.File, error) { return c.findCopy(m) })
		end := m.Addr + min(maxSize, math.MaxUint64-m.Addr)
		if i+1 < len(modules) {
			end = min(end, modules[i+1].Addr)
		}
		// A file that is at hand shows where the module ends. Others are looked for only if they ran.
		if file, err := c.finder.FindAt(m.Copy, m.Path, m.BuildID); err == nil {
			space = withAll(space, codeMappings(module, file, m.Addr-loadBase(file)))
			file.Close()
		} else {
			space = space.With(image.LoadLater(module, m.Addr, end))
		}
	}
	return space
}

func (c *catalog) findCopy(m foreign.Module) (*image.File, error) {
	file, copyErr := c.finder.FindAt(m.Copy, m.Path, m.BuildID)
	if copyErr == nil {
		return file, nil
	}
	file, err := c.find(m.Path, m.BuildID)
	if err != nil && !errors.Is(copyErr, fs.ErrNotExist) {
		return nil, copyErr
	}
	return file, err
}

// loadBase returns the link address that a load address stands for. A kernel has
// its per-CPU data at 0, which doesn't count.
func loadBase(file *image.File) uint64 {
	if i := slices.IndexFunc(file.Segments, func(s image.Segment) bool { return s.Addr >= kernelStart }); i > 0 {
		return file.Segments[i].Addr
	}
	return file.Base()
}

// kernelStart is where the upper half of the address space begins.
const kernelStart = 0xff00000000000000

// codeMappings maps a file's executable segments at bias above their link addresses.
func codeMappings(module *image.Module, file *image.File, bias uint64) (list []*image.Mapping) {
	for _, s := range file.Segments {
		if s.Exec {
			list = append(list, &image.Mapping{Start: s.Addr + bias, End: s.Addr + bias + s.Size, Offset: s.Offset, Module: module})
		}
	}
	return list
}
