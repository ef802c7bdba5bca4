package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/backtrail/backtrail/calls"
	"github.com/backtrail/backtrail/internal/profile"
	"github.com/backtrail/backtrail/report"
	"github.com/backtrail/backtrail/trace"
)

// screenRows is how many rows of a report fit a terminal, with its headings.
const screenRows = 20

func newReport() *cobra.Command {
	var (
		input  = inputFlags{profiles: true}
		flags  reportFlags
		output string
	)
	cmd := &cobra.Command{
		Use:   "report FILE [--format top|tree|folded] [-o OUT]",
		Short: "Sum up where a program spent its instructions, or its samples",
		Long: `Sum up where a traced program spent its instructions. FILE is as for "decode",
or is a sampled profile from "backtrail profile" or "perf record": then the report
counts samples.

  top      functions by the instructions that they ran themselves
  tree     callees under their callers
  folded   a line for each call stack, for flame graph tools

On a terminal, top and tree are cut to fit; elsewhere they are whole.`,
		Example: `  backtrail report backtrail.data --format tree
  backtrail report perf.data --binaries ./sysroot --format folded -o stacks.txt`,
		Args: cobra.ExactArgs(1),
		RunE: action(func(cmd *cobra.Command, args []string) error {
			if err := flags.check(); err != nil {
				return err
			}
			if isSameFile(args[0], output) {
				return usageErrorf("-o %s would overwrite the recording", output)
			}
			return input.read(cmd, args[0], func(t *trace.Trace, stopProgress func()) (*trace.Summary, error) {
				if t.Profile != nil {
					return nil, reportProfile(cmd, t, &flags, output)
				}
				tree, summary, err := calls.Build(t)
				if stopProgress(); err != nil {
					return nil, err
				}
				return summary, flags.write(cmd, tree, output)
			})
		}),
	}
	flags.register(cmd)
	cmd.Flags().StringVarP(&output, "output", "o", "", "write the report to the file `OUT`")
	input.register(cmd)
	return cmd
}

func reportProfile(cmd *cobra.Command, t *trace.Trace, flags *reportFlags, output string) error {
	postponeCollection()
	known := len(t.Warnings)
	tree, warnings, err := profile.Build(t.Profile)
	if err == nil {
		err = flags.write(cmd, tree, output)
	}
	if err != nil {
		return err
	}
	warn(cmd.ErrOrStderr(), slices.Concat(t.Warnings[known:], warnings))
	if hasHeadline := !flags.json && (flags.format == report.Top || flags.format == report.Tree); hasHeadline {
		return nil
	}
	return report.WriteSampling(cmd.ErrOrStderr(), tree)
}

// reportFlags holds the flags that shape a report.
type reportFlags struct {
	format report.Format
	limit  int
	json   bool
}

func (f *reportFlags) register(cmd *cobra.Command) {
	cmd.Flags().StringVar((*string)(&f.format), "format", string(report.Top), "the kind of report: `top|tree|folded`")
	cmd.Flags().IntVar(&f.limit, "limit", 0, fmt.Sprintf("keep the `N` heaviest rows, or all for 0 (default: %d on a terminal)", screenRows))
	cmd.Flags().BoolVar(&f.json, "json", false, "print one JSON object a line")
}

func (f *reportFlags) check() error {
	if _, err := report.ParseFormat(string(f.format)); err != nil {
		return usageErrorf("--format: %w", err)
	}
	if f.limit < 0 {
		return usageErrorf("--limit must not be negative")
	}
	return nil
}

// write writes the report to the file at path, or else to standard output.
func (f *reportFlags) write(cmd *cobra.Command, tree *calls.Tree, path string) error {
	return writeTo(path, cmd.OutOrStdout(), func(w io.Writer) error {
		_, onTerminal := terminalWidth(w)
		return report.Write(w, tree, f.format, f.options(cmd, w, onTerminal))
	})
}

// options returns how to write to w. Text that is brief keeps to a screenful.
func (f *reportFlags) options(cmd *cobra.Command, w io.Writer, brief bool) report.Options {
	options := report.Options{JSON: f.json, Limit: f.limit}
	options.Width, _ = terminalWidth(w)
	if brief && !f.json && !cmd.Flags().Changed("limit") {
		options.Limit = screenRows
	}
	return options
}

func isSameFile(a, b string) bool {
	first, errFirst := os.Stat(a)
	second, errSecond := os.Stat(b)
	return errFirst == nil && errSecond == nil && os.SameFile(first, second)
}

// writeTo lets write fill the file at path, or else stdout. A file that could
// not be finished is removed, so that it doesn't pass for whole.
func writeTo(path string, stdout io.Writer, write func(io.Writer) error) error {
	if path == "" || path == "-" {
		return write(stdout)
	}
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	if err = errors.Join(write(file), file.Close()); err != nil {
		if info, statErr := os.Lstat(path); statErr == nil && info.Mode().IsRegular() {
			return errors.Join(err, os.Remove(path))
		}
	}
	return err
}
