// Package hardware records with the processor's own Intel PT, through
// perf_event_open. It needs Linux on x86-64.
//
// All that it asks of the intel_pt driver goes through the types in
// machine_linux_amd64.go, so that the rest can be tested where there is no PT.
package hardware

import (
	"errors"
	"fmt"
	"os"
	"time"
)

// ErrAbsent means that the kernel offers no Intel PT.
var ErrAbsent = errors.New("this machine offers no Intel PT")

// The resolutions of time in a trace.
const (
	TimingCoarse = "coarse" // when tracing starts, and every few KiB
	TimingNormal = "normal" // every third of a microsecond or so
	TimingCycles = "cycles" // at nearly every packet
)

// Settings are the options that only this engine has. See record.Hardware.
type Settings struct {
	PerThread  bool
	Kernel     bool
	Timing     string
	Filters    []string
	BufferSize uint64
}

// Check finds the faults that are faults on any machine.
func (s Settings) Check() error {
	switch s.Timing {
	case "", TimingCoarse, TimingNormal, TimingCycles:
	default:
		return fmt.Errorf("unknown timing %q: choose coarse, normal or cycles", s.Timing)
	}
	if s.BufferSize > maxArea {
		return errTooLarge
	}
	for _, filter := range s.Filters {
		if _, err := parseFilter(filter); err != nil {
			return err
		}
	}
	return nil
}

// The bounds of a trace buffer's size. The least holds a few PSB periods, and a
// quarter of the most must fit the kernel's 32-bit watermark.
const (
	minArea = 64 << 10
	maxArea = 4 << 30
)

var errTooLarge = errors.New("the pt engine's buffers hold at most 4G each")

// Options says what to record. The fields mean what those of record.Options do,
// and have no defaults.
type Options struct {
	Command      []string
	PID          int
	Output       string
	Stdio        [3]*os.File
	RelaySignals bool
	Duration     time.Duration
	Stop         <-chan struct{}
	Last         uint64
	// Trigger needs Last.
	Trigger  *Trigger
	Progress func(traceBytes uint64)
	Settings
}

// A Trigger takes a snapshot at each call of a function after the first Skip in a
// process, and ends the recording after Snapshots of them.
type Trigger struct {
	Function        string
	Skip, Snapshots int
}

// Result describes a finished recording.
type Result struct {
	// PID is 0 if recording never began.
	PID int
	// Status is the wait status of a program that was started.
	Status    uint32
	Snapshots int
	Warnings  []string
}
