package record

import (
	"cmp"
	"errors"
	"fmt"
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

// chooseEngine returns the engine that the options ask for, which is never EngineAuto.
func chooseEngine(options *Options) (Engine, error) {
	engine, err := ParseEngine(string(cmp.Or(options.Engine, EngineAuto)))
	switch {
	case err != nil:
		return "", err
	case engine == EnginePT, engine == EngineAuto && !options.Hardware.IsZero():
		return EnginePT, needsSoftware(options)
	case !options.Hardware.IsZero():
		return "", fmt.Errorf("the %s engine has no filters, kernel tracing, timing or buffer options: use --engine pt", engine)
	case engine == EngineAuto:
		return EngineSoft, nil
	}
	return engine, nil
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
