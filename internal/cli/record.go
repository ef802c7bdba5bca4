package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/backtrail/backtrail/record"
)

func newRecord() *cobra.Command {
	var flags recordFlags
	var output string
	cmd := &cobra.Command{
		Use:   "record [-o FILE] [--engine auto|pt|soft|step] -- CMD [ARG...]",
		Short: "Run a program and write a recording of every branch it takes",
		Long: `Run a program and write a recording of every branch that its threads and child
processes take. The recording is a perf.data file that holds Intel PT; read it
with "backtrail report", "backtrail decode" or "perf script".

The exit status is the program's, 128+N if signal N killed it, or 125 if
backtrail itself failed.`,
		Example:               "  backtrail record -- ls -l\n  backtrail record -o test.data -- ./test --quick",
		DisableFlagsInUseLine: true,
		RunE: action(func(cmd *cobra.Command, args []string) error {
			result, err := flags.record(cmd, args, output)
			if err != nil {
				return err
			}
			return programStatus(result)
		}),
	}
	flags.register(cmd)
	cmd.Flags().StringVarP(&output, "output", "o", record.DefaultOutput, "write the recording to `FILE`; an existing one is kept as FILE.old")
	return cmd
}

// recordFlags holds the flags of the commands that record a program.
type recordFlags struct {
	engine string
}

func (f *recordFlags) register(cmd *cobra.Command) {
	cmd.Flags().SetInterspersed(false) // flags after the program's name are its own
	cmd.Flags().StringVar(&f.engine, "engine", string(record.EngineAuto), "how to record: auto, pt, soft or step")
}

// record runs command and prints the recorder's warnings. Its error carries the
// exit status.
func (f *recordFlags) record(cmd *cobra.Command, command []string, output string) (record.Result, error) {
	if len(command) == 0 {
		return record.Result{}, usageErrorf("name a program to run, as in: %s -- ls -l", cmd.CommandPath())
	}
	engine, err := record.ParseEngine(f.engine)
	if err != nil {
		return record.Result{}, usageErrorf("%w", err)
	}
	progress := newProgress(cmd.ErrOrStderr(), "backtrail: instructions recorded:")
	result, err := record.Run(record.Options{
		Command:      command,
		Output:       output,
		Engine:       engine,
		RelaySignals: true,
		Progress:     func(p record.Progress) { progress.update(p.Instructions, 0) },
	})
	progress.finish()
	for _, warning := range result.Warnings {
		fmt.Fprintf(cmd.ErrOrStderr(), "backtrail: warning: %s\n", warning)
	}
	if err != nil {
		return result, &exitError{exitRecorderFail, err}
	}
	return result, nil
}

// programStatus ends a command with the status of the program that it ran.
func programStatus(result record.Result) error {
	if result.Status == 0 {
		return nil
	}
	return &exitError{status: result.Status}
}
