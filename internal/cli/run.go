package cli

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/backtrail/backtrail/calls"
	"github.com/backtrail/backtrail/internal/explain"
	"github.com/backtrail/backtrail/internal/export"
	"github.com/backtrail/backtrail/internal/standin"
	"github.com/backtrail/backtrail/record"
	"github.com/backtrail/backtrail/report"
	"github.com/backtrail/backtrail/trace"
)

// crashRows is how many rows follow a crash report, which must not scroll away.
const crashRows = 5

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

-o keeps the recording, which "backtrail report" exports for other tools.

The exit status is the program's, 128+N if signal N killed it, or 125 if
backtrail itself failed.`,
		Example:               "  backtrail run -- ls -l\n  backtrail run --format tree -o test.data -- ./test --quick",
		DisableFlagsInUseLine: true,
		Annotations:           withHugePages(),
		RunE: action(func(cmd *cobra.Command, args []string) error {
			format, err := runFormat(cmd, &reporting, output)
			if err != nil {
				return err
			}
			stderr := cmd.ErrOrStderr()
			write := func(result record.Result, tree *calls.Tree) error {
				options := reporting.options(cmd, stderr, true)
				told := slices.ContainsFunc(tree.Crashes, func(c calls.Crash) bool { return int(c.PID) == result.PID })
				if result.Death != nil && !told && !options.JSON {
					fmt.Fprintf(stderr, "The program %s\n\n", result.Death)
				}
				if len(tree.Crashes) > 0 && options.Limit != 0 && !cmd.Flags().Changed("limit") {
					options.Limit = crashRows
				}
				return report.Write(stderr, tree, format, options)
			}
			var result record.Result
			if output == "" && recording.last == 0 && recording.flight.trigger.Function == "" && !recording.needsHardware() {
				result, err = runLive(cmd, args, &recording, write)
			} else {
				result, err = runThroughFile(cmd, args, &recording, output, write)
			}
			if err != nil {
				return err
			}
			return programStatus(result)
		}),
	}
	recording.register(cmd)
	reporting.register(cmd, slices.DeleteFunc(slices.Clone(export.Formats), isExport))
	cmd.Flags().Lookup("limit").Usage = fmt.Sprintf("keep the `N` heaviest rows, or all for 0 (default %d)", screenRows)
	cmd.Flags().StringVarP(&output, "output", "o", "", "keep the recording in `FILE`")
	return cmd
}

// isExport reports whether a format is for a file, and not for the standard error of a program.
func isExport(format *export.Format) bool {
	return !slices.Contains([]report.Format{report.Top, report.Tree, report.Folded}, report.Format(format.Name))
}

// runFormat refuses, before the program runs, what only report can write.
func runFormat(cmd *cobra.Command, flags *reportFlags, output string) (report.Format, error) {
	const advice = "keep the recording with 'run -o FILE.data', then use 'backtrail report FILE.data --format %s -o OUT'"
	if format := export.Named(flags.format); format != nil && isExport(format) {
		return "", usageErrorf("run reports as text on standard error; "+advice, format.Name)
	}
	if format := export.ForFile(output); format != nil {
		return "", usageErrorf("-o names the recording, and %s looks like a report; "+advice, output, format.Name)
	}
	_, err := flags.check(cmd)
	return report.Format(flags.format), err
}

type runReporter func(record.Result, *calls.Tree) error

// runLive decodes while the program runs, and so needs no file.
func runLive(cmd *cobra.Command, args []string, recording *recordFlags, write runReporter) (record.Result, error) {
	var (
		tree     *calls.Tree
		summary  *trace.Summary
		readErr  error
		decoding sync.WaitGroup
	)
	t, feed := trace.NewLive(trace.Options{})
	decoding.Go(func() { tree, summary, readErr = calls.Build(t) })
	result, err := recording.record(cmd, args, "", feed)
	feed.Close()
	decoding.Wait()
	switch {
	case readErr != nil:
		return result, recorderFailure(readErr)
	case err != nil:
		return result, err
	}
	if err = write(result, tree); err == nil {
		warn(cmd.ErrOrStderr(), t.ModuleWarnings())
		err = explain.WriteGaps(cmd.ErrOrStderr(), t, summary)
	}
	return result, recorderFailure(err)
}

// runThroughFile records into path, or a temporary file if that is empty.
func runThroughFile(cmd *cobra.Command, args []string, recording *recordFlags, path string, write runReporter) (record.Result, error) {
	if path == "" {
		file, name, err := standin.Nameless()
		if err != nil {
			return record.Result{}, recorderFailure(err)
		}
		defer file.Close()
		path = name
	}
	result, err := recording.record(cmd, args, path, nil)
	if err != nil {
		return result, err
	}
	return result, recorderFailure(new(inputFlags).read(cmd, path, func(t *trace.Trace, stopProgress func()) (*trace.Summary, error) {
		tree, summary, err := calls.Build(t)
		if stopProgress(); err != nil {
			return nil, err
		}
		return summary, write(result, tree)
	}))
}

// recorderFailure gives an error the status of our own failure. A reader that
// has seen enough is none.
func recorderFailure(err error) error {
	if err == nil || errors.Is(err, syscall.EPIPE) {
		return nil
	}
	return &exitError{exitRecorderFail, err}
}
