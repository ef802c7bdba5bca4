package process

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/loaded"
	"github.com/backtrail/backtrail/internal/ptrace"
)

// Process is a running process, which may be our own. Its methods are safe for
// concurrent use. After an exec it must be opened again.
type Process struct {
	PID  int
	Arch abi.Arch

	opts   Options
	memory *os.File

	mu       sync.Mutex
	modules  map[moduleKey]*image.Module
	mappings map[mappingKey]*image.Mapping
	warnings []string
}

// Open opens the process that has the thread pid. It takes the right to trace the
// process, but does not trace it.
func Open(pid int, opts Options) (*Process, error) {
	status, err := ptrace.Thread(pid).Status()
	if pid <= 0 || ptrace.IsGone(err) {
		return nil, fmt.Errorf("process %d: %w", pid, unix.ESRCH)
	} else if err != nil {
		return nil, fmt.Errorf("process %d: %w", pid, err)
	}
	p := &Process{PID: status.PID, opts: opts, modules: map[moduleKey]*image.Module{}, mappings: map[mappingKey]*image.Mapping{}}
	err = p.throughThread(func(thread ptrace.Thread) (err error) {
		if p.Arch, err = archOf(thread); err == nil {
			p.memory, err = thread.OpenMemory()
		}
		return err
	})
	if errors.Is(err, fs.ErrPermission) {
		err = ptrace.Refusal(status)
	}
	if err != nil {
		return nil, fmt.Errorf("process %d: %w", pid, err)
	}
	return p, nil
}

// Close releases the process's memory. Binaries that are not open yet may no longer be found.
func (p *Process) Close() error { return p.memory.Close() }

var errNoProgram = errors.New("it has ended, or is a kernel thread")

// throughThread calls use with the oldest thread that is alive: once the first has
// ended, its files in /proc show nothing.
func (p *Process) throughThread(use func(ptrace.Thread) error) error {
	if err := use(ptrace.Thread(p.PID)); !p.hasEnded(ptrace.Thread(p.PID), err) {
		return err
	}
	for range 8 { // all of a list may end before we get to them
		threads, _ := ptrace.Thread(p.PID).Siblings()
		for _, thread := range threads {
			if err := use(thread); !p.hasEnded(thread, err) {
				return err
			}
		}
	}
	return errNoProgram
}

// hasEnded reports whether err comes from the end of the thread.
func (p *Process) hasEnded(thread ptrace.Thread, err error) bool {
	if errors.Is(err, fs.ErrPermission) { // the files of a zombie belong to root
		status, statusErr := thread.Status()
		return statusErr != nil || status.State == 'Z' || status.State == 'X'
	}
	return ptrace.IsGone(err)
}

func procPath(thread ptrace.Thread, name string) string {
	return fmt.Sprintf("/proc/%d/%s", thread, name)
}

func archOf(thread ptrace.Thread) (abi.Arch, error) {
	exe, err := os.Open(procPath(thread, "exe"))
	if err != nil {
		return 0, err
	}
	defer exe.Close()
	head := make([]byte, loaded.FileHeaderSize)
	if _, err := io.ReadFull(exe, head); err != nil {
		return 0, err
	}
	header, _ := loaded.ParseFileHeader(head)
	if header.Arch == abi.UnknownArch {
		return 0, fmt.Errorf("its program is for an unsupported target (%v)", header.Machine)
	}
	return header.Arch, nil
}

// ReadMemory implements [abi.Memory]. The process need not be stopped.
func (p *Process) ReadMemory(buf []byte, addr uint64) (int, error) {
	if addr > math.MaxInt64-uint64(len(buf)) {
		return 0, ErrUnmapped
	}
	n, err := p.memory.ReadAt(buf, int64(addr))
	switch {
	case errors.Is(err, unix.EIO):
		err = ErrUnmapped
	case errors.Is(err, io.EOF):
		err = errors.New("the process has ended, or runs another program")
	}
	return n, err
}

// Warnings lists the doubts about the binaries that have been needed so far.
func (p *Process) Warnings() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.warnings)
}

func (p *Process) warnf(format string, args ...any) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.warnings = append(p.warnings, fmt.Sprintf(format, args...))
}
