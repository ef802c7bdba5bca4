package trace

import (
	"debug/elf"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"path/filepath"
	"slices"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/jitdump"
	"github.com/backtrail/backtrail/internal/perfmap"
	"github.com/backtrail/backtrail/internal/regular"
	"github.com/backtrail/backtrail/perfdata"
)

var dumpMachines = map[elf.Machine]image.Machine{
	elf.EM_X86_64: image.MachineX86_64, elf.EM_386: image.MachineI386, elf.EM_AARCH64: image.MachineARM64, elf.EM_S390: image.MachineS390X,
}

// jitPlacement stands among the records for a function's arrival at an address.
type jitPlacement struct {
	perfdata.Header
	mapping *image.Mapping
}

// addJITCode adds to the sideband what the logs of JIT compilers say.
func (t *Trace) addJITCode(c *contents, h *history, events []*perfdata.Attr) {
	var markers []*perfdata.Mmap
	injected, latest := map[int32]bool{}, map[string]*perfdata.Mmap{}
	for _, record := range c.sideband {
		switch r, ok := record.(*perfdata.Mmap); {
		case !ok:
		case jitdump.IsInjected(r.Filename):
			injected[r.PID], h.compilers[r.PID] = true, true
		case jitdump.IsLog(r.Filename):
			markers = append(markers, r)
			// The file holds what the last to write it wrote. A child that was
			// running already when recording began maps its parent's.
			if old := latest[r.Filename]; old == nil || r.Time > old.Time {
				latest[r.Filename] = r
			}
		}
	}
	const clockMonotonic = 1
	monotonic := slices.ContainsFunc(events, func(e *perfdata.Attr) bool { return e.HasClockID && e.ClockID == clockMonotonic })
	var problems []error
	for _, marker := range markers {
		if latest[marker.Filename] != marker || injected[marker.PID] {
			continue
		}
		if err := t.addDump(c, h, marker, monotonic); err != nil {
			problems = append(problems, err)
		}
	}
	if n := len(problems); n > 1 {
		t.warn("%v (the first of %d logs of generated code with a problem)", problems[0], n)
	} else if n == 1 {
		t.warn("%v", problems[0])
	}
}

func (t *Trace) addDump(c *contents, h *history, marker *perfdata.Mmap, monotonic bool) error {
	file, dump, err := h.catalog.readDump(marker.Filename)
	switch {
	case h.own && err != nil:
		return nil
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("%w; generated code is missing without it (put it beside the recording)", err)
	case err != nil:
		return fmt.Errorf("%w; generated code is missing without it", err)
	case h.own:
		c.addLoggedNames(dump.Names(), marker) // the code is in the recording
		return nil
	case len(dump.Placements) == 0:
		return nil
	}
	h.compilers[marker.PID] = true
	module := h.catalog.module(moduleKey{path: marker.Filename, identity: "jitdump"}, nil, func() (*image.File, error) {
		return codeOf(file, dump), nil
	})
	timeOf, exact := t.dumpClock(dump, marker, monotonic)
	for _, p := range dump.Placements {
		f := dump.Functions[p.Function]
		c.sideband = append(c.sideband, &jitPlacement{
			perfdata.Header{PID: marker.PID, Time: max(timeOf(p.Time), marker.Time)},
			&image.Mapping{Start: p.Addr, End: p.Addr + f.Size, Offset: f.Offset, Module: module},
		})
	}
	switch {
	case dump.Damage != nil:
		return fmt.Errorf("%s: %w; the code before that is used", file.Path, dump.Damage)
	case !exact && reusesAddresses(dump):
		return fmt.Errorf("%s: has another clock than the recording, so functions that took turns at one address may be confused"+
			" (samples share its clock with 'perf record -k mono')", file.Path)
	}
	return nil
}

// addLoggedNames adds the names in a log, which may have grown since the recorder
// read it. If the two have another first name, the file is another process's.
func (c *contents) addLoggedNames(names []image.Symbol, marker *perfdata.Mmap) {
	var carried []image.Symbol
	for _, s := range c.symbols {
		if s.Binary == 0 && s.PID == marker.PID && s.Born == marker.Time {
			carried = append(carried, s.List...)
		}
	}
	if len(carried) == 0 || len(names) > 0 && slices.Contains(carried, names[0]) {
		c.symbols = append(c.symbols, &perfdata.Symbols{Header: perfdata.Header{PID: marker.PID}, Born: marker.Time, List: names})
	}
}

// findLog finds a file that a process wrote, which may also be beside the recording.
func (c *catalog) findLog(recorded string) (*image.File, error) {
	file, err := c.finder.Find(recorded, nil)
	if err != nil && c.beside != "" {
		if file, besideErr := c.finder.FindAt(filepath.Join(c.beside, path.Base(recorded)), recorded, nil); besideErr == nil {
			return file, nil
		}
	}
	return file, err
}

func (c *catalog) readDump(recorded string) (*image.File, *jitdump.Dump, error) {
	file, err := c.findLog(recorded)
	if err != nil {
		return nil, nil, err
	}
	contents, _, err := regular.Open(file.Path)
	if err != nil {
		return nil, nil, err
	}
	defer contents.Close()
	dump, err := jitdump.Parse(contents, int64(file.Size()))
	if err != nil {
		return nil, nil, fmt.Errorf("%s: %w", file.Path, err)
	}
	return file, dump, nil
}

// codeOf presents a log as a binary in which a function's address is its offset,
// so that it stays the same function when it moves.
func codeOf(file *image.File, dump *jitdump.Dump) *image.File {
	symbols := make([]image.Symbol, len(dump.Functions))
	for i, f := range dump.Functions {
		symbols[i] = image.Symbol{Start: f.Offset, End: f.Offset + f.Size, Name: f.Name}
	}
	return file.Relabel(file.Name, image.Layout{Machine: dumpMachines[elf.Machine(dump.Machine)], Segments: file.Segments}, symbols)
}

// dumpClock returns the conversion of a log's times to the recording's.
func (t *Trace) dumpClock(dump *jitdump.Dump, marker *perfdata.Mmap, monotonic bool) (timeOf func(uint64) uint64, exact bool) {
	first := dump.Placements[0].Time
	switch {
	case dump.CounterTime && t.clock.Valid:
		return t.clock.Time, true
	case dump.CounterTime:
		return func(uint64) uint64 { return 0 }, false
	case monotonic || marker.Time == 0:
		return func(time uint64) uint64 { return time }, monotonic
	}
	// The first function came after the log was mapped, so this is early rather than late.
	return func(time uint64) uint64 { return marker.Time + max(time, first) - first }, false
}

func reusesAddresses(dump *jitdump.Dump) bool {
	var space *image.Space
	for _, p := range dump.Placements {
		m := &image.Mapping{Start: p.Addr, End: p.Addr + dump.Functions[p.Function].Size}
		if space.Overlaps(m.Start, m.End) {
			return true
		}
		space = space.With(m)
	}
	return false
}

// readPerfMap returns the names that a process listed for perf. The usual place
// is open to all users, and means nothing if another machine recorded.
func (c *catalog) readPerfMap(pid int32) []image.Symbol {
	recorded := perfmap.Path(int(pid))
	file, err := c.findLog(recorded)
	if err != nil {
		return nil
	}
	file.Close()
	if file.Path == recorded && (!c.sameKernel || !perfmap.IsTrusted(recorded)) {
		return nil
	}
	text, _ := regular.ReadFile(file.Path, maxListSize)
	return perfmap.Parse(string(text))
}
