package cli

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/backtrail/backtrail/calls"
	"github.com/backtrail/backtrail/trace"
)

// filterFlags holds the flags that narrow a recording. A command registers the
// groups that it obeys; opening a recording applies the selection.
type filterFlags struct {
	tids, pids  []int32
	times       []string
	wholeStacks bool

	functions, modules []string
	depth              int
	minDuration        string
}

// callFilterFlags names the flags that registerCallFilter adds.
var callFilterFlags = []string{"function", "module", "depth", "min-duration"}

func (f *filterFlags) registerSelection(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.Int32SliceVar(&f.tids, "tid", nil, "only the threads `ID,…`")
	flags.Int32SliceVar(&f.pids, "pid", nil, "only the processes `ID,…`")
	flags.StringArrayVar(&f.times, "time", nil, "only the time `A,B`: '1.5,1.6' or '1500ms,+2ms' or '-10ms,' or '20%-30%'")
	flags.BoolVar(&f.wholeStacks, "whole-stacks", false, "with --time or --tid, decode from the start to learn all callers")
}

func (f *filterFlags) registerCallFilter(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringArrayVar(&f.functions, "function", nil, "only `FUNC` and what it calls: a name, a glob or MODULE+0xOFFSET (repeatable)")
	flags.StringArrayVar(&f.modules, "module", nil, "only the code of `MODULE`: a file's name or path, or a glob (repeatable)")
	flags.IntVar(&f.depth, "depth", 0, "only the `N` outermost levels of calls")
	flags.StringVar(&f.minDuration, "min-duration", "", "only calls that take at least `D`: a time such as 50us, or instructions, such as 5000i")
}

func (f *filterFlags) selection() (trace.Selection, error) {
	s := trace.Selection{TIDs: f.tids, PIDs: f.pids, WholeStacks: f.wholeStacks}
	for _, text := range f.times {
		windows, err := trace.ParseWindows(text)
		if err != nil {
			return s, fmt.Errorf("--time: %w", err)
		}
		s.Windows = append(s.Windows, windows...)
	}
	if s.WholeStacks && len(s.TIDs)+len(s.PIDs)+len(s.Windows) == 0 {
		return s, errors.New("--whole-stacks needs --time, --tid or --pid; without those, stacks are whole")
	}
	return s, nil
}

// callFilter returns the filter that the flags ask for, or a usage error.
func (f *filterFlags) callFilter(cmd *cobra.Command) (calls.Filter, error) {
	filter := calls.Filter{Functions: f.functions, Modules: f.modules, Depth: f.depth}
	if cmd.Flags().Changed("depth") && f.depth < 1 {
		return filter, usageErrorf("--depth must be at least 1")
	}
	if cmd.Flags().Changed("min-duration") {
		var err error
		if digits, ok := strings.CutSuffix(f.minDuration, "i"); ok {
			filter.MinInstructions, err = strconv.ParseUint(strings.ReplaceAll(digits, ",", ""), 10, 64)
		} else {
			filter.MinDuration, err = time.ParseDuration(f.minDuration)
		}
		if err != nil || filter.MinDuration < 0 {
			return filter, usageErrorf("--min-duration %q is neither a time, such as 50us, nor instructions, such as 5000i", f.minDuration)
		}
	}
	if _, err := filter.Matcher(); err != nil {
		return filter, usageErrorf("--%w", err)
	}
	return filter, nil
}

// checkFunctionReport says how to get --function as a filter, if the other arguments suggest that this is meant.
func (f *filterFlags) checkFunctionReport(cmd *cobra.Command, format string, files int) error {
	const advice = "with --format top or tree, --function is a filter"
	switch flags := cmd.Flags(); {
	case format != "function":
	case len(f.functions) == 0:
		return usageErrorf("the function format needs --function")
	case flags.Changed("depth") || flags.Changed("min-duration"):
		return usageErrorf("--depth and --min-duration do not apply to the report on a function; %s", advice)
	case files > 1:
		return usageErrorf("the report on a function is of one recording; %s", advice)
	}
	return nil
}
