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
	"time"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/internal/debuginfod"
	"github.com/backtrail/backtrail/perfdata"
)

// DefaultOutput is where a recording goes unless [Options.Output] is set.
const DefaultOutput = "backtrail.data"

// An Engine is a way of recording.
type Engine string

// The engines.
const (
	EngineAuto Engine = "auto" // EngineSoft, or EnginePT if [Options.Hardware] is set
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
	// PID, instead of Command, names a running process to record. It runs on
	// natively afterwards, even if this process is killed.
	PID int
	// Duration, unless 0, ends the recording after that long, and so does closing
	// Stop. The program runs on unrecorded.
	Duration time.Duration
	Stop     <-chan struct{}
	// Trigger, if set, keeps only the trace before each time that it fires.
	Trigger *Trigger
	// Probes name the functions whose arguments and results go into the trace.
	Probes []*abi.Signature
	// Output is the file to write, with mode 0600. An existing one is kept,
	// with ".old" added to its name.
	Output string
	// Sink, if set, takes the recording as it is made, and no file is written.
	Sink Sink
	// Last, unless 0, keeps only that many of the newest bytes of each thread's
	// trace. It must be at least MinLast, and does not go with a Sink.
	Last uint64
	// Engine defaults to EngineAuto.
	Engine Engine
	// Hardware, unless it is zero, needs EnginePT, and makes EngineAuto choose it.
	Hardware Hardware
	// Stdin, Stdout and Stderr default to this process's own.
	Stdin, Stdout, Stderr *os.File
	// RelaySignals makes this process stand in for the program. It passes on the
	// signals that others send it, in place of os/signal, gives the program its
	// interval timers, and stops when Ctrl-Z stops the program. It can do that for
	// one program at a time.
	RelaySignals bool
	// Progress, if set, is called a few times a second while the program is
	// busy, from another goroutine, and never after Run has returned.
	Progress func(Progress)

	// executed lets tests see each instruction as it is recorded.
	executed func(tid int, addr uint64)
}

// A Trigger fires when any thread calls a function. Each time, the last
// [Options.Last] bytes of every thread's trace are saved.
type Trigger struct {
	// Function is a name, a glob or MODULE+0xOFFSET.
	Function string
	// SlowerThan, unless 0, makes it fire instead when a call returns that took longer.
	SlowerThan time.Duration
	// Skip is the number of calls to let pass first, in each process.
	Skip int
	// Snapshots is how often it fires before the recording ends. The default is 1.
	Snapshots int
}

// DefaultLast is what a trigger saves of each thread's trace unless [Options.Last] is set.
const DefaultLast = 4 << 20

// MinLast is the least that [Options.Last] may be. Decoding can start every 4 KiB.
const MinLast = 16 << 10

// A Sink takes a recording. Its first records are
// a Recorder and an AuxtraceInfo. It gets each binary whole, as
// [perfdata.Binary.File]. While it blocks, the program waits.
type Sink interface {
	// Write may keep the record.
	Write(perfdata.Record) error
	// WriteTrace must not keep the packets.
	WriteTrace(index uint32, tid int32, tsc uint64, packets ...[]byte) error
	EndTrace(index uint32) error
}

// A settler is a Sink that has to know how far all threads have got.
type settler interface {
	Waiting() bool
	Settle(tsc uint64) error
}

// Progress says how much has been recorded.
type Progress struct {
	// Instructions is 0 unless the engine counts them, as EngineStep does.
	Instructions uint64
	TraceBytes   uint64
}

// Result describes a finished recording.
type Result struct {
	// PID is the ID that the program's first process had.
	PID int
	// Status is that process's exit status, or 128+N if signal N killed it. It is
	// 0 for a process that was attached to.
	Status int
	// Death is nil unless a signal killed it.
	Death *Death
	// Instructions counts those recorded, in all threads and processes.
	Instructions uint64
	// Snapshots counts the times that the trigger fired.
	Snapshots int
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
// program runs on untraced, and Run returns its Result along with the error. So it does
// if the trigger or a probe has named no function in the whole run.
func Run(options Options) (Result, error) {
	defer debuginfod.Pause()()
	if (len(options.Command) == 0) == (options.PID == 0) {
		return Result{}, errors.New("give either a command or a process to record")
	}
	if options.Trigger != nil {
		trigger := *options.Trigger
		if trigger.Skip < 0 || trigger.Snapshots < 0 || trigger.SlowerThan < 0 {
			return Result{}, errors.New("a trigger's numbers must not be negative")
		}
		trigger.Snapshots = max(trigger.Snapshots, 1)
		options.Trigger, options.Last = &trigger, cmp.Or(options.Last, DefaultLast)
	}
	engine, err := chooseEngine(&options)
	if err != nil {
		return Result{}, err
	}
	options.Engine = engine
	if engine == EngineStep && (options.PID != 0 || options.Trigger != nil || len(options.Probes) > 0) {
		return Result{}, errors.New("the step engine can't attach, trigger or probe: use --engine soft")
	}
	if options.Last != 0 && (options.Last < MinLast || options.Sink != nil) {
		return Result{}, fmt.Errorf("keeping the last part of a trace takes a file, and a size of at least %d bytes", MinLast)
	}
	options.Output = cmp.Or(options.Output, DefaultOutput)
	options.Stdin = cmp.Or(options.Stdin, os.Stdin)
	options.Stdout = cmp.Or(options.Stdout, os.Stdout)
	options.Stderr = cmp.Or(options.Stderr, os.Stderr)
	if engine == EnginePT {
		return runHardware(options)
	}
	return run(options)
}
