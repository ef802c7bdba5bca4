// Package record runs a program and records its control flow as Intel PT, in a
// perf.data file. It needs Linux on x86-64, but neither tracing hardware nor
// privileges.
package record

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"syscall"
)

// DefaultOutput is where a recording goes unless [Options.Output] is set.
const DefaultOutput = "backtrail.data"

// An Engine is a way of recording.
type Engine string

// The engines. This build has only EngineStep, which EngineAuto picks.
const (
	EngineAuto Engine = "auto" // the best one available
	EnginePT   Engine = "pt"   // Intel PT hardware
	EngineSoft Engine = "soft" // binary translation
	EngineStep Engine = "step" // single-stepping: exact, and very slow
)

// ParseEngine returns the engine of that name, whether or not it is available.
func ParseEngine(name string) (Engine, error) {
	switch engine := Engine(name); engine {
	case EngineAuto, EnginePT, EngineSoft, EngineStep:
		return engine, nil
	}
	return "", fmt.Errorf("unknown engine %q: choose auto, pt, soft or step", name)
}

// Options says what to record, and how.
type Options struct {
	// Command is the program, which is looked up in PATH, and its arguments.
	Command []string
	// Output is the file to write, with mode 0600. An existing one is kept,
	// with ".old" added to its name.
	Output string
	// Engine defaults to EngineAuto.
	Engine Engine
	// Stdin, Stdout and Stderr default to this process's own.
	Stdin, Stdout, Stderr *os.File
	// RelaySignals makes this process stand in for the program. It passes on
	// the signals that would end it, and stops when Ctrl-Z stops the program.
	RelaySignals bool
	// Progress, if set, gets the number of instructions so far, a few times a
	// second while the program is busy. It is called from another goroutine,
	// and never after Run has returned.
	Progress func(instructions uint64)

	// executed lets tests see each instruction as it is recorded.
	executed func(tid int, addr uint64)
}

// Result describes a finished recording.
type Result struct {
	// PID is the ID that the program's first process had.
	PID int
	// Status is that process's exit status, or 128+N if signal N killed it.
	Status int
	// Death is nil unless a signal killed it.
	Death *Death
	// Instructions counts those recorded, in all threads and processes.
	Instructions uint64
	// Warnings names whatever ran without being recorded.
	Warnings []string
}

// Death describes the signal that killed a program.
type Death struct {
	Signal     syscall.Signal
	CoreDumped bool
	// TID and PC say where the signal arrived. They are 0 for SIGKILL, which no
	// tracer sees coming.
	TID int
	PC  uint64
	// Code is the signal's si_code.
	Code int
	// Addr is the address at fault, if HasAddr is set.
	Addr    uint64
	HasAddr bool
}

// Run records a program, with its threads and child processes, until its first
// process ends. How the program ends is no error. If recording fails midway, the
// program runs on untraced, and Run returns its Result along with the error.
func Run(options Options) (Result, error) {
	if len(options.Command) == 0 {
		return Result{}, errors.New("no command to record")
	}
	engine, err := ParseEngine(string(cmp.Or(options.Engine, EngineAuto)))
	if err != nil {
		return Result{}, err
	}
	if engine == EnginePT || engine == EngineSoft {
		return Result{}, fmt.Errorf("this build has no %s engine: use --engine step", engine)
	}
	options.Output = cmp.Or(options.Output, DefaultOutput)
	options.Stdin = cmp.Or(options.Stdin, os.Stdin)
	options.Stdout = cmp.Or(options.Stdout, os.Stdout)
	options.Stderr = cmp.Or(options.Stderr, os.Stderr)
	return run(options)
}
