// Package profile samples the call stacks of running programs, and reads such
// profiles, perf's too, as call trees.
//
// The kernel copies the registers and the top of the stack for each sample. One
// goroutine moves those out of the kernel's rings, and another unwinds them and
// writes the stacks, so that loading a large binary's tables loses no samples.
package profile

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/backtrail/backtrail/internal/debuginfod"
)

// DefaultFrequency is odd, so as not to fall into step with a program's timers.
const DefaultFrequency = 999

// An Event is what is counted between samples.
type Event string

// The events. EventAuto is EventCycles where the machine offers that.
const (
	EventAuto   Event = "auto"
	EventCycles Event = "cycles"
	EventClock  Event = "cpu-clock"
)

// ParseEvent returns the event of that name.
func ParseEvent(name string) (Event, error) {
	switch event := Event(name); event {
	case EventAuto, EventCycles, EventClock:
		return event, nil
	}
	return "", fmt.Errorf("unknown event %q: choose auto, cycles or cpu-clock", name)
}

// Options says what to profile, and how.
type Options struct {
	// Command is a program to run and stand in for, or else PID is a running process.
	Command []string
	PID     int
	// Output is the file to write, with mode 0600. An existing one is kept, with
	// ".old" added to its name.
	Output string
	// Frequency is the samples in each second that a thread runs. 0 means
	// DefaultFrequency, or as near to that as the kernel allows.
	Frequency uint64
	Event     Event
	// Duration, unless 0, ends the sampling early. A Command still runs to its end.
	Duration time.Duration
	// Attached, if set, is called once a running process is being sampled.
	Attached func()
}

// Result describes a finished profile.
type Result struct {
	// Status is the Command's exit status, or 128+N if signal N killed it.
	Status int
	// Samples counts those written, Complete those of them that have their whole
	// stack, and Lost those that the kernel dropped.
	Samples, Complete, Lost uint64
	Warnings                []string
}

// Run profiles a program, with its threads and child processes, until its first
// process ends. Sampling a PID also ends at SIGINT, SIGTERM or SIGHUP. If
// profiling fails midway, the program runs on, and Run returns its Result along
// with the error.
func Run(options Options) (Result, error) {
	defer debuginfod.Pause()()
	if (len(options.Command) == 0) == (options.PID == 0) {
		return Result{}, errors.New("profiling takes either a command or a process ID")
	}
	options.Event = cmp.Or(options.Event, EventAuto)
	return run(options)
}
