package cli

import (
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/backtrail/backtrail/internal/diff"
	"github.com/backtrail/backtrail/internal/explain"
	"github.com/backtrail/backtrail/internal/export"
)

// diffRows is how many rows of each list fit a terminal together.
const diffRows = 10

type diffFlags struct {
	input    inputFlags
	failOver string
	limit    int
	json     bool
	exact    bool
}

func newDiff() *cobra.Command {
	var f diffFlags
	cmd := &cobra.Command{
		Use:   "diff A B [--fail-over PERCENT]",
		Short: "Show what two runs did differently",
		Long: `Compare two traces: where their control flow first parts, with the call stack
there; the branches and functions that only one reached; and the largest changes
in instruction counts. A and B are as for "decode".

Load addresses don't matter, and two builds are compared by function name. Small
differences in code whose path depends on addresses or time, such as strlen, are
set aside and summed up in a note.

A difference is no failure. With --fail-over, the status is 1 if B ran too many
more instructions than A; a round of a rep instruction weighs as one. It is also 1
if B ended differently, or its recording lacks part of the run.`,
		Example: `  backtrail diff good.data bad.data
  backtrail diff main.data branch.data --fail-over 2%`,
		Args:        files(2, 2),
		Annotations: withHugePages(),
		RunE:        action(f.run),
	}
	flags := cmd.Flags()
	flags.StringVar(&f.failOver, "fail-over", "", "fail if B ran over `PERCENT` more instructions than A, such as 2%")
	flags.BoolVar(&f.exact, "exact", false, "set nothing aside, and follow control flow through the C runtime too")
	flags.IntVar(&f.limit, "limit", 0, fmt.Sprintf("keep `N` rows of each list, or all for 0 (default: %d on a terminal)", diffRows))
	flags.BoolVar(&f.json, "json", false, "print one JSON object a line")
	f.input.registerCallFilter(cmd)
	f.input.register(cmd)
	return cmd
}

// check returns the percentage of --fail-over, if that is given.
func (f *diffFlags) check(cmd *cobra.Command, paths []string) (float64, error) {
	switch {
	case f.limit < 0:
		return 0, usageErrorf("--limit must not be negative")
	case paths[0] == "-" && paths[1] == "-":
		return 0, usageErrorf("standard input can be read only once")
	case !cmd.Flags().Changed("fail-over"):
		return 0, nil
	}
	// A bare 0.02 could be meant as either a share or a percentage.
	number, ok := strings.CutSuffix(f.failOver, "%")
	limit, err := strconv.ParseFloat(number, 64)
	if !ok && limit != 0 || err != nil || limit < 0 || math.IsNaN(limit) || math.IsInf(limit, 0) {
		return 0, usageErrorf("--fail-over %q is not a percentage, such as 2%% or 0.5%%", f.failOver)
	}
	return limit, nil
}

func (f *diffFlags) run(cmd *cobra.Command, paths []string) error {
	limit, err := f.check(cmd, paths)
	if err != nil {
		return err
	}
	filter, err := f.input.callFilter(cmd)
	if err != nil {
		return err
	}
	if filter.MinDuration > 0 {
		return usageErrorf("times differ from run to run; give --min-duration in instructions, such as 5000i")
	}
	stderr := cmd.ErrOrStderr()
	bar := newProgress(stderr, "comparing:")
	defer bar.finish()
	var runs [2]*export.Recording
	for i, path := range paths {
		t, err := f.input.open(path, bar)
		if err != nil {
			return err
		}
		defer t.Close()
		runs[i] = &export.Recording{Trace: t, Path: path}
	}
	result, err := diff.Compare(runs[0].Trace, runs[1].Trace, diff.Options{Filter: filter, Exact: f.exact})
	bar.stop()
	for _, r := range runs {
		if len(r.Crashes) > 0 {
			r.Warnings = append(r.Warnings, "this run ends in a crash")
		}
		// Each pass over a trace repeats what the filter has missed.
		warn(headed(stderr, r, paths), slices.Compact(slices.Sorted(slices.Values(slices.Concat(r.Warnings, r.ModuleWarnings())))))
	}
	if err != nil {
		return err
	}
	// The verdict stands even if the reader has seen enough.
	if err := f.write(cmd, cmd.OutOrStdout(), result, paths); err != nil && !errors.Is(err, syscall.EPIPE) {
		return err
	}
	for i, r := range runs {
		if err := explain.WriteGaps(headed(stderr, r, paths), r.Trace, result.Summaries[i]); err != nil {
			return err
		}
	}
	if !cmd.Flags().Changed("fail-over") {
		return nil
	}
	return result.Check(limit)
}

func (f *diffFlags) write(cmd *cobra.Command, w io.Writer, result *diff.Result, paths []string) error {
	if f.json {
		return result.WriteJSON(w, f.limit)
	}
	if _, onTerminal := terminalWidth(w); onTerminal && !cmd.Flags().Changed("limit") {
		f.limit = diffRows
	}
	return result.WriteText(w, [2]string(paths), f.limit)
}
