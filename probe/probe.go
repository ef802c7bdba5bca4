// Package probe reports the calls of chosen functions in a Linux program: their
// arguments, results, durations and stacks, on every thread and in every child.
//
// It never changes a return address, so exceptions, longjmp and Go's moving stacks
// work as ever. A breakpoint stays in place while a thread passes it, so no other
// thread's call is missed. On other systems, [Run] fails.
package probe

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/internal/debuginfod"
)

// Engine is a way to catch calls.
type Engine string

// The engines.
const (
	// EngineAuto starts with ptrace, and moves a busy function to uprobes where
	// that is permitted and gives the same results.
	EngineAuto Engine = "auto"
	// EnginePtrace stops a thread at each breakpoint. It needs no privilege.
	EnginePtrace Engine = "ptrace"
	// EngineUprobe lets the kernel record every function that it can record
	// exactly, and warns of the others, which get ptrace.
	EngineUprobe Engine = "uprobe"
)

// ParseEngine returns the engine that has the name. "" is [EngineAuto].
func ParseEngine(name string) (Engine, error) {
	switch engine := Engine(name); engine {
	case "":
		return EngineAuto, nil
	case EngineAuto, EnginePtrace, EngineUprobe:
		return engine, nil
	}
	return "", fmt.Errorf("unknown engine %q: choose auto, ptrace or uprobe", name)
}

// A Probe chooses functions. Where several choose the same code, a name wins over
// a glob, and otherwise the first.
type Probe struct {
	*abi.Signature
	// Timed follows each call to its return even if the signature has no result.
	Timed bool
}

// Parse makes a probe from a signature that [abi.ParseSignature] takes. A result of
// void makes it Timed.
func Parse(signature string) (Probe, error) {
	parsed, err := abi.ParseSignature(signature)
	if err != nil {
		return Probe{}, err
	}
	after := strings.Fields(signature[strings.LastIndexByte(signature, ')')+1:])
	return Probe{parsed, len(after) > 0 && after[0] == "void" && parsed.Function != "void"}, nil
}

// Options says what to probe, and in which program.
type Options struct {
	Probes []Probe
	// Command is the program to run. Without one, PID is the process to attach to.
	Command []string
	PID     int
	// Stdin, Stdout and Stderr are the command's. Nil means our own.
	Stdin, Stdout, Stderr *os.File
	// RelaySignals passes the signals that we get on to the command.
	RelaySignals bool

	Engine Engine
	// Stacks adds the stack to each call.
	Stacks bool

	// Report gets each call once, and must copy what it keeps. Threads wait for
	// it. An error ends the probing.
	Report func(*Call) error
	// Warn, if set, gets each warning as it arises.
	Warn func(string)
	// Started, if set, is called once the program has been started or attached to.
	Started func()
	// Finished, if set, is called after the last report. The command may run on.
	Finished func()
}

// Outcome says how a call ended.
type Outcome uint8

// The outcomes.
const (
	Entered    Outcome = iota // it was not followed, since neither result nor time was asked for
	Returned                  // only then has it results and a duration
	Abandoned                 // by an exception, a longjmp, an exec or the end of its thread
	Unfinished                // it was still running when the probing ended
	Unknown                   // its return could not be caught
)

func (o Outcome) String() string {
	return [...]string{"entered", "returned", "abandoned", "unfinished", "unknown"}[min(o, Unknown)]
}

// A Call is one call of a probed function.
type Call struct {
	// Function is the demangled name, or the probe's MODULE+0xOFFSET.
	Function, Module string
	PID, TID         int
	// Start counts from the beginning of the probing.
	Start, Duration time.Duration
	Args, Results   []abi.Value
	Outcome         Outcome
	// Stack begins with the function itself. Complete says that it reaches the
	// thread's first frame.
	Stack    []Frame
	Complete bool
}

// A Frame is a function on the stack.
type Frame struct {
	PC uint64
	// Function is MODULE+0xOFFSET if it has no name, and "" outside all modules.
	Function, Module string
}

// Result says how the probing ended.
type Result struct {
	// Status is the program's exit status, 128+N after signal N, or 0 if an
	// attached process is still running.
	Status int
	// Lost counts the events for which the kernel had no room.
	Lost uint64
	// Unmatched holds the probes that found no function.
	Unmatched []Probe
}

// Run probes a program until it and its descendants have ended, or ctx is done.
// Then it restores their code and lets them run on, and waits for a command.
//
// If the calling process is killed, so is a command. An attached x86-64 process then
// steps over its breakpoints by itself, until it is next attached to. Any other dies at
// the next one: call Run from a process that outlives the user's.
func Run(ctx context.Context, options Options) (Result, error) {
	defer debuginfod.Pause()()
	var err error
	switch options.Engine, err = ParseEngine(string(options.Engine)); {
	case err != nil:
		return Result{}, err
	case len(options.Probes) == 0 || options.Report == nil:
		return Result{}, errors.New("there is nothing to probe, or to report to")
	case (len(options.Command) > 0) == (options.PID > 0):
		return Result{}, errors.New("give either a command or a process")
	}
	return run(ctx, options)
}
