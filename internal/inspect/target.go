// Package inspect opens a core or a live process as threads and memory, and
// prints the threads' stacks.
package inspect

import (
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/core"
	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/standin"
	"github.com/backtrail/backtrail/process"
)

// Options names a core, or else a process.
type Options struct {
	Core    string
	PID     int
	Exe     string // replaces the executable
	Sysroot string // is searched first for binaries and debug files
}

// Target is a program at one moment.
type Target struct {
	Arch abi.Arch
	PID  int
	Name string
	// Threads begins with the one that crashed, if any did.
	Threads []Thread
	// Space holds the executable mappings.
	Space  *image.Space
	Memory abi.Memory
	// XSaveLayout is a core's note on where XSAVE components lie, or nil.
	XSaveLayout []byte
	// Live says that the target is a process of this machine, and not a core.
	Live bool
	// Recorded says that the target is a recording, which has registers but no memory or code.
	Recorded bool

	process  *process.Process
	snapshot *process.Snapshot
	closer   io.Closer
	warnings []string
	binaries interface{ Warnings() []string }
}

// Thread is one thread of a [Target].
type Thread struct {
	TID  int
	Name string // empty in a core
	// Signal has the Number 0 unless the thread got one, or is suspended by one.
	Signal core.Signal
	// Regsets is nil if a live thread could not be stopped.
	Regsets abi.Regsets
	// State has the general registers, as far as they are known.
	State abi.State
}

// Open opens a core, or takes a snapshot of a process, which then runs on.
func Open(opts Options) (*Target, error) {
	if opts.Sysroot != "" {
		if info, err := os.Stat(opts.Sysroot); err != nil {
			return nil, fmt.Errorf("sysroot: %w", err)
		} else if !info.IsDir() {
			return nil, fmt.Errorf("sysroot: %s is not a directory", opts.Sysroot)
		}
	}
	t, open := &Target{}, (*Target).openProcess
	if opts.Core != "" {
		open = (*Target).openCore
	}
	if err := open(t, opts); err != nil {
		t.Close()
		return nil, err
	}
	return t, nil
}

// Close releases the core or the process.
func (t *Target) Close() {
	if t.closer != nil {
		t.closer.Close()
	}
}

// Warnings lists what is missing or in doubt. Binaries are opened when they are
// needed, so ask after the work is done.
func (t *Target) Warnings() []string {
	if t.binaries == nil {
		return t.warnings
	}
	return slices.Concat(t.warnings, t.binaries.Warnings())
}

func (t *Target) openCore(opts Options) error {
	if isRecording, err := t.openRecording(opts.Core); isRecording {
		return err
	}
	file, err := core.Open(opts.Core)
	if err != nil {
		return err
	}
	t.closer = file
	program, err := file.Load(core.Options{Exe: opts.Exe, Sysroot: opts.Sysroot})
	if err != nil {
		return err
	}
	t.Arch, t.PID, t.Name, t.XSaveLayout = file.Arch, file.PID, file.Name, file.XSaveLayout
	t.Space, t.Memory, t.warnings, t.binaries = program.Space, program, file.Warnings, program
	for _, thread := range file.Threads {
		registers, err := abi.FromRegsets(file.Arch, thread.Regsets)
		if err != nil {
			return fmt.Errorf("%s: thread %d: %w", opts.Core, thread.TID, err)
		}
		t.Threads = append(t.Threads, Thread{TID: thread.TID, Regsets: thread.Regsets, State: registers.State()})
	}
	t.Threads[0].Signal = file.Signal
	slices.SortStableFunc(t.Threads[1:], func(a, b Thread) int { return a.TID - b.TID })
	return nil
}

func (t *Target) openProcess(opts Options) (err error) {
	if t.process, err = process.Open(opts.PID, process.Options{Exe: opts.Exe, Sysroot: opts.Sysroot}); err != nil {
		return err
	}
	t.Arch, t.PID, t.Live, t.closer, t.binaries = t.process.Arch, t.process.PID, true, t.process, t.process
	return t.takeSnapshot()
}

func (t *Target) takeSnapshot(also ...uint64) (err error) {
	var snapshot *process.Snapshot
	// If we died in between, the waits that the stop has failed would stay failed.
	standin.Undisturbed(func() { snapshot, err = t.process.Snapshot(also...) })
	if err != nil {
		return err
	}
	t.snapshot, t.Space, t.Memory, t.Threads, t.warnings = snapshot, snapshot.Space, snapshot, nil, nil
	t.Name = snapshot.Threads[0].Name
	for _, thread := range snapshot.Threads {
		t.Threads = append(t.Threads, Thread{thread.TID, thread.Name, core.Signal{Number: thread.Signal}, thread.Regsets, thread.State})
		if thread.Regsets == nil {
			t.warnings = append(t.warnings, fmt.Sprintf("thread %d is in a sleep that can't be interrupted, or not without harm, which hides most of its registers", thread.TID))
		}
	}
	return nil
}
