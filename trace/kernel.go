package trace

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/buildid"
	"github.com/backtrail/backtrail/internal/kallsyms"
	"github.com/backtrail/backtrail/internal/loaded"
	"github.com/backtrail/backtrail/internal/regular"
	"github.com/backtrail/backtrail/perfdata"
)

const kernelName = "[kernel.kallsyms]"

// maxListSize bounds the text files that name code. kallsyms has about 10 MB.
const maxListSize = 256 << 20

// ErrKernel is why the kernel and its modules have no file: they patch their
// own code, so no file holds what ran.
var ErrKernel = errors.New("kernel code is not in the recording ('perf record --kcore' saves it)")

// kernelFiles is what files outside the records say about the kernel.
type kernelFiles struct {
	core    *image.File // nil without --kcore
	modules []kallsyms.Module
	// tables are the lists of symbols that may fit, the best first.
	tables []func() kallsyms.Table
}

// openKernel finds the kernel's code and names. Names are read when first needed.
func (t *Trace) openKernel(c *catalog, folder string) {
	k, id := &c.kernel, c.buildIDs[kernelName]
	add := func(read func() ([]byte, error)) {
		k.tables = append(k.tables, sync.OnceValue(func() kallsyms.Table {
			text, _ := read()
			return kallsyms.Parse(string(text))
		}))
	}
	addFile := func(path string) { add(func() ([]byte, error) { return regular.ReadFile(path, maxListSize) }) }
	if dir := filepath.Join(folder, kcoreDirName); folder != "" {
		addFile(filepath.Join(dir, "kallsyms"))
		modules, _ := regular.ReadFile(filepath.Join(dir, "modules"), maxListSize)
		k.modules = kallsyms.ParseModules(string(modules))
		core, err := image.Open(filepath.Join(dir, "kcore"))
		if err == nil && core.Format != image.FormatELF {
			err = fmt.Errorf("%s: is not an ELF file", core.Path)
		}
		if err == nil {
			k.core = core
		} else if !errors.Is(err, fs.ErrNotExist) {
			t.warn("the kernel's code is left out: %v", err)
		}
	}
	for _, dir := range slices.Concat(c.finder.Dirs, buildid.Caches(c.finder.Root, c.finder.Cache)) {
		for _, path := range buildid.Entries(dir, id, "kallsyms") {
			addFile(path)
		}
	}
	add(func() ([]byte, error) { return c.readList("/proc/kallsyms") })
	add(func() ([]byte, error) {
		// Two builds of one release differ in their build IDs.
		if own := loaded.OwnKernelNotes(); len(id) > 0 && bytes.Contains(own, id) || c.sameKernel && (len(id) == 0 || own == nil) {
			return loaded.OwnKernelSymbols()
		}
		return nil, nil
	})
}

// readList returns the text of a file that the recorded machine had at path.
func (c *catalog) readList(path string) ([]byte, error) {
	file, err := c.finder.Find(path, nil)
	if err != nil {
		return nil, err
	}
	file.Close()
	return regular.ReadFile(file.Path, maxListSize)
}

// implied returns records for what the kernel's lists have and the recording lacks.
func (k *kernelFiles) implied(records []*perfdata.Mmap) (more []*perfdata.Mmap) {
	starts := map[uint64]bool{}
	for _, r := range records {
		starts[r.Addr] = true
	}
	if k.core != nil && !slices.ContainsFunc(records, func(r *perfdata.Mmap) bool { return strings.HasPrefix(r.Filename, kernelName) }) {
		for _, s := range k.core.Segments {
			if start := k.tables[0]().Addr("_stext"); start-s.Addr < s.Size {
				more = append(more, &perfdata.Mmap{Addr: s.Addr, Len: s.Size, Filename: kernelName})
			}
		}
	}
	for _, m := range k.modules {
		if !starts[m.Addr] {
			more = append(more, &perfdata.Mmap{Addr: m.Addr, Len: m.Size, Filename: m.Name})
		}
	}
	return more
}

// mappedKernel completes the mapping of the kernel or of one of its modules.
// Its symbols count from its start, so they are the same after every boot.
func (c *catalog) mappedKernel(r *perfdata.Mmap, key mappingKey) *image.Mapping {
	name, k := r.Filename, &c.kernel
	if strings.HasPrefix(name, kernelName) {
		name = kernelName
	}
	buildID, size := r.BuildID, key.end-key.start
	if buildID == nil {
		buildID = c.buildIDs[name]
	}
	var code *image.Segment
	if key.offset = 0; k.core != nil {
		for _, s := range k.core.Segments {
			// s390's kernel leaves out its first pages.
			if start := max(s.Addr, r.Addr); start-s.Addr < s.Size && start < key.end && (code == nil || start == r.Addr) {
				code = &image.Segment{Addr: start - r.Addr, Offset: s.Offset + start - s.Addr, Size: min(s.Size-(start-s.Addr), key.end-start), Exec: true}
			}
		}
	}
	if code != nil {
		key.start, key.end, key.offset = r.Addr+code.Addr, r.Addr+code.Addr+code.Size, code.Offset
	}
	names := &image.Names{}
	key.module = c.module(moduleKey{path: name, names: names}, buildID, func() (*image.File, error) {
		symbols := k.functions(r, size)
		if code != nil {
			return k.core.Relabel(path.Base(name), image.Layout{Machine: k.core.Machine, Segments: []image.Segment{*code}}, symbols), nil
		}
		slices.Reverse(symbols) // the latest wins there
		names.Add(symbols)
		return nil, ErrKernel
	})
	return c.mapping(key, nil)
}

// functions returns the symbols for a record from the first table that fits it.
func (k *kernelFiles) functions(r *perfdata.Mmap, size uint64) []image.Symbol {
	anchor, isKernel := strings.CutPrefix(r.Filename, kernelName)
	for _, read := range k.tables {
		var list []image.Symbol
		if table := read(); isKernel {
			// The record says where one symbol was, and each boot moves all alike.
			start := r.Addr
			if addr := table.Addr(anchor); addr != 0 && r.FileOffset != 0 {
				start += addr - r.FileOffset
			}
			list = table.Functions("", start, size)
		} else if module := moduleName(r.Filename); len(table[module]) > 0 {
			// A module that was elsewhere when the table was made may be another build too.
			if list = table.Functions(module, r.Addr, size); len(list) > 0 && list[0].Start >= firstPage {
				list = nil
			}
		}
		if len(list) > 0 {
			return list
		}
	}
	return nil
}

// firstPage is within which a module's first function starts.
const firstPage = 4096

// moduleName turns "/lib/modules/…/kvm-intel.ko.xz" into "[kvm_intel]".
func moduleName(recorded string) string {
	name, _, _ := strings.Cut(strings.Trim(path.Base(recorded), "[]"), ".ko")
	return "[" + strings.ReplaceAll(name, "-", "_") + "]"
}

// mapKernel makes the kernel's address space, on which every process starts.
func (h *history) mapKernel(records []perfdata.Record) {
	var list []*perfdata.Mmap
	for _, record := range records {
		if r, ok := record.(*perfdata.Mmap); ok && r.Kernel() && !r.Guest() {
			list = append(list, r)
		}
	}
	list = append(list, h.catalog.kernel.implied(list)...)
	// A size may reach over what comes next.
	slices.SortStableFunc(list, func(a, b *perfdata.Mmap) int { return cmp.Compare(a.Addr, b.Addr) })
	for _, r := range list {
		key := keyOf(r)
		if b := h.catalog.binaries[r.Binary]; b != nil {
			h.kernel = h.kernel.With(h.catalog.mappedBinary(b, r, key))
		} else {
			h.kernel = h.kernel.With(h.catalog.mappedKernel(r, key))
		}
	}
}
