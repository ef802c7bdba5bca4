package cli

import (
	"github.com/spf13/cobra"

	"github.com/backtrail/backtrail/internal/hardware"
	"github.com/backtrail/backtrail/record"
)

// hardwareFlags holds the flags that only the pt engine has.
type hardwareFlags struct {
	options record.Hardware
	buffer  lastSize
}

func (f *hardwareFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringArrayVar(&f.options.Filters, "filter", nil, "pt engine: trace only `CODE`, which is FUNC[@FILE], 0xSTART-0xEND[@FILE] or @FILE (repeatable)")
	flags.BoolVar(&f.options.Kernel, "kernel", false, "pt engine: also trace the kernel")
	flags.BoolVar(&f.options.PerThread, "per-thread", false, "pt engine: keep a buffer for each thread, not each CPU")
	flags.StringVar(&f.options.Timing, "timing", "", "pt engine: the resolution of time, `coarse|normal|cycles` (default normal)")
	flags.Var(&f.buffer, "buffer", "pt engine: the `SIZE` of each buffer (default up to 16M, as locked memory allows)")
}

func (f *hardwareFlags) value() record.Hardware {
	options := f.options
	options.BufferSize = uint64(f.buffer)
	return options
}

func (f *hardwareFlags) apply(options *record.Options) error {
	options.Hardware = f.value()
	if err := hardware.Settings(options.Hardware).Check(); err != nil {
		return usageErrorf("%w", err)
	}
	return nil
}

// needsHardware reports whether the flags ask for the pt engine, which needs a file.
func (f *recordFlags) needsHardware() bool {
	return f.engine == string(record.EnginePT) || !f.hardware.value().IsZero()
}
