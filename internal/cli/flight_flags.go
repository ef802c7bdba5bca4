package cli

import (
	"github.com/spf13/cobra"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/record"
)

// flightFlags holds the flags that say what a recording keeps, and when it ends.
type flightFlags struct {
	probes  []string
	trigger record.Trigger
}

func (f *flightFlags) register(cmd *cobra.Command, options *record.Options) {
	flags := cmd.Flags()
	flags.StringArrayVar(&f.probes, "probe", nil, "log arguments and results in the trace, for `'FUNC(int, str) RET'` (repeatable)")
	flags.StringVar(&f.trigger.Function, "trigger", "", "save the last of the trace when any thread calls `FUNC`")
	flags.DurationVar(&f.trigger.SlowerThan, "slower-than", 0, "trigger only when a call returns that took longer than `D`, such as 2ms")
	flags.IntVar(&f.trigger.Skip, "skip", 0, "let the first `N` calls pass without triggering")
	flags.IntVar(&f.trigger.Snapshots, "snapshots", 1, "trigger `N` times before the recording ends")
	flags.DurationVar(&options.Duration, "duration", 0, "stop recording after `D`, such as 5s; the program runs on")
}

func (f *flightFlags) apply(cmd *cobra.Command, options *record.Options) error {
	for _, text := range f.probes {
		signature, err := abi.ParseSignature(text)
		if err != nil {
			return usageErrorf("--probe: %w", err)
		}
		options.Probes = append(options.Probes, signature)
	}
	switch changed := cmd.Flags().Changed; {
	case options.Duration < 0 || f.trigger.SlowerThan < 0 || f.trigger.Skip < 0:
		return usageErrorf("--duration, --slower-than and --skip must not be negative")
	case f.trigger.Snapshots < 1:
		return usageErrorf("--snapshots must be at least 1")
	case f.trigger.Function != "":
		options.Trigger = &f.trigger
	case changed("trigger") || changed("slower-than") || changed("skip") || changed("snapshots"):
		return usageErrorf("name a function with --trigger")
	}
	return nil
}
