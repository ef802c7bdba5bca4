package cli

import (
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/backtrail/backtrail/calls"
	"github.com/backtrail/backtrail/record"
	"github.com/backtrail/backtrail/report"
	"github.com/backtrail/backtrail/trace"
)

func newRun() *cobra.Command {
	var (
		recording recordFlags
		reporting reportFlags
		output    string
	)
	cmd := &cobra.Command{
		Use:   "run [flags] -- CMD [ARG...]",
		Short: "Run a program and report where it spent its instructions",
		Long: `Run a program, record every branch that its threads and child processes take, and
report on standard error where it spent its instructions, or how it crashed.

The exit status is the program's, 128+N if signal N killed it, or 125 if
backtrail itself failed.`,
		Example:               "  backtrail run -- ls -l\n  backtrail run --format tree -o test.data -- ./test --quick",
		DisableFlagsInUseLine: true,
		RunE: action(func(cmd *cobra.Command, args []string) error {
			if err := reporting.check(); err != nil {
				return err
			}
			path := output
			if path == "" {
				dir, err := os.MkdirTemp("", "backtrail-")
				if err != nil {
					return &exitError{exitRecorderFail, err}
				}
				defer os.RemoveAll(dir)
				path = filepath.Join(dir, record.DefaultOutput)
			}
			result, err := recording.record(cmd, args, path)
			if err != nil {
				return err
			}
			stderr := cmd.ErrOrStderr()
			options := reporting.options(cmd, stderr, true)
			err = new(inputFlags).read(cmd, path, func(t *trace.Trace, stopProgress func()) (*trace.Summary, error) {
				tree, summary, err := calls.Build(t)
				if stopProgress(); err != nil {
					return nil, err
				}
				if result.Death != nil && !options.JSON {
					if err := writeDeath(stderr, result.Death, tree, options); err != nil {
						return nil, err
					}
				}
				return summary, report.Write(stderr, tree, reporting.format, options)
			})
			if err != nil {
				return &exitError{exitRecorderFail, err}
			}
			return programStatus(result)
		}),
	}
	recording.register(cmd)
	reporting.register(cmd)
	cmd.Flags().Lookup("limit").Usage = fmt.Sprintf("keep the `N` heaviest rows, or all for 0 (default %d)", screenRows)
	cmd.Flags().StringVarP(&output, "output", "o", "", "keep the recording in `FILE`")
	return cmd
}

func writeDeath(w io.Writer, death *record.Death, tree *calls.Tree, options report.Options) error {
	fmt.Fprintf(w, "The program %s\n", death)
	err := report.WriteStack(w, tree.Last[int32(death.TID)], options)
	fmt.Fprintln(w)
	return err
}
