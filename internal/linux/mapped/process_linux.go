package mapped

import (
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/linux/ptrace"
	"github.com/backtrail/backtrail/internal/loaded"
)

// Process is an address space, until its next exec. Its methods are safe for
// concurrent use.
type Process struct {
	PID int

	files *Files
	// The kernel checks our rights when these are opened, so they go on working
	// when the process turns off PR_SET_DUMPABLE or becomes another user.
	memory, maps *os.File

	reading sync.Mutex // of maps

	mu       sync.Mutex
	hadFiles *image.Space // wherever CodeMappings has seen a file's code; nil before its first call
	modules  map[moduleKey]*image.Module
	mappings map[mappingKey]*image.Mapping
	warnings []string
}

// Open opens the address space of a process. It takes the right to trace the
// process, but does not trace it.
func (f *Files) Open(pid int) (*Process, error) {
	p := &Process{PID: pid, files: f, modules: map[moduleKey]*image.Module{}}
	err := ptrace.Thread(pid).ThroughLiving(func(thread ptrace.Thread) (err error) {
		// An ended thread's other files can be opened, and are empty.
		if _, err = os.Readlink(thread.Path("exe")); err != nil {
			return err
		}
		if p.memory, err = os.Open(thread.Path("mem")); err != nil {
			return err
		}
		if p.maps, err = os.Open(thread.Path("maps")); err != nil {
			p.memory.Close()
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return p, nil
}

// Close releases the process. Files that are not open yet may no longer be found.
func (p *Process) Close() error { return errors.Join(p.memory.Close(), p.maps.Close()) }

// living returns a thread whose files in /proc show the process, if there is one.
func living(pid int) (found ptrace.Thread) {
	found = ptrace.Thread(pid)
	_ = found.ThroughLiving(func(thread ptrace.Thread) error {
		_, err := os.Readlink(thread.Path("root"))
		if err == nil {
			found = thread
		}
		return err
	})
	return found
}

// program returns the path that the executable has now, or "".
func (p *Process) program() string {
	path, _ := os.Readlink(living(p.PID).Path("exe"))
	return path
}

// Arch returns the target of the process's program.
func (p *Process) Arch() (abi.Arch, error) {
	head := make([]byte, loaded.FileHeaderSize)
	err := ptrace.Thread(p.PID).ThroughLiving(func(thread ptrace.Thread) error {
		exe, err := os.Open(thread.Path("exe"))
		if err == nil {
			defer exe.Close()
			_, err = io.ReadFull(exe, head)
		}
		return err
	})
	header, _ := loaded.ParseFileHeader(head)
	if err == nil && header.Arch == abi.UnknownArch {
		err = fmt.Errorf("its program is for an unsupported target (%v)", header.Machine)
	}
	return header.Arch, err
}

// ReadMemory implements [abi.Memory]. The process need not be stopped.
func (p *Process) ReadMemory(buf []byte, addr uint64) (int, error) {
	if addr > math.MaxInt64-uint64(len(buf)) {
		return 0, loaded.ErrUnmapped
	}
	n, err := p.memory.ReadAt(buf, int64(addr))
	switch {
	case errors.Is(err, unix.EIO):
		err = loaded.ErrUnmapped
	case errors.Is(err, io.EOF):
		err = errors.New("the process has ended, or runs another program")
	}
	return n, err
}

// Mappings returns all mappings as the kernel lists them, in address order.
func (p *Process) Mappings() ([]ptrace.Mapping, error) {
	text, err := p.readMaps()
	if err != nil {
		return nil, err
	}
	return ptrace.ParseMappings(text, false)
}

// CodeMappings returns the executable mappings, in address order. A copy of a
// file's code that has taken the original's place is given as that file's.
// Those at the starts that ignore accepts, if it is not nil, are left out.
func (p *Process) CodeMappings(ignore func(start uint64) bool) ([]ptrace.Mapping, error) {
	text, err := p.readMaps()
	if err != nil {
		return nil, err
	}
	parse := func(onlyCode bool) ([]ptrace.Mapping, error) {
		maps, err := ptrace.ParseMappings(text, onlyCode)
		return slices.DeleteFunc(maps, func(m ptrace.Mapping) bool { return ignore != nil && ignore(m.Start) }), err
	}
	maps, err := parse(true)
	p.mu.Lock()
	defer p.mu.Unlock()
	// A JIT compiler makes many mappings, of which few lie where a file's code was.
	if err == nil && slices.ContainsFunc(maps, func(m ptrace.Mapping) bool {
		return (p.hadFiles == nil || p.hadFiles.Overlaps(m.Start, m.End)) && regionOf(m).MayBeCopy()
	}) {
		maps, err = parse(false)
		maps = slices.DeleteFunc(p.nameCopies(maps), func(m ptrace.Mapping) bool { return !isCode(m) })
	}
	for _, m := range maps {
		if m.Inode != 0 && !loaded.IsMemory(m.Name) && (p.hadFiles.Find(m.Start) == nil || p.hadFiles.Find(m.End-1) == nil) {
			p.hadFiles = p.hadFiles.With(&image.Mapping{Start: m.Start, End: m.End})
		}
	}
	return maps, err
}

func (p *Process) readMaps() (string, error) {
	p.reading.Lock()
	text, _ := io.ReadAll(io.NewSectionReader(p.maps, 0, math.MaxInt64))
	p.reading.Unlock()
	if len(text) > 0 {
		return string(text), nil
	}
	// The thread through which it was opened has gone.
	err := ptrace.Thread(p.PID).ThroughLiving(func(thread ptrace.Thread) (err error) {
		if text, err = os.ReadFile(thread.Path("maps")); err == nil && len(text) == 0 {
			err = unix.ESRCH
		}
		return err
	})
	return string(text), err
}

func isCode(m ptrace.Mapping) bool { return strings.Contains(m.Perms, "x") }

func regionOf(m ptrace.Mapping) loaded.Region {
	return loaded.Region{Start: m.Start, End: m.End, Offset: m.Offset, Path: m.Name, Inode: m.Inode, Exec: isCode(m)}
}

// regionsOf leaves out shared data: reading a device's mapping can have side effects.
func regionsOf(maps []ptrace.Mapping) []loaded.Region {
	regions := make([]loaded.Region, 0, len(maps))
	for _, m := range maps {
		if isCode(m) || strings.HasSuffix(m.Perms, "p") {
			regions = append(regions, regionOf(m))
		}
	}
	return regions
}

// nameCopies gives the copies of files' code the identities of those files.
func (p *Process) nameCopies(maps []ptrace.Mapping) []ptrace.Mapping {
	owners := map[string]ptrace.Mapping{}
	program := p.program()
	copies := loaded.FindCopies(regionsOf(maps), p, program, func(r loaded.Region, header *loaded.Header) *image.File {
		owner := mappingAt(maps, r.Start)
		if r.End == 0 {
			id, _ := identify(living(p.PID).Path("exe"))
			owner = ptrace.Mapping{Name: program, Major: unix.Major(id.device), Minor: unix.Minor(id.device), Inode: id.inode}
		}
		file, err := p.find(owner, func() *loaded.Header { return header })
		if owners[r.Path] = owner; err != nil {
			return nil
		}
		return file.File
	})
	for _, c := range copies {
		i := slices.IndexFunc(maps, func(m ptrace.Mapping) bool { return c.Start < m.End })
		before, named, after := maps[i], owners[c.Path], maps[i]
		before.End = c.Start
		named.Start, named.End, named.Offset, named.Perms = c.Start, c.End, c.Offset, before.Perms
		if after.Start = c.End; after.Inode != 0 {
			after.Offset += c.End - before.Start
		}
		parts := slices.DeleteFunc([]ptrace.Mapping{before, named, after}, func(m ptrace.Mapping) bool { return m.Start == m.End })
		maps = slices.Concat(maps[:i], parts, maps[i+1:])
	}
	return maps
}

// mappingAt returns the mapping that holds addr, or else the zero value.
func mappingAt(maps []ptrace.Mapping, addr uint64) ptrace.Mapping {
	if i := slices.IndexFunc(maps, func(m ptrace.Mapping) bool { return m.Start <= addr && addr < m.End }); i >= 0 {
		return maps[i]
	}
	return ptrace.Mapping{}
}
