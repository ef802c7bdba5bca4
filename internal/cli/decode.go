package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/backtrail/backtrail/internal/listing"
	"github.com/backtrail/backtrail/trace"
)

func newDecode() *cobra.Command {
	var (
		input        inputFlags
		options      listing.Options
		show, syntax string
		names        []string
	)
	for _, kind := range listing.Kinds {
		names = append(names, kind.Name)
	}
	cmd := &cobra.Command{
		Use:   "decode FILE [--show WHAT]",
		Short: "List a trace: its packets, instructions, branches or calls",
		Long: `List a trace. FILE is a perf.data, from "backtrail record" or "perf record"; raw
Intel PT packets, whose code --image supplies; or what WindowsIntelPT, LLDB's
"trace save" or simple-pt wrote. "-" reads standard input.

  stats           how many instructions, conditional branches, calls and returns ran
  calls           each function as it is entered and left
  branches        each taken branch, and events such as interrupts
  instructions    each instruction, disassembled
  addresses       each instruction's address
  packets         each packet
  packet-counts   how many packets of each kind
  record-counts   how many perf.data records of each kind

Gaps in the trace are summed up on standard error, and are no failure.`,
		Example: `  backtrail decode backtrail.data --show calls
  backtrail decode backtrail.data --show calls --function parse --depth 3 --time 20%-30%
  backtrail decode trace.pt --image ./server@0x400000 --show instructions`,
		Args:        files(1, 1),
		Annotations: withHugePages(),
		RunE: action(func(cmd *cobra.Command, args []string) (err error) {
			i := slices.Index(names, show)
			if i < 0 {
				return usageErrorf("--show must be one of %s, not %q", strings.Join(names, ", "), show)
			}
			if options.Syntax, err = parseSyntax(syntax); err != nil {
				return err
			}
			kind, stdout := listing.Kinds[i], cmd.OutOrStdout()
			if options.Filter, err = input.callFilter(cmd); err != nil {
				return err
			}
			if err := checkFilters(cmd, kind); err != nil {
				return err
			}
			return input.read(cmd, args[0], func(t *trace.Trace, stopProgress func()) (*trace.Summary, error) {
				if kind.Timed && t.StretchesTime() && !options.JSON {
					fmt.Fprintln(cmd.ErrOrStderr(), "backtrail: software recording stretches time; go by instruction counts, which are exact")
				}
				return kind.Write(beforeTerminalWrite(stdout, stopProgress), t, options)
			})
		}),
	}
	cmd.Flags().StringVar(&show, "show", "stats", "`WHAT` to list")
	cmd.Flags().BoolVar(&options.JSON, "json", false, "print one JSON object a line")
	cmd.Flags().StringVar(&syntax, "syntax", "intel", "assembly dialect: `intel|att`")
	input.registerSelection(cmd)
	input.registerCallFilter(cmd)
	input.register(cmd)
	return cmd
}

// checkFilters refuses those that mean nothing for a listing.
func checkFilters(cmd *cobra.Command, kind listing.Kind) error {
	var refused []string
	if kind.Level < listing.Flow {
		refused = append([]string{"whole-stacks"}, callFilterFlags...)
	}
	if kind.Level < listing.Packets {
		refused = append(refused, "tid", "pid", "time")
	}
	if i := slices.IndexFunc(refused, cmd.Flags().Changed); i >= 0 {
		return usageErrorf("--%s does not apply to --show %s", refused[i], kind.Name)
	}
	return nil
}
