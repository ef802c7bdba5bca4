package process

import (
	"errors"
	"fmt"
	"io/fs"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/linux/mapped"
	"github.com/backtrail/backtrail/internal/linux/ptrace"
)

// Process is a running process, which may be our own. Its methods are safe for
// concurrent use. After an exec it must be opened again.
type Process struct {
	PID  int
	Arch abi.Arch

	exe  string
	view *mapped.Process
}

// Open opens the process that has the thread pid. It takes the right to trace the
// process, but does not trace it.
func Open(pid int, opts Options) (*Process, error) {
	if err := ptrace.CheckProc(); err != nil {
		return nil, err
	}
	status, err := ptrace.Thread(pid).Status()
	if pid <= 0 || ptrace.IsGone(err) {
		return nil, fmt.Errorf("process %d: %w", pid, unix.ESRCH)
	} else if err != nil {
		return nil, fmt.Errorf("process %d: %w", pid, err)
	}
	p, files := &Process{PID: status.PID, exe: opts.Exe}, &mapped.Files{Sysroot: opts.Sysroot}
	if p.view, err = files.Open(p.PID); err == nil {
		if p.Arch, err = p.view.Arch(); err != nil {
			p.Close()
		}
	}
	if errors.Is(err, fs.ErrPermission) {
		err = ptrace.Refusal(status)
	}
	if err != nil {
		return nil, fmt.Errorf("process %d: %w", pid, err)
	}
	return p, nil
}

// Close releases the process's memory. Binaries that are not open yet may no longer be found.
func (p *Process) Close() error { return p.view.Close() }

// ReadMemory implements [abi.Memory]. The process need not be stopped.
func (p *Process) ReadMemory(buf []byte, addr uint64) (int, error) {
	return p.view.ReadMemory(buf, addr)
}

// Space returns the executable mappings as they are now. Calls share the modules
// and mappings that have not changed. A binary is looked for when it is first
// needed, and is found even if it was deleted or is in another mount namespace.
func (p *Process) Space() (*image.Space, error) {
	maps, err := p.view.Mappings()
	if err != nil {
		return nil, fmt.Errorf("process %d: %w", p.PID, err)
	}
	return p.view.Space(maps, p.exe)
}

// Warnings lists the doubts about the binaries that have been needed so far.
func (p *Process) Warnings() []string { return p.view.Warnings() }
