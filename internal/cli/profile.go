package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/backtrail/backtrail/internal/profile"
	"github.com/backtrail/backtrail/internal/text"
	"github.com/backtrail/backtrail/record"
)

func newProfile() *cobra.Command {
	var options profile.Options
	cmd := &cobra.Command{
		Use:   "profile [-o FILE] [--frequency HZ] [--duration D] (-- CMD [ARG...] | -p PID)",
		Short: "Sample a program's call stacks as it runs at full speed",
		Long: `Sample the call stacks of a program's threads and child processes while they run in
user space. That takes no privileges, frame pointers or debug info. The profile is a
perf.data file; read it with "backtrail report", "perf report" or "perf script".

With -p, sampling ends with the process, after --duration, or at Ctrl-C. Otherwise
the exit status is the program's, 128+N if signal N killed it, or 125 if backtrail
itself failed.`,
		Example:               "  backtrail profile -- make -j8 && backtrail report backtrail.data\n  backtrail profile -o server.data --duration 30s -p 1234",
		DisableFlagsInUseLine: true,
		RunE: action(func(cmd *cobra.Command, args []string) error {
			options.Command = args
			if err := checkProfile(cmd, options); err != nil {
				return err
			}
			if options.PID != 0 {
				spoolStderr(cmd)
			}
			stderr := cmd.ErrOrStderr()
			if _, onTerminal := terminalWidth(stderr); onTerminal && options.Duration == 0 {
				options.Attached = func() { fmt.Fprintf(stderr, "backtrail: sampling process %d; Ctrl-C stops\n", options.PID) }
			}
			defer tend()()
			result, err := profile.Run(options)
			warn(stderr, result.Warnings)
			if err != nil {
				return &exitError{exitRecorderFail, err}
			}
			if _, onTerminal := terminalWidth(stderr); onTerminal && result.Samples == 0 {
				fmt.Fprintln(stderr, "backtrail: no samples: the program hardly ran in user space; 'backtrail run' counts every instruction")
			} else if onTerminal {
				fmt.Fprintf(stderr, "backtrail: %s samples, %s with complete stacks; see 'backtrail report %s'\n",
					text.Count(result.Samples), text.Count(result.Complete), text.Printable(options.Output))
			}
			return programStatus(record.Result{Status: result.Status})
		}),
	}
	flags := cmd.Flags()
	flags.SetInterspersed(false) // flags after the program's name are its own
	flags.StringVarP(&options.Output, "output", "o", record.DefaultOutput, "write the profile to `FILE`; an existing one is kept as FILE.old")
	flags.IntVarP(&options.PID, "pid", "p", 0, "sample the running process `PID`")
	flags.Uint64VarP(&options.Frequency, "frequency", "F", 0,
		fmt.Sprintf("take `HZ` samples in each second that a thread runs (default %d)", profile.DefaultFrequency))
	flags.DurationVar(&options.Duration, "duration", 0, "stop sampling after `D`, such as 30s; the program runs on")
	flags.StringVar((*string)(&options.Event), "event", string(profile.EventAuto), "what to count between samples: `auto|cycles|cpu-clock`")
	return cmd
}

func checkProfile(cmd *cobra.Command, options profile.Options) error {
	if _, err := profile.ParseEvent(string(options.Event)); err != nil {
		return usageErrorf("--event: %w", err)
	}
	switch hasPID := cmd.Flags().Changed("pid"); {
	case hasPID == (len(options.Command) > 0):
		return usageErrorf("name either a program to run or a process, as in: %[1]s -- ls -l, or %[1]s -p 1234", cmd.CommandPath())
	case options.Output == "-":
		return errNoStdout
	case hasPID && options.PID <= 0:
		return usageErrorf("-p must be a process ID")
	case options.Frequency == 0 && cmd.Flags().Changed("frequency"):
		return usageErrorf("--frequency must be at least 1")
	case options.Duration < 0:
		return usageErrorf("--duration must not be negative")
	}
	return nil
}
