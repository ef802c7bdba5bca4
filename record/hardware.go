package record

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/backtrail/backtrail/internal/hardware"
)

// Hardware holds the options that only [EnginePT] has. That engine keeps a buffer
// for each CPU, and so [Options.Last] counts for each CPU, unless PerThread is set.
type Hardware struct {
	// PerThread gives each thread its own buffer. A new thread's trace then starts late.
	PerThread bool
	// Kernel also traces what the kernel does for the program.
	Kernel bool
	// Timing is "coarse", "normal" (the default) or "cycles".
	Timing string
	// Filters limit the trace to some code. Each is FUNC or 0xSTART-0xEND, with an
	// optional @FILE, or @FILE alone. FILE has a slash in it.
	Filters []string
	// BufferSize, unless 0, is the least size of each buffer, in bytes of locked memory.
	BufferSize uint64
}

// IsZero reports whether no option is set.
func (h Hardware) IsZero() bool {
	return !h.PerThread && !h.Kernel && h.Timing == "" && len(h.Filters) == 0 && h.BufferSize == 0
}

// engines are the ways to record, among which run chooses.
type engines struct {
	checkHardware      func() error
	hardware, software func(Options) (Result, error)
}

var thisMachine = engines{sync.OnceValue(hardware.SelfCheck), runHardware, run}

func (e engines) run(options Options) (Result, error) {
	obstacle, demanded := needsSoftware(&options), options.Engine == EnginePT || !options.Hardware.IsZero()
	switch {
	case demanded && options.Engine != EnginePT && options.Engine != EngineAuto:
		return Result{}, fmt.Errorf("the %s engine has no filters, kernel tracing, timing or buffer options: use --engine pt", options.Engine)
	case demanded && obstacle != nil:
		return Result{}, obstacle
	case demanded:
		return e.hardware(options)
	case options.Engine != EngineAuto:
		return e.software(options)
	}
	var notes []string
	if obstacle == nil {
		var result Result
		err := e.checkHardware()
		if err == nil {
			if result, err = e.hardware(options); !errors.Is(err, hardware.ErrNoBuffers) || result.PID != 0 {
				return result, err
			}
		}
		if !errors.Is(err, hardware.ErrAbsent) {
			notes = append(notes, fmt.Sprintf("this machine has Intel PT, but the soft engine was used: %v", err))
		}
	}
	options.Engine = EngineSoft
	result, err := e.software(options)
	result.Warnings = slices.Concat(notes, result.Warnings)
	return result, err
}

// needsSoftware says what the options ask that the processor can't do.
func needsSoftware(options *Options) error {
	switch {
	case len(options.Probes) > 0:
		return errors.New("the pt engine can't log arguments: use --engine soft")
	case options.Trigger != nil && options.Trigger.SlowerThan != 0:
		return errors.New("the pt engine can't time calls for a trigger: use --engine soft")
	case options.Sink != nil:
		return errors.New("the pt engine can only record into a file")
	}
	return nil
}
